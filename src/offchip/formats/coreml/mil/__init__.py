"""MIL, the language of ML Programs: its classes, its text and its protobuf."""
