"""Weights in from, and out to, the folders of `transformers`; and `levin export` for any model."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import parity, tensors
from support.parity import Case

CONFIG = {
    "model_type": "gpt2", "activation_function": "gelu_new", "layer_norm_epsilon": 1e-5, "n_inner": None,
    "n_layer": 2, "n_head": 3, "n_embd": 9, "n_positions": parity.CONTEXT, "vocab_size": parity.VOCAB,
}  # fmt: skip


def write_folder(folder, weights, **changes):
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(CONFIG | changes))
    tensors.save(folder / "model.safetensors", weights)
    return f"--init-weights={folder}"


def without_sizes(case):
    return [word for word in case.arguments if not word.startswith(("--model.", "--init-weights"))]


def test_a_folder_gives_the_sizes_and_its_prefix_and_extra_tensors_are_tolerated(levin):
    case = Case(levin.folder, "gpt")
    extras = {
        "transformer.h.0.attn.bias": np.ones((1, 1, 7, 7), np.uint8),
        "transformer.h.1.attn.masked_bias": np.array(-1e4, np.float32),
        "lm_head.weight": case.initial["wte.weight"],
    }
    weights = {f"transformer.{name}": value for name, value in case.initial.items()} | extras
    case.check(levin, levin.json("fit", *without_sizes(case), write_folder(levin.folder / "in", weights)))


def test_a_shorter_context_trains_the_first_positions_and_resumes_without_the_folder(levin):
    case = Case(levin.folder, "gpt")
    table = np.concatenate([case.initial["wpe.weight"], np.zeros((5, 9), np.float32)])
    folder = write_folder(levin.folder / "in", case.initial | {"wpe.weight": table}, n_positions=12)
    first = levin.json("fit", *without_sizes(case), folder, f"--model.context={parity.CONTEXT}", "--max-steps=5")
    (levin.folder / "in").rename(levin.folder / "gone")
    report = levin.json("fit", f"--ckpt-path={first['checkpoint']}", "--max-epochs=2")
    expected = case.weights | {"wpe.weight": np.concatenate([case.weights["wpe.weight"], table[7:]])}
    tensors.assert_same(tensors.weights(levin.folder / report["checkpoint"]), expected, 1e-5)


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"activation_function": "relu"}, [], 'activation_function to "relu"'),
        ({"model_type": "llama"}, [], 'model_type to "llama"'),
        ({"tie_word_embeddings": False}, [], "tie_word_embeddings to false"),
        ({"scale_attn_by_inverse_layer_idx": True}, [], "scale_attn_by_inverse_layer_idx"),
        ({"layer_norm_epsilon": 1e-6}, [], "layer_norm_epsilon"),
        ({"n_inner": 20}, [], "n_inner to 20"),
        ({"n_head": "3"}, [], "n_head is not a whole number"),
        ({"n_embd": 2**62}, [], "n_embd"),
        ({"n_layer": 3}, [], "h.2."),
        ({}, ["--model.width=12"], "n_embd to 9"),
    ],
)
def test_a_configuration_that_is_not_this_model_is_refused(levin, changes, options, message):
    case = Case(levin.folder, "gpt")
    folder = write_folder(levin.folder / "in", case.initial, **changes)
    assert message in levin.refusal("fit", *without_sizes(case), folder, *options)


@pytest.mark.parametrize(("text", "message"), [(None, "config.json"), ("{\n[", "line 2"), ("[]", "JSON object")])
def test_a_missing_or_broken_configuration_is_refused(levin, text, message):
    case = Case(levin.folder, "gpt")
    write_folder(levin.folder / "in", case.initial)
    (levin.folder / "in" / "config.json").unlink()
    if text:
        (levin.folder / "in" / "config.json").write_text(text)
    assert message in levin.refusal("fit", *without_sizes(case), "--init-weights=in")


@pytest.mark.parametrize("model", parity.MODELS)
def test_export_writes_the_weights_alone_and_needs_no_data(levin, model):
    case = Case(levin.folder, model, "adamw")
    checkpoint = levin.folder / levin.json("fit", *case.arguments)["checkpoint"]
    case.data.unlink()
    levin.run("export", f"--ckpt-path={checkpoint}", "--output=out/weights.safetensors")
    tensors.assert_same(tensors.load(levin.folder / "out" / "weights.safetensors"), tensors.weights(checkpoint))


def test_an_exported_folder_comes_back_in(levin):
    case = Case(levin.folder, "gpt")
    checkpoint = levin.json("fit", *case.arguments)["checkpoint"]
    levin.run("export", f"--ckpt-path={checkpoint}", "--output=out")
    assert json.loads((levin.folder / "out" / "config.json").read_text()).items() >= CONFIG.items()
    losses = [
        levin.json("test", f"--data={case.data}", "--batch-size=19", *source)["metrics"]["test_loss"]
        for source in ([f"--ckpt-path={checkpoint}"], ["--model=gpt", "--init-weights=out"])
    ]
    assert losses[0] == pytest.approx(losses[1], rel=1e-6)


def test_export_replaces_the_files_of_a_gpt2_folder_and_of_no_other(levin):
    case = Case(levin.folder, "gpt")
    checkpoint = levin.json("fit", *case.arguments)["checkpoint"]
    command = ("export", f"--ckpt-path={checkpoint}")
    foreign = [
        {"config.json": '{"port": 80}'},
        {"config.json": "not JSON"},
        {"config.json": '{"model_type": "llama"}', "model.safetensors": "weights"},
        {"model.safetensors": "weights"},
    ]
    for i, files in enumerate(foreign):
        folder = levin.folder / f"other{i}"
        folder.mkdir()
        for name, text in files.items():
            (folder / name).write_text(text)
        assert f"would replace other{i}/{min(files)}" in levin.refusal(*command, f"--output=other{i}")
        assert {path.name: path.read_text() for path in folder.iterdir()} == files

    write_folder(levin.folder / "gpt2", case.initial, n_layer=7)
    for _ in range(2):
        levin.run(*command, "--output=gpt2")
    assert json.loads((levin.folder / "gpt2" / "config.json").read_text())["n_layer"] == 2
    exported = tensors.load(levin.folder / "gpt2" / "model.safetensors")
    tensors.assert_same(exported, tensors.weights(levin.folder / checkpoint))


def test_export_refuses_what_would_lose_or_invent_weights(levin):
    case = Case(levin.folder, "mlp")
    checkpoint = levin.folder / levin.json("fit", *case.arguments)["checkpoint"]
    before = checkpoint.read_bytes()
    assert "--ckpt-path" in levin.refusal("export", "--output=a.safetensors")
    assert "--output" in levin.refusal("export", f"--ckpt-path={checkpoint}")
    assert ".safetensors" in levin.refusal("export", f"--ckpt-path={checkpoint}", "--output=folder")
    assert "checkpoint" in levin.refusal("export", f"--ckpt-path={checkpoint}", f"--output={checkpoint}")
    assert checkpoint.read_bytes() == before


def transformers_loss(folder, tokens, context):
    import torch
    from transformers import GPT2LMHeadModel

    model, loading = GPT2LMHeadModel.from_pretrained(folder, dtype=torch.float32, output_loading_info=True)
    assert not loading["missing_keys"]
    tokens = torch.tensor(tokens.astype(np.int64))
    count = (len(tokens) - 1) // context * context
    with torch.no_grad():
        logits = model.eval()(tokens[:count].view(-1, context)).logits
    return torch.nn.functional.cross_entropy(logits.flatten(0, 1), tokens[1 : count + 1]).item()


def round_trip(levin, folder, tokens, context, tolerance, rate):
    """Evaluates, fine-tunes on two ranks and exports, with `transformers` judging both ends."""
    tokens.astype("<u2").tofile(levin.folder / "tokens.bin")
    data = ["--data=tokens.bin", "--batch-size=2"]
    start = ["--model=gpt", f"--init-weights={folder}", f"--model.context={context}"]
    before = levin.json("test", *start, *data, timeout=600)["metrics"]["test_loss"]
    assert before == pytest.approx(transformers_loss(folder, tokens, context), abs=tolerance)

    tuning = ["--strategy=ddp_sharded", "--devices=2", "--max-steps=3", f"--optimizer.lr={rate}"]
    checkpoint = f"--ckpt-path={levin.json('fit', *start, *data, *tuning, timeout=600)['checkpoint']}"
    after = levin.json("test", checkpoint, *data, timeout=600)["metrics"]["test_loss"]
    assert after < before - 0.1

    levin.run("export", checkpoint, "--output=out", timeout=600)
    assert after == pytest.approx(transformers_loss(levin.folder / "out", tokens, context), abs=tolerance)
    print(f"loss {before:.6f}, and {after:.6f} after fine-tuning")


@pytest.mark.peers
def test_a_small_model_in_half_precision_makes_the_round_trip(levin):
    import torch
    from transformers import GPT2Config, GPT2LMHeadModel

    torch.manual_seed(0)
    sizes = {"n_layer": 2, "n_head": 2, "n_embd": 14, "n_positions": 11, "vocab_size": 43}
    model = GPT2LMHeadModel(GPT2Config(**sizes, initializer_range=0.3, bos_token_id=0, eos_token_id=0))
    for name, dtype in {"bf16": torch.bfloat16, "fp16": torch.float16}.items():
        model.to(dtype).save_pretrained(levin.folder / name)
        round_trip(levin, levin.folder / name, np.arange(37) * 7 % 41, 9, 1e-5, 0.01)


@pytest.mark.release
def test_the_published_gpt2_makes_the_round_trip(levin):
    from huggingface_hub import snapshot_download
    from transformers import AutoTokenizer

    cache = Path(os.environ.get("LEVIN_CACHE", Path.home() / ".cache" / "levin"))
    files = ["config.json", "model.safetensors", "tokenizer.json", "vocab.json", "merges.txt"]
    folder = snapshot_download("openai-community/gpt2", allow_patterns=files, cache_dir=cache / "models")
    text = subprocess.run(["bible", "Ruth1:1-22"], capture_output=True, text=True, check=True).stdout
    tokens = np.array(AutoTokenizer.from_pretrained(folder)(text)["input_ids"][: 4 * 64 + 1])
    round_trip(levin, folder, tokens, 64, 1e-3, 1e-4)
    for weights in levin.folder.rglob("*.safetensors"):
        weights.unlink()
