"""Lattices and resampling, as PyTensor Ops. Nothing here imports PyMC."""
