"""The table of layers, by their field's name in NeuralNetwork.proto. `layers/` fills it."""

from offchip.formats.coreml.legacy.translation import Translators

TRANSLATORS = Translators()
layer = TRANSLATORS.register
