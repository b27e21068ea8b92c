"""Espresso: the form that Xcode compiles a neuralnetwork to. Apple does not document it.

A rule is *established* if it was checked on a bundle against the model that it was compiled from.
Any other is *inferred*, and a model that needs one says so. What is not even that is refused.
"""
