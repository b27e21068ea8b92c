"""The checks of a Core ML model, a file for each kind of finding. `run` calls them all."""
