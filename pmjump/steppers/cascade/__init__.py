"""The inference engine for group cascades: a coarse-to-fine search, then Hamiltonian draws."""
