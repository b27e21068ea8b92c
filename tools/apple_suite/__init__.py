"""Runs the tests that ship inside coremltools, with offchip in the place of Core ML."""
