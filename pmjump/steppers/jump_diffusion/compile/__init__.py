"""From a model's log density to the graphs that the loop calls."""
