"""The kinds of Core ML model that are older than ML Programs.

`classic/` has trees, linear models and the like. `network/` reads a neuralnetwork, and `espresso/`
its compiled form. Both translate layers to the ops of an ML Program, with the files beside them.
"""
