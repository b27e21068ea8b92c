"""The kinds of Core ML model, and why some of them cannot be run."""

from offchip.errors import ModelError
from offchip.formats.coreml.proto import Message, schema

_IN_THE_SYSTEM = "Its {} part of Apple's operating systems, and not in the file."
_PRIVATE = "Its parameters are in a private form that only Apple's operating systems can read."
_REASONS = {
    "visionFeaturePrint": _IN_THE_SYSTEM.format("network and weights are"),
    "audioFeaturePrint": _IN_THE_SYSTEM.format("network and weights are"),
    "soundAnalysisPreprocessing": _IN_THE_SYSTEM.format("code is"),
    "customModel": "Its code is part of the app that it was made for, and not in the file.",
    **dict.fromkeys(("textClassifier", "wordTagger", "gazetteer", "wordEmbedding"), _PRIVATE),
    "serializedModel": _PRIVATE,
    **dict.fromkeys(
        ("itemSimilarityRecommender", "bayesianProbitRegressor", "classConfidenceThresholding"),
        "Apple does not publish all of its arithmetic, and offchip does not guess.",
    ),
}


def kind_of(model: Message, origin: str) -> str:
    """The name of the field of Model.proto that holds the model."""
    kind: str | None = model.WhichOneof("Type")
    if kind is None:
        raise ModelError(
            f"{origin} holds no Core ML model of any known kind. It is another sort of file, or is"
            " truncated.",
            file=origin,
        )
    return kind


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


def reason_against(kind: str) -> str:
    """Why a kind that has no reader cannot be run, as a sentence."""
    return _REASONS.get(kind, "offchip does not run that kind.")
