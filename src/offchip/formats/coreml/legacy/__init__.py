"""The kinds of Core ML model that are older than ML Programs."""
