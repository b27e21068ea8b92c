"""From what the user gave to what a model is fed, for one call or for each step."""
