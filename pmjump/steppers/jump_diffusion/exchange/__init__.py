"""Free variables in a prior with an interaction, by the exchange algorithm."""
