"""Pretrained models from the Hugging Face Hub, and their conversion to Core ML on any system.

    pip install ".[pretrained]"
    python examples/recipes.py FOLDER [NAME ...]

writes FOLDER/NAME.mlpackage for each name in RECIPES. The examples, the slow tests and the
benchmarks all convert through this module. It does not use offchip.
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import coremltools as ct
import numpy as np
import torch
import transformers
from coremltools.optimize import coreml as optimize
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import nn
from torch.nn.functional import relu, scaled_dot_product_attention
from torch.nn.utils import fuse_conv_bn_eval

RESNET = "timm/resnet18.a1_in1k"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
GPT2 = "distilbert/distilgpt2"
WHISPER = "openai/whisper-tiny"
CONTEXT = 256  # tokens that the language model's cache holds


class ResNet18(nn.Module):
    """Class probabilities from RGB values of 0 to 1. Batch norms are folded into convolutions."""

    def __init__(self):
        super().__init__()
        weights = load_file(hf_hub_download(RESNET, "model.safetensors"))

        def loaded(module, prefix):
            module.load_state_dict({key: weights[f"{prefix}.{key}"] for key in module.state_dict()})
            return module.eval()

        def conv(name, norm, stride=1):
            outputs, inputs, size, _ = weights[f"{name}.weight"].shape
            layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
            return fuse_conv_bn_eval(loaded(layer, name), loaded(nn.BatchNorm2d(outputs), norm))

        def block(name):
            halves = f"{name}.downsample.0.weight" in weights
            first = conv(f"{name}.conv1", f"{name}.bn1", 1 + halves)
            second = conv(f"{name}.conv2", f"{name}.bn2")
            shortcut = halves and conv(f"{name}.downsample.0", f"{name}.downsample.1", 2)
            return nn.ModuleList([first, second, shortcut or nn.Identity()])

        self.stem = nn.Sequential(conv("conv1", "bn1", 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1))
        self.blocks = nn.ModuleList(block(f"layer{i}.{j}") for i in (1, 2, 3, 4) for j in (0, 1))
        self.head = loaded(nn.Linear(512, 1000), "fc")
        self.mean = torch.tensor([0.485, 0.456, 0.406])[:, None, None]
        self.deviation = torch.tensor([0.229, 0.224, 0.225])[:, None, None]

    def forward(self, image):
        x = self.stem((image - self.mean) / self.deviation)
        for first, second, shortcut in self.blocks:
            x = relu(second(relu(first(x))) + shortcut(x))
        return self.head(x.mean((2, 3))).softmax(-1)


class SentenceEncoder(nn.Module):
    """One vector of length 1 for a sentence's tokens."""

    def __init__(self):
        super().__init__()
        self.bert = transformers.AutoModel.from_pretrained(MINILM)

    def forward(self, input_ids, attention_mask):
        mask = attention_mask.float()
        hidden = self.bert(input_ids, (1 - mask[:, None, None, :]) * -1e4).last_hidden_state
        return nn.functional.normalize((hidden * mask[:, :, None]).sum(1))


class CachedGPT2(nn.Module):
    """The logits after new tokens. Keys and values of earlier ones are kept in two buffers."""

    def __init__(self):
        super().__init__()
        self.gpt = transformers.AutoModelForCausalLM.from_pretrained(GPT2)
        config = self.gpt.config
        self.heads = config.n_head, config.n_embd // config.n_head
        for name in ("keys", "values"):
            shape = config.n_layer, 1, self.heads[0], CONTEXT, self.heads[1]
            self.register_buffer(name, torch.zeros(shape))

    def forward(self, input_ids, causal_mask):
        body, end = self.gpt.transformer, causal_mask.shape[-1]
        begin = end - input_ids.shape[-1]
        x = body.wte(input_ids) + body.wpe(torch.arange(begin, end))
        for i, layer in enumerate(body.h):
            projected = layer.attn.c_attn(layer.ln_1(x)).chunk(3, -1)
            q, k, v = (_split_heads(part, *self.heads) for part in projected)
            self.keys[i, :, :, begin:end] = k
            self.values[i, :, :, begin:end] = v
            seen = self.keys[i, :, :, :end], self.values[i, :, :, :end]
            x = x + layer.attn.c_proj(_attend(q, *seen, causal_mask))
            x = x + layer.mlp(layer.ln_2(x))
        return self.gpt.lm_head(body.ln_f(x[:, -1]))


class WhisperEncoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = transformers.WhisperModel.from_pretrained(WHISPER).encoder

    def forward(self, mel):
        return self.encoder(mel).last_hidden_state


class WhisperDecoder(nn.Module):
    """The logits after all the tokens so far, given the encoded audio."""

    def __init__(self):
        super().__init__()
        self.decoder = transformers.WhisperModel.from_pretrained(WHISPER).decoder

    def forward(self, input_ids, causal_mask, audio):
        def attend(block, x, source, mask=None):
            parts = block.q_proj(x), block.k_proj(source), block.v_proj(source)
            heads = (_split_heads(part, block.num_heads, block.head_dim) for part in parts)
            return block.out_proj(_attend(*heads, mask))

        body = self.decoder
        x = body.embed_tokens(input_ids) + body.embed_positions.weight[: input_ids.shape[-1]]
        for layer in body.layers:
            normed = layer.self_attn_layer_norm(x)
            x = x + attend(layer.self_attn, normed, normed, causal_mask)
            x = x + attend(layer.encoder_attn, layer.encoder_attn_layer_norm(x), audio)
            x = x + layer.fc2(layer.activation_fn(layer.fc1(layer.final_layer_norm(x))))
        return nn.functional.linear(body.layer_norm(x[:, -1]), body.embed_tokens.weight)


