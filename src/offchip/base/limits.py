"""Sizes past which a model is refused before anything is allocated for it."""

NESTING = 64  # levels of types, literals and blocks
# Protobuf reads 100 levels of messages. A branch or a loop takes three, and a rewrite may add one.
CONTROL_NESTING = 30
PROTOBUF_NESTING = 100
RANK = 32
TEXT_BYTES = 256 * 2**20  # a model.mil or a JSON file
UNZIPPED_BYTES = 32 * 2**30
ZIP_ENTRIES = 100_000
TENSOR_ELEMENTS = 2**31  # 8 GiB of float32
FEATURES = 2**22  # in the vector that a classic model reads, or in the one that it gives
EXPANDED_ELEMENTS = 2**27  # of a table that a classic model's file holds in a sparse form
LINKED_MODELS = 32
MADE_UP_ELEMENTS = 2**28  # of all the inputs that nobody gave


class TooLarge(ValueError):
    """A computed tensor is past these limits, which is no fault of the model's."""
