"""Compares offchip with the real Core ML on small models."""
