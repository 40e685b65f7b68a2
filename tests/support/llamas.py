"""Small models of the Llama families, and how `transformers` trains them, as make_llama_fixtures.py recorded it."""

import json
import string
import struct
from pathlib import Path

import numpy as np

from support import tensors, tokenizer_files
from support.parity import FIXTURES, section

VOCAB, SAMPLES, GLOBAL_BATCH, EPOCHS, RATE = 23, 13, 4, 2, 0.05

SIZES = {
    "vocab_size": VOCAB, "hidden_size": 12, "intermediate_size": 10, "num_hidden_layers": 2,
    "num_attention_heads": 2, "num_key_value_heads": 1, "max_position_embeddings": 40,
}  # fmt: skip
# With a head of 12 values, these keep one wavelength, blend two and stretch three.
LLAMA3 = {
    "rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}  # fmt: skip
CONFIGS = {
    "llama2": SIZES | {
        "model_type": "llama", "num_key_value_heads": None, "attention_bias": True, "mlp_bias": True,
        "rope_scaling": {"type": "linear", "factor": 2.0}, "pad_token_id": 3,
    },
    "llama3": SIZES | {
        "model_type": "llama", "head_dim": 12, "rope_theta": 100.0, "rope_scaling": LLAMA3, "rms_norm_eps": 0.01,
        "tie_word_embeddings": True, "pad_token_id": -1,
    },
    "mistral": SIZES | {"model_type": "mistral", "sliding_window": 3},
    "qwen2": SIZES | {"model_type": "qwen2", "sliding_window": 3, "use_sliding_window": False},
    "qwen3": SIZES | {
        "model_type": "qwen3", "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 4,
        "rope_parameters": {"rope_type": "default", "rope_theta": 50.0}, "tie_word_embeddings": True,
    },
}  # fmt: skip

# Initial weights are multiples of this, and so exact in fp16 and bf16.
QUANTUM = 1 / 64


def save_weights(path, weights, dtype="F32"):
    if dtype != "BF16":
        return tensors.save(path, {name: value.astype(tensors.TYPES[dtype]) for name, value in weights.items()})
    tensors.save(path, {name: (value.view("<u4") >> 16).astype("<u2") for name, value in weights.items()})
    header, data = tensors.read_header(path)
    text = json.dumps(header).replace('"U16"', '"BF16"').encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)
    return path


def write_folder(folder, config, weights, dtype="F32", shards=1):
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    if shards == 1:
        save_weights(folder / "model.safetensors", weights, dtype)
        return folder
    places = {name: f"model-{i % shards + 1:05}-of-{shards:05}.safetensors" for i, name in enumerate(weights)}
    for shard in set(places.values()):
        save_weights(folder / shard, {name: weights[name] for name in places if places[name] == shard}, dtype)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    return folder


class Case:
    """One recorded run. Its data is written into `folder`; `model` writes the model's own folder."""

    def __init__(self, folder, name, fixture=None):
        fixture = fixture or section(tensors.load(FIXTURES / "llamas.safetensors"), f"{name}/")
        self.folder, self.config, self.losses = Path(folder), CONFIGS[name], fixture["losses"]
        self.initial = {key: value * np.float32(QUANTUM) for key, value in section(fixture, "initial/").items()}
        self.weights = section(fixture, "weights/")
        self.data = f"--data={tensors.save(self.folder / 'data.safetensors', section(fixture, 'data/'))}"
        self.arguments = [
            self.data, "--optimizer=sgd", f"--optimizer.lr={RATE}", f"--global-batch-size={GLOBAL_BATCH}",
            f"--max-epochs={EPOCHS}", "--shuffle=false", "--log-every-n-steps=1",
        ]  # fmt: skip

    def model(self, changes=None, weights=None, name="base", **how):
        config = self.config | (changes or {})
        return f"--model={write_folder(self.folder / name, config, weights or self.initial, **how)}"

    def check(self, levin, report):
        np.testing.assert_allclose(levin.losses(report), self.losses, rtol=2e-5, equal_nan=False)
        tensors.assert_same(tensors.weights(levin.folder / report["checkpoint"]), self.weights, 1e-5)


def wide_model(folder, dtype):
    """The options of a Llama so wide that a block's frozen weights are a storage group of their own. Its weights
    include zeros, which packing them into floats must not disturb."""
    case = Case(folder, "llama3")
    sizes = {12: 24, 10: 20}
    rng = np.random.default_rng(0)
    weights = {}
    for name, value in case.initial.items():
        kept = 0 if "k_proj" in name or "v_proj" in name else None
        shape = [size if axis == kept else sizes.get(size, size) for axis, size in enumerate(value.shape)]
        weights[name] = (rng.integers(-8, 9, shape) * QUANTUM + ("norm" in name)).astype(np.float32)
    return [case.model({"hidden_size": 24, "intermediate_size": 20}, weights, name=dtype, dtype=dtype), *case.arguments]


def write_tokenizer(folder, tokens, config=None):
    model = {"type": "BPE", "vocab": {token: i for i, token in enumerate(tokens)}, "merges": [], "byte_fallback": True}
    added = [tokenizer_files.added("</s>")] * ("</s>" in tokens)
    return tokenizer_files.write(folder, "mistral", config, model=model, pre_tokenizer=None, added_tokens=added)


def letter_model(folder, name):
    """A model whose tokens are letters, with weights so large that the next one depends on the whole text."""
    case = Case(folder, name)
    weights = {
        key: value * np.float32(0.25 if "bias" in key else 1 if "norm" in key else 4)
        for key, value in case.initial.items()
    }
    model = case.model(weights=weights)
    write_tokenizer(Path(folder) / "base", string.ascii_lowercase[:VOCAB])
    return model
