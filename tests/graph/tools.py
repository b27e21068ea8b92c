"""Builds graphs, and holds a recogniser's descriptions to the values that the graph computes."""

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
from scipy import special

from offchip.formats.table import format_of
from offchip.graph.builder import Builder
from offchip.graph.rewrites import recognisers
from offchip.graph.rewrites.flexible_sizes import work_out_sizes

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


def built(build, *inputs):
    """The model of a function of a builder and inputs, and a feed for it."""
    g, feed = Builder(), {f"x{i}": x for i, x in enumerate(inputs)}
    results = build(g, *(g.input(name, x.dtype, x.shape) for name, x in feed.items()))
    for i, y in enumerate(results if isinstance(results, tuple) else [results]):
        g.output(f"y{i}", y)
    return g.finish(), feed


def lowered(path, precision="float32"):
    model = format_of(path).open().lower(precision)
    work_out_sizes(model)
    return model


def every_value(model, feed):
    """A function from each value of the main graph to its elements, from ONNX Runtime."""
    proto = ir.to_proto(model)
    del proto.graph.value_info[:], proto.graph.output[:]
    names = [name for node in proto.graph.node for name in node.output]
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    feed = {name: np.asarray(x) for name, x in feed.items()}
    results = onnxruntime.InferenceSession(proto.SerializeToString(), options).run(None, feed)
    arrays = feed | dict(zip(names, results, strict=True))
    return lambda x: arrays[x.name] if x.weight is None else x.weight.numpy()


def has_its_sizes(model, feed):
    """Each fixed size is right, and each name has one size throughout."""
    array, named = every_value(model, feed), {}
    for y in (*model.graph.inputs, *(y for node in model.graph for y in node.outputs)):
        for dim, size in zip(y.dims, array(y).shape, strict=True):
            assert size == (dim if isinstance(dim, int) else named.setdefault(dim, size)), y


def found_in(model, feed, recogniser, tolerance=1e-5):
    """What the recogniser finds. Each description's formula must give its result."""
    found = recogniser.find(model.graph)
    array = every_value(model, feed) if found else None
    for each in found:
        with np.errstate(all="ignore"):
            expected = _FORMULAS[type(each)](each, array)
        np.testing.assert_allclose(array(each.y), expected, 10 * tolerance, tolerance)
        assert array(each.y).shape == expected.shape
        assert each.nodes[-1] is each.y.producer() and each.core in each.nodes
    return found


def _gelu(found, array):
    x = array(found.x)
    return (
        x
        * {
            "erf": special.ndtr(x),
            "tanh": (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))) / 2,
            "sigmoid": special.expit(1.702 * x),
        }[found.form]
    )


def _silu(found, array):
    return array(found.x) * special.expit(array(found.x))


def _linear(found, array):
    return array(found.x) @ array(found.weight) + (array(found.bias) if found.bias else 0)


def _layer_norm(found, array):
    x = array(found.x).astype(float)
    d = x - x.mean(found.axes, keepdims=True) if found.centred else x
    y = d / np.sqrt((d * d).mean(found.axes, keepdims=True) + found.epsilon)
    return y * (array(found.gamma) if found.gamma else 1) + (array(found.beta) if found.beta else 0)


def _group_norm(found, array):
    x = array(found.x).astype(float)
    batch, channels = x.shape[:2]
    groups = x.reshape(batch, found.groups, -1)
    y = (groups - groups.mean(2)[..., None]) / np.sqrt(groups.var(2)[..., None] + found.epsilon)
    y = y.reshape(batch, channels, -1)
    if found.gamma:
        y = y * array(found.gamma).ravel().repeat(channels // found.gamma.size)[:, None]
    if found.beta:
        y = y + array(found.beta).ravel().repeat(channels // found.beta.size)[:, None]
    return y.reshape(array(found.y).shape)


def _attention(found, array):
    def heads(operand):
        return array(operand.x).transpose(operand.perm)

    key, value = heads(found.key), array(found.value)
    if groups := found.groups:
        np.testing.assert_array_equal(heads(groups.key).repeat(groups.size, -3), key)
        np.testing.assert_array_equal(heads(groups.value).repeat(groups.size, -3), value)
    product = scores = np.float32(found.scale) * array(found.query) @ key.swapaxes(-1, -2)
    for mask in found.masks:
        scores = scores.reshape(array(mask.scores).shape)
        if isinstance(mask, recognisers.Bias):
            scores = scores + np.float32(mask.factor) * array(mask.x)
        else:
            hidden = np.float32(mask.fill) + (scores if mask.adds else 0)
            scores = np.where(array(mask.x) == mask.keeps, scores, hidden)
    weights = special.softmax(scores, -1)
    if found.zeroed != "nothing":
        weights = np.nan_to_num(weights)
    return (weights.reshape(product.shape) if weights.size == product.size else weights) @ value


_FORMULAS = {
    recognisers.Attention: _attention,
    recognisers.Gelu: _gelu,
    recognisers.GroupNorm: _group_norm,
    recognisers.LayerNorm: _layer_norm,
    recognisers.Linear: _linear,
    recognisers.Silu: _silu,
}
