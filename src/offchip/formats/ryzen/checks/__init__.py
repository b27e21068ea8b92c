"""The checks of a Ryzen AI model. `run` calls them all."""
