"""A compiled classic model, as the `Model` protobuf that it was compiled from.

Most kinds are kept whole. Trees and nearest neighbours have layouts of their own, which
apple-cross-toolchain/rules_applecross worked out from Xcode 27's output.
"""

import posixpath

from offchip.base.storage import Storage
from offchip.errors import UnsupportedError, brief
from offchip.formats.coreml import proto
from offchip.formats.coreml.containers.bundle import CoreMLData
from offchip.formats.coreml.containers.cursor import INTEGER_LABELS, STRING_LABELS, Cursor
from offchip.formats.coreml.legacy.classic.packed_trees import unpack_trees
from offchip.formats.coreml.legacy.classic.table import READERS
from offchip.formats.coreml.proto import Message
from offchip.spec import Labels

_TREES_FILE = "_B0000.DAT"
_NEIGHBOURS_FILE = "modelParameters/numberOfNeighbors/coremldata.bin"
_DEFAULT_STRING, _DEFAULT_INTEGER = 110, 111


def uncompiled(data: CoreMLData, storage: Storage, base: str) -> Message:
    """A kind that cannot be run gets only its description."""
    cursor = data.rest

    def beside(name: str, what: str) -> Cursor:
        name = posixpath.join(base, name)
        return Cursor(storage.read(name, what, proto.MAX_BYTES), storage.shown(name))

    if data.tag == "spec":
        spec = cursor.take(cursor.left)
        is_sized = int.from_bytes(spec[:8], "little") == len(spec) - 8
        return proto.decode("Model", spec[8:] if is_sized else spec, cursor.origin)

    model = proto.schema("Model").Model(specificationVersion=data.specification % 2**31)
    model.description.CopyFrom(proto.decode("ModelDescription", cursor.sized(), cursor.origin))
    own = getattr(model, data.kind)
    own.SetInParent()
    try:
        if data.kind.startswith("treeEnsemble") and data.tag == "generic":
            _check_trees_file(cursor)
            unpack_trees(beside(_TREES_FILE, "the trees"), own)
            _finish_trees(cursor, own, is_classifier=data.kind == "treeEnsembleClassifier")
        elif data.kind == "kNearestNeighborsClassifier" and data.tag == "notreesyet":
            _read_neighbours(cursor, own)
            _read_count(beside(_NEIGHBOURS_FILE, "the number of neighbours"), own)
        elif data.kind in READERS or data.kind in ("nonMaximumSuppression", "linkedModel"):
            raise NotImplementedError(f"an archive with the tag {brief(data.tag)}")
    except NotImplementedError as error:
        raise UnsupportedError(
            f"this compiled {data.kind} has {error}, and offchip does not know what that means.",
            remedy="Use the .mlmodel that it was compiled from.",
            file=storage.shown(base),
        ) from None
    return model


def _check_trees_file(cursor: Cursor) -> None:
    if cursor.number("<Q"):
        raise NotImplementedError("a number other than 0 after its description")
    if (name := cursor.string()) != _TREES_FILE:
        raise NotImplementedError(f"its trees in {brief(name)}")


def _finish_trees(cursor: Cursor, model: Message, is_classifier: bool) -> None:
    if cursor.number("<Q") != model.treeEnsemble.numPredictionDimensions:
        raise cursor.damaged()
    if is_classifier:
        strings, integers = cursor.labels(STRING_LABELS), cursor.labels(INTEGER_LABELS)
        _set_labels(model, strings or integers)
    _check_end(cursor)


def _read_neighbours(cursor: Cursor, model: Message) -> None:
    index = model.nearestNeighborsIndex
    dimensions = index.numberOfDimensions = cursor.number("<i")
    samples = cursor.array("<f4", cursor.number("<Q"))
    if dimensions < 1 or len(samples) % dimensions:
        raise cursor.damaged()
    for sample in samples.reshape(-1, dimensions):
        index.floatSamples.add(vector=sample.tolist())
    if kind := cursor.number("<Q"):
        _set_labels(model, cursor.labels(kind))

    default = cursor.number("<Q")
    if default == _DEFAULT_STRING:
        model.defaultStringLabel = cursor.string()
    elif default == _DEFAULT_INTEGER:
        model.defaultInt64Label = cursor.number("<q")
    elif default:
        raise cursor.damaged()

    weighting, search = cursor.numbers("<II")
    if weighting > 1 or search > 1:
        raise NotImplementedError(f"the weighting {weighting} and the index {search}")
    (model.inverseDistanceWeighting if weighting else model.uniformWeighting).SetInParent()
    cursor.take(4 * search)  # a k-d tree's leaf size
    _check_end(cursor)


def _read_count(cursor: Cursor, model: Message) -> None:
    data = cursor.take(cursor.left)
    model.numberOfNeighbors.CopyFrom(proto.decode("Int64Parameter", data, cursor.origin))


def _set_labels(model: Message, labels: Labels) -> None:
    is_text = any(isinstance(label, str) for label in labels[:1])
    (model.stringClassLabels if is_text else model.int64ClassLabels).vector.extend(labels)


def _check_end(cursor: Cursor) -> None:
    if cursor.left:
        raise NotImplementedError(f"{cursor.left:,} bytes more than its known fields")
