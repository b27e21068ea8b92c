"""The table of espresso's layers, by their `type`. `layers/` fills it."""

from offchip.formats.coreml.legacy.translation import Translators

TRANSLATORS = Translators()
layer = TRANSLATORS.register
