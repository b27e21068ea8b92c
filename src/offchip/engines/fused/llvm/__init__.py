"""Writes LLVM assembly, and has LLVM compile and load it. Nothing here knows of tensors."""
