"""Stands in for the Core ML framework inside coremltools."""

from offchip.dropin.hook import patch_coremltools

__all__ = ["patch_coremltools"]
