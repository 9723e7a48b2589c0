"""Safetensors files with real headers and unallocated data, for code that reads only the header."""

import json
import math

from tests.support.references import read_key_table

DTYPE_BYTES = {"BF16": 2, "F8_E4M3": 1, "I8": 1}


def write_sparse_file(path, shapes, dtype="BF16"):
    header = {}
    offset = 0
    for key, shape in shapes.items():
        end = offset + math.prod(shape) * DTYPE_BYTES[dtype]
        header[key] = {"dtype": dtype, "shape": shape, "data_offsets": [offset, end]}
        offset = end
    encoded = json.dumps(header).encode()
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.write(len(encoded).to_bytes(8, "little") + encoded)
        file.truncate(8 + len(encoded) + offset)
    return path


def read_real_shapes(table_name):
    return {row["key"]: json.loads(row["shape"]) for row in read_key_table(table_name)}


def make_transformer_shapes(hidden_size=3072, joint_attention_dim=7680):
    return {
        "txt_in.weight": [hidden_size, joint_attention_dim],
        "double_stream_modulation_img.lin.weight": [6 * hidden_size, hidden_size],
    }


def make_qwen3_shapes(hidden_size=2560, vocab_size=151_936, prefix="model."):
    norms = {f"{prefix}layers.{index}.self_attn.q_norm.weight": [128] for index in range(36)}
    return norms | {f"{prefix}embed_tokens.weight": [vocab_size, hidden_size]}


def write_klein_files(models_directory, name="flux-2-klein-4b.safetensors"):
    """Write Klein 4B's three files, and return the transformer's path."""
    write_sparse_file(models_directory / "text_encoders/qwen_3_4b.safetensors", make_qwen3_shapes())
    write_sparse_file(models_directory / "vae/flux2-vae.safetensors", read_real_shapes("vae_bfl"))
    return write_sparse_file(models_directory / "diffusion_models" / name, make_transformer_shapes())
