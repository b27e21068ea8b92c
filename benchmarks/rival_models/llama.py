"""A small language model. PyTorch, Core ML and llama.cpp all get the same quantised weights."""

from pathlib import Path
from typing import Any

import coremltools as ct
import numpy as np
import torch
import transformers
from contest import Array, Feed, Step
from coremltools.optimize import coreml as optimize
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from rival_models import core_ml
from rival_models.gguf_file import quantize_and_write

# 4-bit weights have a scale for each block of 32, and 8-bit weights one for each row.
BITS = {"llm": 4, "llm8": 8}
_NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
_CONTEXT = 512


def build(folder: Path, bits: int) -> Step:
    llama = transformers.AutoModelForCausalLM.from_pretrained(_NAME, dtype=torch.float32).eval()
    quantize_and_write(llama, bits, _CONTEXT, folder / "model.gguf")
    _quantized(_converted(_CachedLlama(llama)), bits).save(str(folder / "model.mlpackage"))
    tokens: list[int] = []

    def reference(feed: Feed) -> Array:
        new, total = feed["causal_mask"].shape[-2:]
        tokens[total - new :] = feed["input_ids"][0].tolist()
        return np.asarray(llama(torch.tensor([tokens])).logits[:, -1])

    return reference


class _CachedLlama(nn.Module):
    """As in Apple's "On Device Llama 3.1 with Core ML", but with the last token's logits only."""

    def __init__(self, llama: Any) -> None:
        super().__init__()
        self.llama, config = llama, llama.config
        self.head_size, self.heads = config.head_dim, config.num_attention_heads
        self.key_heads = config.num_key_value_heads
        for name in ("keys", "values"):
            shape = config.num_hidden_layers, 1, self.key_heads, _CONTEXT, self.head_size
            self.register_buffer(name, torch.zeros(shape))
        # Tables, since angles that are computed from fp16 frequencies drift.
        self.cos, self.sin = llama.model.rotary_emb(self.keys, torch.arange(_CONTEXT)[None])

    def forward(self, input_ids: Tensor, causal_mask: Tensor) -> Tensor:
        body, end, half = self.llama.model, causal_mask.shape[-1], self.head_size // 2
        begin = end - input_ids.shape[-1]
        cos, sin = self.cos[:, begin:end], self.sin[:, begin:end]

        def split(x: Tensor, heads: int) -> Tensor:
            return x.reshape(1, -1, heads, self.head_size).transpose(1, 2)

        def rotated(x: Tensor) -> Tensor:
            return x * cos + torch.cat([-x[..., half:], x[..., :half]], -1) * sin

        def repeated(x: Tensor) -> Tensor:
            x = x[:, :, None].repeat(1, 1, self.heads // self.key_heads, 1, 1)
            return x.reshape(1, self.heads, -1, self.head_size)

        x = body.embed_tokens(input_ids)
        for i, layer in enumerate(body.layers):
            block, normed = layer.self_attn, layer.input_layernorm(x)
            query = rotated(split(block.q_proj(normed), self.heads))
            self.keys[i, :, :, begin:end] = rotated(split(block.k_proj(normed), self.key_heads))
            self.values[i, :, :, begin:end] = split(block.v_proj(normed), self.key_heads)
            seen = repeated(self.keys[i, :, :, :end]), repeated(self.values[i, :, :, :end])
            attended = scaled_dot_product_attention(query, *seen, causal_mask)
            x = x + block.o_proj(attended.transpose(1, 2).flatten(2))
            x = x + layer.mlp(layer.post_attention_layernorm(x))
        return self.llama.lm_head(body.norm(x[:, -1]))


def _converted(model: _CachedLlama) -> Any:
    new, total = ct.RangeDim(1, _CONTEXT), ct.RangeDim(1, _CONTEXT)
    cache = ct.TensorType(shape=model.keys.shape, dtype=np.float16)
    return core_ml.convert(
        model,
        (torch.zeros(1, 2, dtype=torch.int32), torch.zeros(1, 1, 2, 5)),
        inputs=[
            ct.TensorType("input_ids", (1, new), np.int32),
            ct.TensorType("causal_mask", (1, 1, new, total), np.float16),
        ],
        states=[ct.StateType(cache, name) for name in ("keys", "values")],
    )


def _quantized(model: Any, bits: int) -> Any:
    granularity = "per_block" if bits == 4 else "per_channel"
    each_op = optimize.OpLinearQuantizerConfig(dtype=f"int{bits}", granularity=granularity)
    config = optimize.OptimizationConfig(op_type_configs={"linear": each_op, "gather": each_op})
    return optimize.linear_quantize_weights(model, config)
