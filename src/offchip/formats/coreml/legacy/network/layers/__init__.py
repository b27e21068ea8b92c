"""Each type of layer as MIL ops, by family. `p` is a layer's parameters.

NeuralNetwork.proto says what each means. Where Apple's tests disagree with it, they are followed.
"""

from offchip.formats.coreml.legacy.network.layers import (  # noqa: F401
    activation,
    convolution,
    detection,
    elementwise,
    filling,
    indexing,
    layout,
    linear,
    normalization,
    pooling,
    recurrent,
    reduction,
    resizing,
    slicing,
)
