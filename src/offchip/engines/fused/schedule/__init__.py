"""The steps that a graph becomes, and the passes that fuse them and place their buffers."""
