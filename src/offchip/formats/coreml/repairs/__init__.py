"""Repairs of one function of an ML Program. Each is chosen by structure, and by measured ranges."""
