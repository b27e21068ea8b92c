"""Models of pictures, sound and text that run once on an input of fixed shape."""

from pathlib import Path

import coremltools as ct
import torch
import transformers
from contest import Feed, Step
from onnxscript.rewriter.ort_fusions import optimize_for_ort
from runtimes import import_openvino
from torch import Tensor, nn

from rival_models import core_ml

_TRANSFORMERS = {
    "whisper-encoder": "openai/whisper-tiny",
    "vit": "facebook/dinov2-small",
    "bert": "sentence-transformers/all-MiniLM-L6-v2",
}


def build(name: str, folder: Path, example: Feed) -> Step:
    model, names = _Encoder(_body(name)).eval(), list(example)
    tensors = tuple(map(torch.from_numpy, example.values()))
    inputs = [ct.TensorType(key, x.shape, x.dtype) for key, x in example.items()]
    core_ml.convert(model, tensors, inputs=inputs).save(str(folder / "model.mlpackage"))

    openvino, shapes = import_openvino(), [x.shape for x in tensors]
    converted = openvino.convert_model(model, example_input=tensors, input=shapes)
    for port, key in zip(converted.inputs, names, strict=True):
        port.get_tensor().set_names({key})
    openvino.save_model(converted, folder / "converted.xml")  # with fp16 weights

    exported = torch.onnx.export(model, tensors, input_names=names, verbose=False)
    exported.save(folder / "exported.onnx", external_data=False)
    if name in _TRANSFORMERS:  # onnxruntime.transformers does not find the attention in these
        optimize_for_ort(exported.model)
        exported.save(folder / "fused.onnx", external_data=False)
    return lambda feed: model(*map(torch.from_numpy, feed.values())).numpy()


class _Encoder(nn.Module):
    def __init__(self, body: nn.Module) -> None:
        super().__init__()
        self.body = body

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        masks = [] if mask is None else [(1 - mask[:, None, None, :].float()) * -1e4]
        return self.body(x, *masks)[0]


def _body(name: str) -> nn.Module:
    if name == "resnet":
        return transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    if name == "mobilenet":
        return _random_mobilenet()
    body = transformers.AutoModel.from_pretrained(_TRANSFORMERS[name])
    if name == "vit":  # its table of positions is resized once, not in each call
        table = body.embeddings.interpolate_pos_encoding(torch.zeros(1, 257, 384), 224, 224)
        body.embeddings.interpolate_pos_encoding = lambda *_: table
    return body.encoder if name == "whisper-encoder" else body


def _random_mobilenet() -> nn.Module:
    """Its weights are random, and its norms have seen one batch."""
    torch.manual_seed(0)
    config = transformers.MobileNetV2Config(num_labels=1000, tf_padding=False)
    body = transformers.AutoModelForImageClassification.from_config(config).train()
    for module in body.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1
            module.bias.fill_(2)
    body(torch.randn(2, 3, 224, 224))
    return body
