"""Exact rewrites that remove what `checks.neural_engine` holds against an op."""
