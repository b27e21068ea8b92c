"""Each kind of classic model, and its reader."""

from collections.abc import Callable

from offchip.errors import ModelError, UnsupportedError
from offchip.formats.coreml.containers.description import Signature
from offchip.formats.coreml.legacy.classic import (
    encoders,
    linear,
    neighbours,
    svm,
    transformers,
    trees,
)
from offchip.formats.coreml.legacy.classic.features import Features, Parts
from offchip.formats.coreml.mil.program import Operand
from offchip.formats.coreml.proto import Message
from offchip.formats.coreml.stage import Stage, as_literal, one_op_stage

# A reader raises ValueError if the model is malformed, and NotImplementedError if it cannot be run.
READERS: dict[str, Callable[[Message, Features], Parts]] = {
    "arrayFeatureExtractor": transformers.read_extractor,
    "categoricalMapping": encoders.read_mapping,
    "dictVectorizer": encoders.read_dict_vectorizer,
    "featureVectorizer": encoders.read_feature_vectorizer,
    "glmClassifier": linear.read_classifier,
    "glmRegressor": linear.read_regressor,
    "identity": transformers.read_identity,
    "imputer": transformers.read_imputer,
    "kNearestNeighborsClassifier": neighbours.read_classifier,
    "normalizer": transformers.read_normalizer,
    "oneHotEncoder": encoders.read_one_hot,
    "scaler": transformers.read_scaler,
    "supportVectorClassifier": svm.read_classifier,
    "supportVectorRegressor": svm.read_regressor,
    "treeEnsembleClassifier": trees.read_classifier,
    "treeEnsembleRegressor": trees.read_regressor,
}


def classic_stage(kind: str, message: Message, declared: Signature, origin: str) -> Stage:
    """`message` is the field of `Model` that `kind` names."""
    try:
        inputs, outputs, settings = READERS[kind](message, Features(declared))
    except ValueError as error:
        raise ModelError(f"{error}.", file=origin, place=kind) from None
    except NotImplementedError as error:
        raise UnsupportedError(f"offchip cannot run {error}.", file=origin, place=kind) from None
    arguments: dict[str, tuple[Operand, ...]] = {"x": tuple(spec.name for spec in inputs)}
    arguments |= {name: (as_literal(x),) for name, x in settings.items() if x is not None}
    op = "identityModel" if kind == "identity" else kind  # MIL has an op of that name
    return one_op_stage(op, inputs, outputs, arguments, origin)
