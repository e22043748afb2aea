"""Geometry and image kernels as PyTensor graphs and Ops. Nothing here imports PyMC."""
