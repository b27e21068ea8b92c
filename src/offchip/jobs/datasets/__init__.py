"""Whole folders of inputs: finding their samples, resuming, and spreading the work."""
