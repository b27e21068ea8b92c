"""The work behind the commands: from files to a model, and from its outputs to files."""
