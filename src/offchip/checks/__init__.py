"""What is wrong with a model, and how far its results are from another's."""
