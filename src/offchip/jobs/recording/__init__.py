"""Recording a model's outputs on a Mac. `kit.py` writes a folder that holds `record.py`."""
