"""The kinds of file that offchip opens. No layer above this one tells them apart."""
