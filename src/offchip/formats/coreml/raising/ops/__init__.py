"""The raisers, by family. Importing this package fills the tables in `registry.py`."""

from offchip.formats.coreml.raising.ops import (  # noqa: F401
    activations,
    arithmetic,
    attention,
    bits,
    control_flow,
    convolutions,
    detection,
    einsum,
    filling,
    indexing,
    layout,
    losses,
    norms,
    pooling,
    products,
    quantized,
    recurrent,
    reductions,
    resizing,
    sampling,
    signals,
    slicing,
    wide,  # last, as it takes the table of pointwise ops as it then stands
)
