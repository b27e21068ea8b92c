"""A model's inputs: checked, laid out from pictures, made up, or fed back from its outputs."""
