"""Turns a SmolLM2 checkpoint into a GGUF file, for hubs that serve only its safetensors."""

import json
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import gguf
import numpy as np

FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors")


def convert(folder: Path, target: Path) -> None:
    config, tokenizer, chat = (json.loads((folder / name).read_bytes()) for name in FILES[:3])
    writer = gguf.GGUFWriter(target, "llama")
    _describe(writer, config)
    _add_vocabulary(writer, config, tokenizer["model"], tokenizer["added_tokens"])
    writer.add_chat_template(chat["chat_template"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, weights in _tensors(folder / FILES[3]):
        if count := heads.get(name.split(".")[-2]):
            # llama.cpp rotates neighbouring pairs; the checkpoint rotates a head's two halves.
            halves = weights.reshape(count, 2, -1, weights.shape[1])
            weights = halves.swapaxes(1, 2).reshape(weights.shape)
        kinds = gguf.GGMLQuantizationType  # at 4 bits it picks the wrong tool more often
        kind = kinds.F32 if weights.ndim == 1 else kinds.Q8_0
        own_name = names.get_name(name, try_suffixes=(".weight",))
        writer.add_tensor(str(own_name), gguf.quantize(weights, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _describe(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def _add_vocabulary(
    writer: gguf.GGUFWriter, config: dict[str, Any], bpe: dict[str, Any], added: list[Any]
) -> None:
    tokens = sorted(bpe["vocab"], key=bpe["vocab"].get)
    special, kinds = {token["content"] for token in added}, gguf.TokenType
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([kinds.CONTROL if item in special else kinds.NORMAL for item in tokens])
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in bpe["merges"]])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def _tensors(file: Path) -> Iterator[tuple[str, Any]]:
    """Each bfloat16 tensor as float32."""
    with file.open("rb") as stream:
        size = int.from_bytes(stream.read(8), "little")
        header = json.loads(stream.read(size))
        header.pop("__metadata__", None)
        progress = import_module("tqdm").tqdm
        for name, entry in progress(header.items(), unit="tensor", leave=False, disable=None):
            start, end = entry["data_offsets"]
            stream.seek(8 + size + start)
            bits = np.frombuffer(stream.read(end - start), "<u2").astype(np.uint32) << 16
            yield name, bits.view(np.float32).reshape(entry["shape"])
