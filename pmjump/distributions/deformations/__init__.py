"""Matejic's groups, their composition, and the sensors that read a deformed template."""

from pmjump.distributions.deformations.kernels.lattice import Lattice, enlarged, local_means, reduced
from pmjump.distributions.deformations.kernels.resampling import interpolate

__all__ = ["Lattice", "enlarged", "interpolate", "local_means", "reduced"]
