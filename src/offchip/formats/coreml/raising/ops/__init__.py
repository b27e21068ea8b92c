"""The raisers, by family. Importing this package fills the tables in `registry.py`."""

from offchip.formats.coreml.raising.ops import (  # noqa: F401
    activations,
    arithmetic,
    bits,
    control_flow,
    convolutions,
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
    wide,
)
