"""The files around a program: packages, compiled bundles, descriptions and weights."""
