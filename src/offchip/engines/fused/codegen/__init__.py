"""Generators of vector code, as LLVM assembly."""
