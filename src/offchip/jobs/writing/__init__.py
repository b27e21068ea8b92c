"""From a model's outputs to files and summaries, a few steps at a time."""
