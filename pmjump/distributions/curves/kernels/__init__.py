"""The geometry of polygons, as PyTensor Ops. Nothing here imports PyMC."""
