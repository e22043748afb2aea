"""How it is sampled: step methods, model analysis and the compiled loop."""
