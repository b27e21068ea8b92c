"""Writes a Llama model in llama.cpp's format."""

from pathlib import Path
from typing import Any

import gguf
import numpy as np
from contest import Array

_BLOCK = 32


def quantize_and_write(llama: Any, bits: int, context: int, path: Path) -> None:
    """Write Q4_0 or Q8_0, and leave `llama` with the weights that those decode to."""
    config, writer = llama.config, gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(context)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_vocab_size(config.vocab_size)
    writer.add_tokenizer_model("none")

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    kind = gguf.GGMLQuantizationType[f"Q{bits}_0"]
    for key, parameter in llama.named_parameters():
        name, weight = names.get_name(key, [".weight"]), parameter.detach().numpy()
        if weight.ndim == 1:
            writer.add_tensor(name, weight)
            continue
        rows = _quantize_in_place(weight, bits)
        if "q_proj" in key or "k_proj" in key:  # llama.cpp rotates neighbours, not halves
            rows = rows.reshape(-1, 2, config.head_dim // 2, rows[0].size).swapaxes(1, 2)
        writer.add_tensor(name, rows.reshape(len(weight), -1), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _quantize_in_place(weight: Array, bits: int) -> Array:
    """Gives the bytes of each row's blocks: an fp16 scale, and then the codes."""
    blocks, largest_code = weight.reshape(len(weight), -1, _BLOCK), 2 ** (bits - 1) - 1
    peak = np.abs(blocks).max(-1 if bits == 4 else (1, 2), keepdims=True)
    scale = np.maximum(peak / largest_code, 2**-14).astype(np.float16)
    codes = np.rint(blocks / scale).astype(np.int8)
    blocks[...] = codes * scale.astype(np.float32)
    if bits == 4:
        low, high = np.split(codes + 8, 2, axis=-1)
        codes = low | high << 4
    scale = np.broadcast_to(scale, (*codes.shape[:2], 1)).copy()
    return np.concatenate([scale.view(np.uint8), codes.view(np.uint8)], -1)
