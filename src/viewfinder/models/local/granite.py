"""Conversion of a dense Granite 4 checkpoint from safetensors to Q8_0 GGUF, with only NumPy."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

CHECKPOINT_FILENAMES = ("config.json", "tokenizer.json", "chat_template.jinja", "model.safetensors")

type _Weights = NDArray[np.uint16]
"""NumPy has no bfloat16, so weights are kept as raw bits until they are written."""

_Q8_0 = gguf.GGMLQuantizationType.Q8_0
_QUANTIZATION_BATCH_ROWS = 4096


def convert_checkpoint(directory: Path, output_path: Path) -> None:
    """Read `CHECKPOINT_FILENAMES` from `directory`, and write the model to `output_path`."""
    config = json.loads((directory / "config.json").read_bytes())
    tokenizer = json.loads((directory / "tokenizer.json").read_bytes())
    chat_template = (directory / "chat_template.jinja").read_text(encoding="utf-8")
    tensors = _map_safetensors(directory / "model.safetensors")

    writer = gguf.GGUFWriter(output_path, "granite")
    _add_hyperparameters(writer, config)
    _add_tokenizer(writer, config, tokenizer)
    writer.add_chat_template(chat_template)
    for name, weights in _convert_tensor_layout(tensors, config):
        if weights.ndim == 1:
            writer.add_tensor(f"{name}.weight", _to_float32(weights))
        else:
            writer.add_tensor(f"{name}.weight", _quantize_weights(weights), raw_dtype=_Q8_0)
    try:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
    finally:
        writer.close()


def _add_hyperparameters(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["shared_intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_attention_scale(config["attention_multiplier"])
    writer.add_embedding_scale(config["embedding_multiplier"])
    writer.add_residual_scale(config["residual_multiplier"])
    writer.add_logit_scale(config["logits_scaling"])


def _add_tokenizer(
    writer: gguf.GGUFWriter, config: dict[str, Any], tokenizer: dict[str, Any]
) -> None:
    vocabulary: dict[str, int] = tokenizer["model"]["vocab"]
    token_types = [gguf.TokenType.NORMAL] * len(vocabulary)
    for token in tokenizer["added_tokens"]:
        # llama.cpp strips control tokens from a reply, but must parse the non-special <tool_call>.
        token_type = gguf.TokenType.CONTROL if token["special"] else gguf.TokenType.USER_DEFINED
        token_types[token["id"]] = token_type
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("dbrx")  # llama.cpp's name for Granite's pre-tokenizer pattern.
    writer.add_token_list(sorted(vocabulary, key=vocabulary.__getitem__))
    writer.add_token_types(token_types)
    writer.add_token_merges([" ".join(pair) for pair in tokenizer["model"]["merges"]])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_pad_token_id(config["pad_token_id"])
    writer.add_add_bos_token(False)


def _map_safetensors(path: Path) -> dict[str, _Weights]:
    """Memory-map a safetensors file: a 64-bit header size, the JSON header, then the data."""
    with path.open("rb") as file:
        header_size = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(header_size))
        data = np.asarray(np.memmap(file, np.uint8, "r", offset=file.tell()))
    header.pop("__metadata__", None)
    return {
        name: data[slice(*entry["data_offsets"])].view(np.uint16).reshape(entry["shape"])
        for name, entry in header.items()
    }


def _convert_tensor_layout(
    tensors: dict[str, _Weights], config: dict[str, Any]
) -> Iterator[tuple[str, _Weights]]:
    """Yield `tensors` with llama.cpp's names and layout. The output layer reuses the embedding."""
    yield "token_embd", tensors["model.embed_tokens.weight"]
    yield "output_norm", tensors["model.norm.weight"]
    for index in range(config["num_hidden_layers"]):
        prefix = f"model.layers.{index}."
        layer = {
            name.removeprefix(prefix).removesuffix(".weight"): weights
            for name, weights in tensors.items()
            if name.startswith(prefix)
        }
        gate, up = np.split(layer["shared_mlp.input_linear"], 2)
        query = _interleave_rows(layer["self_attn.q_proj"], config["num_attention_heads"])
        key = _interleave_rows(layer["self_attn.k_proj"], config["num_key_value_heads"])
        block = {
            "attn_norm": layer["input_layernorm"],
            "attn_q": query,
            "attn_k": key,
            "attn_v": layer["self_attn.v_proj"],
            "attn_output": layer["self_attn.o_proj"],
            "ffn_norm": layer["post_attention_layernorm"],
            "ffn_gate": gate,
            "ffn_up": up,
            "ffn_down": layer["shared_mlp.output_linear"],
        }
        for name, weights in block.items():
            yield f"blk.{index}.{name}", weights


def _interleave_rows(weights: _Weights, head_count: int) -> _Weights:
    """Reorder each head's rows for llama.cpp, whose rotary embedding pairs adjacent rows.

    The checkpoint pairs the first half of a head with the second half.
    """
    halves = weights.reshape(head_count, 2, -1, weights.shape[1])
    return halves.swapaxes(1, 2).reshape(weights.shape)


def _to_float32(weights: _Weights) -> NDArray[np.float32]:
    """Widen bfloat16 `weights`, which are the upper 16 bits of their float32 values."""
    return (weights.astype(np.uint32) << 16).view(np.float32)


def _quantize_weights(weights: _Weights) -> NDArray[Any]:
    """Quantize in batches, so that the whole embedding is never in memory as float32."""
    split_indexes = range(_QUANTIZATION_BATCH_ROWS, len(weights), _QUANTIZATION_BATCH_ROWS)
    batches = np.split(weights, split_indexes)
    return np.concatenate([gguf.quantize(_to_float32(batch), _Q8_0) for batch in batches])
