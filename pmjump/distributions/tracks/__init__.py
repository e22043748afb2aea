"""Moving targets, and the arrays and cameras that record them."""
