"""The compiled loop. It allocates nothing, and knows a model only as function pointers."""
