"""Structure that is found in a model's graph, and the functions that let the loop use it."""