def causal_mask(new: int, total: int) -> np.ndarray:
    """Lets each of the last `new` tokens see itself and those before it."""
    return np.triu(np.full((1, 1, new, total), -1e4, np.float32), total - new + 1)


def imagenet_labels() -> list[str]:
    """The classes' names, numbered because two are the same."""
    names = transformers.AutoConfig.from_pretrained("microsoft/resnet-50").id2label
    return [f"{names[index].split(',')[0]} ({index})" for index in range(1000)]


def resnet18() -> ct.models.MLModel:
    return _convert(
        ResNet18(),
        [torch.rand(1, 3, 224, 224)],
        inputs=[ct.ImageType("image", (1, 3, 224, 224), scale=1 / 255)],
        classifier_config=ct.ClassifierConfig(imagenet_labels(), "label"),
    )


def minilm() -> ct.models.MLModel:
    shape = 1, ct.RangeDim(1, 512, default=32)
    return _convert(
        SentenceEncoder(),
        [torch.ones(1, 32, dtype=torch.int32)] * 2,
        inputs=[ct.TensorType(name, shape, np.int32) for name in ("input_ids", "attention_mask")],
        outputs=[ct.TensorType("embedding")],
    )


def distilgpt2() -> ct.models.MLModel:
    model, new, total = CachedGPT2(), ct.RangeDim(1, CONTEXT), ct.RangeDim(1, CONTEXT)
    cache = ct.TensorType(shape=model.keys.shape, dtype=np.float16)  # states must be fp16
    return _convert(
        model,
        [torch.zeros(1, 2, dtype=torch.int32), torch.zeros(1, 1, 2, 5)],
        inputs=[
            ct.TensorType("input_ids", (1, new), np.int32),
            ct.TensorType("causal_mask", (1, 1, new, total), np.float32),
        ],
        outputs=[ct.TensorType("logits")],
        states=[ct.StateType(cache, name) for name in ("keys", "values")],
        compute_precision=ct.precision.FLOAT32,
    )


def whisper_tiny_encoder() -> ct.models.MLModel:
    return _convert(
        WhisperEncoder(),
        [torch.zeros(1, 80, 3000)],
        inputs=[ct.TensorType("mel", (1, 80, 3000))],
        outputs=[ct.TensorType("audio")],
    )


def whisper_tiny_decoder() -> ct.models.MLModel:
    length = ct.RangeDim(1, 448)
    return _convert(
        WhisperDecoder(),
        [torch.zeros(1, 4, dtype=torch.int32), torch.zeros(1, 1, 4, 4), torch.zeros(1, 1500, 384)],
        inputs=[
            ct.TensorType("input_ids", (1, length), np.int32),
            ct.TensorType("causal_mask", (1, 1, length, length)),
            ct.TensorType("audio", (1, 1500, 384)),
        ],
        outputs=[ct.TensorType("logits")],
    )


def int8(model: ct.models.MLModel) -> ct.models.MLModel:
    config = optimize.OptimizationConfig(optimize.OpLinearQuantizerConfig())
    return optimize.linear_quantize_weights(model, config)


def palette4(model: ct.models.MLModel) -> ct.models.MLModel:
    config = optimize.OptimizationConfig(optimize.OpPalettizerConfig("kmeans", nbits=4))
    return optimize.palettize_weights(model, config)


RECIPES: dict[str, Callable[[], ct.models.MLModel]] = {
    "resnet18": resnet18,
    "resnet18_int8": lambda: int8(resnet18()),
    "resnet18_palette4": lambda: palette4(resnet18()),
    "minilm": minilm,
    "distilgpt2": distilgpt2,
    "distilgpt2_int8": lambda: int8(distilgpt2()),
    "whisper_tiny_encoder": whisper_tiny_encoder,
    "whisper_tiny_decoder": whisper_tiny_decoder,
}


def converted(name: str, folder: Path) -> Path:
    """The package of one recipe in `folder`, made now unless it is there already."""
    path = folder / f"{name}.mlpackage"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        RECIPES[name]().save(str(path))
    return path


def _split_heads(x, heads, size):
    return x.reshape(1, -1, heads, size).transpose(1, 2)


def _attend(q, k, v, mask):
    return scaled_dot_product_attention(q, k, v, mask).transpose(1, 2).flatten(2)


def _convert(model, example, **options):
    with torch.no_grad():
        traced = torch.jit.trace(model.eval(), example, check_trace=False)
    target = ct.target.iOS18
    return ct.convert(traced, minimum_deployment_target=target, skip_model_load=True, **options)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Convert pretrained models to Core ML.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help=f"by default, all of: {', '.join(RECIPES)}")
    arguments = parser.parse_args()
    for name in arguments.names or RECIPES:
        print(converted(name, arguments.folder))
