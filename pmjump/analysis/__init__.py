"""What was learned: diagnostics, summaries and plots of a posterior."""
