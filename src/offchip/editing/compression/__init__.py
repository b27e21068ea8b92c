"""The search for the way to store each weight. `search.py` explains it."""
