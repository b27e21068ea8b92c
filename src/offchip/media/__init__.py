"""Reading and writing arrays, pictures and sound. Nothing here knows of a model."""
