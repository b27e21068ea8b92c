"""Each type of espresso layer as MIL ops. `p` is the layer."""

from offchip.formats.coreml.legacy.espresso.layers import (  # noqa: F401
    arithmetic,
    layout,
    weighted,
    windows,
)
