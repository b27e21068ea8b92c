"""Making one model from another. Nothing appears until it has been read back and verified."""
