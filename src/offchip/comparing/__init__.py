"""Running a model beside another model, PyTorch or a recording."""
