"""Matrix products, and tables of embeddings."""

from offchip.formats.coreml.legacy import dense
from offchip.formats.coreml.legacy.network.parameters import bias, weight
from offchip.formats.coreml.legacy.network.registry import layer
from offchip.formats.coreml.legacy.shapes import axis_of, reshaped, sizes, squeezed, with_rank
from offchip.formats.coreml.legacy.weights import constant, transposed
from offchip.formats.coreml.mil_builder import MilBuilder, Var
from offchip.formats.coreml.proto import Message


@layer("innerProduct", from_end=True)
def inner_product(mb: MilBuilder, p: Message, x: Var) -> Var:
    matrix = constant(mb, weight(p.weights, (p.outputChannels, p.inputChannels)))
    return dense.inner_product(x, matrix, bias(p, p.outputChannels))


@layer("batchedMatmul", from_end=True)
def batched_matmul(mb: MilBuilder, p: Message, x: Var, y: Var | None = None) -> Var:
    if y is None:
        shape = p.weightMatrixSecondDimension, p.weightMatrixFirstDimension
        return dense.linear(x, constant(mb, weight(p.weights, shape)), bias(p, shape[0]))
    y = mb.expand_dims(x=y, axes=[1]) if y.rank == 1 else y
    return mb.matmul(x=with_rank(x, 2), y=y, transpose_x=p.transposeA, transpose_y=p.transposeB)


@layer("dot", from_end=True)
def dot(mb: MilBuilder, p: Message, x: Var, y: Var) -> Var:
    def summed(kind: str, terms: Var) -> Var:
        return mb.op(kind, {"x": terms, "axes": [axis_of(terms, -3)], "keep_dims": True})[0]

    total = summed("reduce_sum", x * y)
    if not p.cosineSimilarity:
        return total
    return total / (summed("reduce_l2_norm", x) * summed("reduce_l2_norm", y))


@layer("embedding", from_end=True)
def embedding(mb: MilBuilder, p: Message, x: Var) -> Var:
    rows = _looked_up(mb, p, reshaped(x, sizes(x, stop=-3)), p.outputChannels, p.inputDim)
    return mb.expand_dims(x=rows, axes=[-2, -1])


@layer("embeddingND", from_end=True)
def embedding_nd(mb: MilBuilder, p: Message, x: Var) -> Var:
    if x.shape[-1] not in (1, None):
        raise ValueError(f"the last axis of its input must have size 1, not {x.shape[-1]}")
    return _looked_up(mb, p, squeezed(x, [-1]), p.embeddingSize, p.vocabSize)


def _looked_up(mb: MilBuilder, p: Message, words: Var, width: int, vocabulary: int) -> Var:
    table = constant(mb, transposed(weight(p.weights, (width, vocabulary))))
    rows = mb.gather(x=table, indices=mb.cast(x=words, dtype="int32"), axis=0)
    return rows + bias(p, width) if p.hasBias else rows
