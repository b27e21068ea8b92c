"""The operations that an expression is made of."""

from enum import Enum


class Op(Enum):
    """A pointwise function that ONNX has takes ONNX's name as its value, and ONNX's meaning."""

    # Leaves
    NUMBER = "number"  # `detail`
    SIZE = "size"  # `detail`, which is known only at run time
    PRIMITIVE = "primitive"  # the result of the step's primitive, such as a GEMM

    # Memory. The last arguments are an index for each of the view's indexed axes.
    LOAD = "load"
    STORE = "store"  # of the first argument

    # Reductions of the argument. `detail` is the op that combines two elements.
    REDUCE_ROW = "reduce_row"  # over the step's last axis
    REDUCE_WINDOW = "reduce_window"  # over the step's window

    # Pointwise functions of our own
    CAST = "cast"
    EXP_OF_NEGATIVE = "exp_of_negative"  # cheaper than EXP, and only for x <= 0
    FINITE_OR_ZERO = "finite_or_zero"
    FITS_FLOAT16 = "fits_float16"  # the argument; it is a fault if float16 would make it infinite
    LOOK_UP = "look_up"  # an index, and then the vectors that hold a table
    MAGNITUDE_BITS = "magnitude_bits"  # the bits of abs(x), in whose order NaN is the greatest
    NIBBLE = "nibble"  # the four bits of a word that start at a given bit
    ROUND_TO_BFLOAT16 = "round_to_bfloat16"
    ROUND_TO_FLOAT16 = "round_to_float16"
    SIGNED_NIBBLE = "signed_nibble"
    TOP_NIBBLE = "top_nibble"  # those bits at the top of the word: SIGNED_NIBBLE times 2**28

    # ONNX's pointwise functions. `detail` holds their attributes.
    ABS = "Abs"
    ACOS = "Acos"
    ADD = "Add"
    AND = "And"
    ASIN = "Asin"
    ATAN = "Atan"
    CEIL = "Ceil"
    CELU = "Celu"
    COS = "Cos"
    DIV = "Div"
    ELU = "Elu"
    EQUAL = "Equal"
    ERF = "Erf"
    EXP = "Exp"
    FLOOR = "Floor"
    GELU = "Gelu"
    GREATER = "Greater"
    GREATER_OR_EQUAL = "GreaterOrEqual"
    HARD_SIGMOID = "HardSigmoid"
    HARD_SWISH = "HardSwish"
    IS_INF = "IsInf"
    IS_NAN = "IsNaN"
    LEAKY_RELU = "LeakyRelu"
    LESS = "Less"
    LESS_OR_EQUAL = "LessOrEqual"
    LOG = "Log"
    MAX = "Max"
    MIN = "Min"
    MISH = "Mish"
    MOD = "Mod"
    MUL = "Mul"
    NEG = "Neg"
    NOT = "Not"
    OR = "Or"
    PRELU = "PRelu"
    POW = "Pow"
    RECIPROCAL = "Reciprocal"
    RELU = "Relu"
    ROUND = "Round"
    SELU = "Selu"
    SIGMOID = "Sigmoid"
    SIGN = "Sign"
    SIN = "Sin"
    SOFTPLUS = "Softplus"
    SOFTSIGN = "Softsign"
    SQRT = "Sqrt"
    SUB = "Sub"
    TAN = "Tan"
    TANH = "Tanh"
    THRESHOLDED_RELU = "ThresholdedRelu"
    WHERE = "Where"
    XOR = "Xor"


ONNX_FUNCTIONS = {op.value: op for op in Op if op.value[0].isupper()}
# Those that take integers or booleans. The others take only floats.
ON_INTEGERS = frozenset(
    {Op.ABS, Op.ADD, Op.DIV, Op.MAX, Op.MIN, Op.MOD, Op.MUL, Op.NEG, Op.RELU, Op.SIGN, Op.SUB}
    | {Op.EQUAL, Op.GREATER, Op.GREATER_OR_EQUAL, Op.LESS, Op.LESS_OR_EQUAL}
    | {Op.AND, Op.NOT, Op.OR, Op.WHERE, Op.XOR}
)
ROUND_TO = {"float16": Op.ROUND_TO_FLOAT16, "bfloat16": Op.ROUND_TO_BFLOAT16}
