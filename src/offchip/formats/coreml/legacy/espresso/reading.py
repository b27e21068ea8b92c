"""From the files of an espresso bundle to a program.

model.espresso.net lists the layers in running order. model.espresso.shape has the shape of every
value, and each of ours is held to it: that catches most rules that were inferred wrongly.
"""

import posixpath
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from offchip.base.origin import Origin
from offchip.base.storage import Storage
from offchip.errors import ModelError, UnsupportedError, brief
from offchip.formats.coreml.containers.description import Description
from offchip.formats.coreml.legacy import features
from offchip.formats.coreml.legacy.espresso import layers as _layers  # noqa: F401  (registers them)
from offchip.formats.coreml.legacy.espresso.blobs import Blobs
from offchip.formats.coreml.legacy.espresso.fields import AXES, Fields, Layer
from offchip.formats.coreml.legacy.espresso.layers.weighted import is_quantized
from offchip.formats.coreml.legacy.espresso.registry import TRANSLATORS
from offchip.formats.coreml.legacy.features import ShapeMapping
from offchip.formats.coreml.legacy.shapes import squeezed, with_rank
from offchip.formats.coreml.legacy.translated import Network, translated
from offchip.formats.coreml.legacy.translation import Tensor, Translation
from offchip.formats.coreml.legacy.weights import SCALED_OPSET, USUAL_OPSET
from offchip.formats.coreml.mil.tensors import fits
from offchip.formats.coreml.stage import Stage
from offchip.spec import COLOUR, Spec, show_shape

_VERSIONS = 200, 300


class _Stated(NamedTuple):
    shape: tuple[int, ...]  # all five sizes
    rank: int | None  # how many of the last ones count. Under the rank-5 mapping it is absent


def read_espresso(kind: str, storage: Storage, base: str, description: Description) -> Network:
    bundle = _Bundle(storage, base)
    inputs = features.signature_of(description).inputs
    if not description.scores:  # metadata.json leaves it out
        tops = (name for layer in bundle.layers[-1:] for name in layer.fields.names("top"))
        description = replace(description, scores=next(tops, ""))
    ranks = {spec.name: bundle.rank_of(spec.name) for spec in inputs}
    mapping = ShapeMapping(
        arrays=not any(ranks[spec.name] for spec in inputs if not spec.image),
        images=not any(ranks[spec.name] == 4 for spec in inputs if spec.image),
    )

    def translate(description: Description) -> Stage:
        declared = features.signature_of(description).inputs
        if any(spec.ranges or spec.enumerated for spec in declared):
            fixed = [replace(spec, ranges=(), enumerated=()) for spec in declared]
            bundle.translate(features.with_inputs(description, fixed), mapping)  # to check it
        return bundle.translate(description, mapping)

    counts = Counter(origin.kind for origin in bundle.origins)
    network = translated(kind, translate, description, bundle.file, counts, mapping.arrays)
    if any(spec.ranges or spec.enumerated for spec in inputs):
        bundle.guesses.append("flexible shapes")
    return replace(network, guesses=tuple(dict.fromkeys(bundle.guesses)))


