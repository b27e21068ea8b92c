"""The kinds of Core ML model: which of them offchip runs, and what to say of the others."""

from collections.abc import Iterator

from offchip.errors import ModelError, OffchipError, UnsupportedError
from offchip.formats.coreml.proto import Message, schema

RUNNABLE = {"mlProgram", "nonMaximumSuppression"}  # alone, or as the stages of a pipeline
_REMEDY = (
    "offchip runs ML Programs: convert the source model again with "
    '`coremltools.convert(..., convert_to="mlprogram")`.'
)
_CREATE_ML = {
    "audioFeaturePrint",
    "gazetteer",
    "itemSimilarityRecommender",
    "soundAnalysisPreprocessing",
    "textClassifier",
    "visionFeaturePrint",
    "wordEmbedding",
    "wordTagger",
}
_NOT_CLASSIC = {
    "customModel",
    "linkedModel",
    "mlProgram",
    "nonMaximumSuppression",
    "serializedModel",
}


def kind_numbered(number: int) -> str | None:
    """The kind that has this field number in Model.proto, which is how a bundle names it."""
    field = schema("Model").Model.DESCRIPTOR.fields_by_number.get(number)
    return str(field.name) if field and field.containing_oneof else None


def stages_of(model: Message) -> list[Message]:
    """The models of a pipeline. Any other kind has none."""
    kind = model.WhichOneof("Type") or ""
    if not kind.startswith("pipeline"):
        return []
    return list((model if kind == "pipeline" else getattr(model, kind)).pipeline.models)


def refusal(model: Message, origin: str) -> OffchipError | None:
    """Why a `Model` protobuf cannot be run, if its kind is the reason."""
    kind = model.WhichOneof("Type")
    if kind is None:
        return ModelError(
            f"{origin} holds no Core ML model of any known kind. It is another sort of file, or is"
            " truncated.",
            file=origin,
        )
    stages = list(_stages(model))
    return None if set(stages or [kind]) <= RUNNABLE else unsupported(origin, kind, stages)


def unsupported(origin: str, kind: str, stages: list[str]) -> UnsupportedError:
    """`stages` are the kinds of a pipeline's stages."""
    kinds = set(stages) or {kind}
    shown = f"{kind} of {', '.join(dict.fromkeys(stages))}" if stages else kind
    if kinds & _CREATE_ML:
        return UnsupportedError(
            f"{origin} is a Create ML model ({shown}), which relies on parts of Apple's operating"
            " systems. offchip runs only ML Programs.",
            file=origin,
        )
    if any(each.startswith("neuralNetwork") for each in kinds):
        return UnsupportedError(
            f"{origin} is a legacy neuralnetwork model ({shown}).", remedy=_REMEDY, file=origin
        )
    if kinds - _NOT_CLASSIC and (stages or not kind.startswith("pipeline")):
        return UnsupportedError(
            f"{origin} is a classic machine-learning model ({shown}), as Create ML and the"
            " scikit-learn converter make. offchip runs only ML Programs.",
            file=origin,
        )
    return UnsupportedError(
        f"{origin} is a {shown} model. offchip runs only ML Programs.", file=origin
    )


def espresso(origin: str) -> UnsupportedError:
    return UnsupportedError(
        f"{origin} is a compiled legacy neuralnetwork model, in the espresso format.",
        remedy=_REMEDY,
        file=origin,
    )


def _stages(model: Message) -> Iterator[str]:
    for stage in stages_of(model):
        yield from list(_stages(stage)) or [stage.WhichOneof("Type") or "unknown"]
