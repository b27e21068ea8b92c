"""From a model's files to a running engine, through the cache where it can."""