class _Bundle:
    def __init__(self, storage: Storage, base: str) -> None:
        net, weights, shape = (
            posixpath.join(base, f"model.espresso.{part}") for part in ("net", "weights", "shape")
        )
        self.file = storage.shown(net)
        self.guesses: list[str] = []
        document, blobs = storage.json(net, "the network"), Blobs(storage, weights)
        with _parsing(self.file):
            self._top = Fields(document, "it")
            if (version := self._top.integer("format_version")) not in _VERSIONS:
                cause = f"offchip cannot read version {version} of the espresso format."
                raise UnsupportedError(cause, file=self.file)
            if not isinstance(listed := document.get("layers"), list):
                raise ValueError("it has no list of layers")
            self.layers = [
                Layer(Fields(each, "a layer"), blobs, self._shape_of, self.guesses)
                for each in listed
            ]
            self.origins = [_origin(layer.fields) for layer in self.layers]
            self._last_writers = {n: each for each in self.layers for n in each.fields.names("top")}
        if version != _VERSIONS[0]:
            self.guesses.append(f"format_version {version}")
        if "layer_shapes" in self._top:
            shape = net
        else:
            document = storage.json(shape, "the network's shapes")
        with _parsing(storage.shown(shape)):
            shapes = Fields(document, "it").inner("layer_shapes")
            self._stated = {name: _stated(shapes.inner(name)) for name in shapes.starting("")}

    def rank_of(self, name: str) -> int | None:
        return self._stated[name].rank if name in self._stated else None

    def translate(self, description: Description, mapping: ShapeMapping) -> Stage:
        opset = SCALED_OPSET if any(map(is_quantized, self.layers)) else USUAL_OPSET
        network = Translation(self.file, opset)
        features.take_inputs(network, description, mapping)
        for spec in features.signature_of(description).inputs:
            with network.at(Origin("input", spec.name)):
                self._preprocess(network, spec)
                if spec.name not in self._last_writers:
                    self._conform(network, spec.name)
        for origin, layer in zip(self.origins, self.layers, strict=True):
            with network.at(origin):
                self._add(network, origin.kind, layer)
        return features.finished(network, description, mapping)

    def _shape_of(self, name: str) -> tuple[int, ...] | None:
        return self._stated[name].shape if name in self._stated else None

    def _preprocess(self, network: Translation, spec: Spec) -> None:
        transforms = self._top.inner("transform_params")
        if spec.name not in transforms or not spec.image:
            return
        fields = transforms.inner(spec.name)
        scale = fields.number("scale", 1)
        biases = [fields.number(f"bias_{colour}", 0) for colour in "rgb"]
        fields.expect(center_mean=0, bias_a=0)
        if fields.flag("is_network_bgr") and spec.image == "RGB":
            raise NotImplementedError("an RGB image with is_network_bgr")
        fields.refuse_unread()
        distinct = {bias for bias in biases if bias}
        if spec.image not in COLOUR and len(distinct) > 1:
            raise NotImplementedError("a grey image with a bias for each colour")
        if distinct and spec.image != "RGB":
            self.guesses.append("the biases of an image that is not RGB")
        features.scale_image(network, spec, scale, biases, grey=min(distinct, default=0))

    def _add(self, network: Translation, kind: str, layer: Layer) -> None:
        if kind not in TRANSLATORS:
            raise NotImplementedError("a layer of this type, whose meaning is unknown")
        fields = layer.fields
        inputs, tops = list(map(network.read, fields.names("bottom"))), fields.names("top")
        network.write(tops, TRANSLATORS[kind](network.mb, layer, inputs))
        fields.ignore("debug_info", "attributes")
        fields.refuse_unread()
        layer.weights.refuse_unread()
        for name in tops:
            if self._last_writers[name] is layer:  # a name has only one stated shape
                self._conform(network, name)

    def _conform(self, network: Translation, name: str) -> None:
        """Check a value against its stated shape, and give it the stated rank."""
        if name not in self._stated:
            return
        x, stated = network.read(name).var, self._stated[name]
        if x.rank > len(AXES) or not fits(stated.shape, (1,) * (len(AXES) - x.rank) + x.shape):
            raise NotImplementedError(
                f"it: the bundle gives {brief(name)} the shape {show_shape(stated.shape)}, but by"
                f" offchip's rules it has {show_shape(x.shape)}"
            )
        rank = stated.rank or len(AXES)
        x = with_rank(x, min(rank, 4))
        leaves_off_sequence = x.rank == 5 and x.shape[0] == 1
        spare = x.rank - min(rank, 4) if leaves_off_sequence else x.rank - rank
        network.values[name] = Tensor(squeezed(x, range(spare)), rank)


def _origin(fields: Fields) -> Origin:
    return Origin(fields.text("type"), fields.text("name", ""))


def _stated(fields: Fields) -> _Stated:
    shape = tuple(fields.size(axis, 1, least=0) for axis in AXES)
    rank = fields.integer("_rank", -1)
    if rank > len(AXES) or (rank > 0 and set(shape[:-rank]) - {1}):
        raise ValueError(f"the shape {show_shape(shape)} cannot have the rank {rank}")
    return _Stated(shape, max(rank, 1) if rank >= 0 else None)


@contextmanager
def _parsing(file: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ModelError(f"{file} is damaged: {error}.", file=file) from None
