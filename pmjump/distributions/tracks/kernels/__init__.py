"""Splines, snapshots and projections, as PyTensor Ops. Nothing here imports PyMC."""
