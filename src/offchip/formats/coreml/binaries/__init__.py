"""Stand-ins for the compiled libraries of coremltools, which only some of its wheels have.

Their classes and methods have the names that coremltools calls them by. See `supply.py`.
"""
