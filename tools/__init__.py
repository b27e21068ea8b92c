"""Tools for developing offchip. Run them from the root of a clone."""
