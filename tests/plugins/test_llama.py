"""Llama, Mistral, Qwen2 and Qwen3 against recorded results of `transformers`; and model folders."""

import json

import numpy as np
import pytest
from support import llamas, parity, tensors
from support.llamas import Case
from support.ranks import has_plugin

SHARDED = ["--strategy=ddp_fully_sharded", "--devices=3", "--activation-checkpointing"]
TINY = ["--model=llama", "--model.layers=1", "--model.width=8", "--model.heads=2", "--model.context=6"]
INDEX = "model.safetensors.index.json"


@pytest.mark.parametrize("layout", [[], SHARDED], ids=["1", "3"])
@pytest.mark.parametrize("name", llamas.CONFIGS)
def test_each_family_trains_to_the_weights_of_transformers(levin, name, layout):
    case = Case(levin.folder, name)
    case.check(levin, levin.json("fit", case.model(), *case.arguments, *layout))


@pytest.mark.parametrize(("dtype", "shards"), [("F16", 1), ("BF16", 3)])
def test_half_precision_and_shards_give_the_same_run_as_model_or_as_initial_weights(levin, dtype, shards):
    case = Case(levin.folder, "llama3")
    extras = {
        "lm_head.weight": case.initial["model.embed_tokens.weight"],
        "model.layers.0.self_attn.rotary_emb.inv_freq": np.ones(6, np.float32),
    }
    model = case.model(weights=case.initial | extras, dtype=dtype, shards=shards)
    case.check(levin, levin.json("fit", model, *case.arguments))
    case.check(levin, levin.json("fit", "--model=llama", "--init-weights=base", *case.arguments))


@pytest.mark.parametrize("name", ["llama3", "qwen2"])
def test_weights_that_stay_in_bf16_give_the_loss_of_floats(levin, name):
    case = Case(levin.folder, name)
    first_batch = [case.data, f"--batch-size={llamas.GLOBAL_BATCH}", "--limit-test-batches=1"]
    loss = levin.json("test", case.model(dtype="BF16"), *first_batch)["metrics"]["test_loss"]
    assert loss == pytest.approx(case.losses[0], rel=1e-5)


def test_a_checkpoint_carries_the_configuration(levin):
    case = Case(levin.folder, "llama3")
    case.model()
    levin.run("fit", "--model=llama", "--init-weights=base", *case.arguments, "--max-steps=3")
    (levin.folder / "base").rename(levin.folder / "gone")
    case.check(levin, levin.json("fit", "--ckpt-path=last", "--max-epochs=2", "--log-every-n-steps=1"))


def test_a_token_stream_is_the_same_as_its_windows_with_labels(levin):
    model = Case(levin.folder, "mistral").model()
    tokens = np.arange(22) * 7 % llamas.VOCAB
    tokens.astype("<u2").tofile(levin.folder / "stream.bin")
    windows = np.stack([tokens[first : first + 8] for first in (0, 7, 14)])
    np.savez(levin.folder / "windows.npz", input_ids=windows, labels=windows)
    stream = levin.json("test", model, "--data=stream.bin", "--model.context=7")["metrics"]["test_loss"]
    assert stream == pytest.approx(levin.json("test", model, "--data=windows.npz")["metrics"]["test_loss"], rel=1e-6)


def test_a_gpt2_folder_selects_gpt_which_takes_labelled_sequences_too(levin):
    case = parity.Case(levin.folder, "gpt")
    config = {"model_type": "gpt2", "n_layer": 2, "n_head": 3, "n_embd": 9, "n_positions": 8, "vocab_size": 37}
    weights = case.initial | {"wpe.weight": np.pad(case.initial["wpe.weight"], ((0, 1), (0, 0)))}
    llamas.write_folder(levin.folder / "base", config, {f"transformer.{k}": v for k, v in weights.items()}, shards=2)
    tokens = np.fromfile(case.data, "<u2").astype(np.int64)
    windows = np.concatenate([tokens[7 * i : 7 * i + 8] for i in range(parity.SAMPLES)])
    offsets = 8 * np.arange(parity.SAMPLES + 1)
    np.savez(
        levin.folder / "a.npz", input_ids=windows, input_ids_offsets=offsets, labels=windows, labels_offsets=offsets
    )
    recipe = [word for word in case.arguments if not word.startswith(("--model", "--init-weights", "--data"))]
    for data in (["--data=a.npz"], [f"--data={case.data}", "--model.context=7"]):
        report = levin.json("fit", "--model=base", *data, *recipe)
        np.testing.assert_allclose(levin.losses(report), case.losses, rtol=1e-4)


def test_an_exported_folder_keeps_the_configuration_and_never_replaces_its_source(levin):
    case = Case(levin.folder, "qwen3")
    model = case.model({"torch_dtype": "bfloat16", "eos_token_id": [2, 5]}, dtype="BF16")
    (levin.folder / "base" / "generation_config.json").write_text('{"temperature": 0.6}')
    levin.run("fit", model, *case.arguments)
    levin.run("export", "--ckpt-path=last", "--output=out")
    out = levin.folder / "out"
    assert json.loads((out / "config.json").read_text()) == case.config | {
        "torch_dtype": "float32",
        "eos_token_id": [2, 5],
    }
    assert json.loads((out / "generation_config.json").read_text()) == {"temperature": 0.6}
    tensors.assert_same(tensors.load(out / "model.safetensors"), case.weights, 1e-5)
    assert "would replace the pretrained weights" in levin.refusal("export", "--ckpt-path=last", "--output=base")


def test_a_model_from_scratch_learns_and_comes_back_as_a_folder(levin):
    data = ["--data.samples=2048", "--data.val-samples=64"]
    options = ["--model.kv-heads=1", "--model.tie-embeddings", "--optimizer.lr=0.03", "--max-epochs=3"]
    loss = levin.json("fit", *TINY, *data, *options)["metrics"]["val_loss"]
    assert loss < np.log(256) - 1
    levin.run("export", "--ckpt-path=last", "--output=out")
    assert levin.json("validate", "--model=out", *data)["metrics"]["val_loss"] == pytest.approx(loss, rel=1e-6)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "gemma"}, 'model_type "gemma", which no model plugin implements'),
        ({"hidden_act": "gelu"}, 'hidden_act to "gelu"'),
        ({"rope_scaling": {"rope_type": "yarn", "factor": 4.0}}, 'rope_type to "yarn"'),
        ({"rope_scaling": {"type": "dynamic", "factor": 4.0}}, 'type to "dynamic"'),
        ({"rope_scaling": {"rope_type": "llama3", "factor": 4.0}}, "low_freq_factor must be a number"),
        ({"rope_parameters": {"partial_rotary_factor": 0.5}}, "partial_rotary_factor to 0.5"),
        ({"rope_theta": "big"}, "rope_theta must be a number"),
        ({"use_sliding_window": True}, "use_sliding_window to true"),
        ({"layer_types": ["full_attention", "sliding_attention"]}, "layer_types"),
        ({"quantization_config": {"bits": 4}}, "quantization_config"),
        ({"tie_word_embeddings": "no"}, 'tie_word_embeddings to "no"'),
        ({"pad_token_id": 23}, "pad_token_id must be a whole number from -23 to 22"),
        ({"head_dim": 5}, "an even number"),
        ({"num_key_value_heads": 3}, "does not divide"),
        ({"hidden_size": 2**62}, "hidden_size"),
        ({"num_hidden_layers": 3}, "lacks model.layers.2.input_layernorm.weight"),
        ({"num_hidden_layers": 1}, "holds model.layers.1."),
        ({"intermediate_size": 11}, "gate_proj.weight has the shape [10,12]"),
        ({"model_type": "llama"}, "_proj.bias, which is no part of the model"),
        ({"tie_word_embeddings": True}, "lm_head.weight differ, but the model ties them"),
    ],
)
def test_a_setting_that_is_not_implemented_or_not_these_weights_is_refused_by_name(levin, changes, message):
    case = Case(levin.folder, "qwen2")
    assert message in levin.refusal("fit", case.model(changes), case.data)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("config.json", "{\n[", "config.json, line 2"),
        ("config.json", " " * (17 << 20), "limit of 16 MiB"),
        (INDEX, None, "has no weights"),
        (INDEX, "{}", "has no weight_map"),
        (INDEX, '{"weight_map": {"a": "../data.safetensors"}}', "not the name of a safetensors file beside it"),
        (INDEX, json.dumps({"weight_map": {i: f"{i}.safetensors" for i in range(513)}}), "limit of 512 shards"),
        ("model-00002-of-00002.safetensors", None, "model-00002-of-00002.safetensors: No such file"),
        ("model-00002-of-00002.safetensors", "version https://git-lfs", "Git LFS pointer"),
    ],
    ids=range(8),
)
def test_a_broken_folder_is_refused(levin, name, text, message):
    case = Case(levin.folder, "qwen2")
    model = case.model(shards=2)
    (levin.folder / "base" / name).unlink()
    if text:
        (levin.folder / "base" / name).write_text(text)
    assert message in levin.refusal("fit", model, case.data)


def test_a_tensor_in_two_shards_is_refused(levin):
    case = Case(levin.folder, "qwen2")
    model = case.model(shards=2)
    tensors.save(levin.folder / "base" / "model-00002-of-00002.safetensors", case.initial)
    assert "is both in" in levin.refusal("fit", model, case.data)


def test_a_folder_with_the_plugins_name_is_pointed_out(levin):
    Case(levin.folder, "qwen2").model(name="llama")
    assert "--model=./llama" in levin.run("plan", *TINY).stderr


def test_the_defaults_suit_fine_tuning_and_yield_to_the_user(levin):
    model = Case(levin.folder, "mistral").model({"max_position_embeddings": 5000})
    (np.arange(9000) % llamas.VOCAB).astype("<u2").tofile(levin.folder / "a.bin")

    def sizes(*options):
        checkpoint = levin.json("fit", model, "--data=a.bin", "--max-steps=1", *options)["checkpoint"]
        notes = tensors.metadata(levin.folder / checkpoint)
        data, saved = json.loads(notes["levin.data"]), json.loads(notes["levin.options"])
        return int(saved["model.context"]), data["global_batch"], data["pass"], float(saved["optimizer.lr"])

    assert sizes() == (1024, 8, 1, 0.003)
    assert sizes("--model.context=200", "--optimizer.lr=0.5") == (200, 8, 2, 0.5)
    assert sizes("--model.context=200", "--batch-size=3")[1:3] == (3, 3)
    assert sizes("--model.context=200", "--global-batch-size=5")[1:3] == (5, 2)
    assert sizes("--model.context=200", "--accumulate-grad-batches=3")[1:3] == (6, 2)


def test_a_fit_names_the_default_rate_once_and_only_if_it_is_used(levin):
    fit = ["fit", Case(levin.folder, "mistral").model({}), "--data=a.bin", "--model.context=8", "--max-steps=1"]
    (np.arange(200) % llamas.VOCAB).astype("<u2").tofile(levin.folder / "a.bin")
    (levin.folder / "ds.json").write_text('{"optimizer": {"type": "AdamW", "params": {"lr": 0.5}}}')
    assert levin.run(*fit, "--devices=2").stderr.count("default, --optimizer.lr=0.003\n") == 1
    for options in (["--optimizer.lr=0.5"], ["--optimizer=sgd"], ["--strategy=deepspeed", "--strategy.config=ds.json"]):
        assert "--optimizer.lr" not in levin.run(*fit, *options).stderr


LLAMA_3_8B = {
    "model_type": "llama", "hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32,
    "num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 128256, "max_position_embeddings": 8192,
    "rope_theta": 500000.0, "torch_dtype": "bfloat16",
}  # fmt: skip


@pytest.mark.parametrize("accelerator", ["cpu", "cuda"])
@pytest.mark.usefixtures("needs_gloo")
def test_a_plan_for_many_devices_needs_only_the_configuration(levin, accelerator):
    if not has_plugin(f"accelerator_{accelerator}"):
        pytest.skip("Levin was built without CUDA")
    (levin.folder / "config.json").write_text(json.dumps(LLAMA_3_8B))
    command = ["plan", "--model=.", "--strategy=fsdp", f"--accelerator={accelerator}", "--devices=8"]
    for nodes in (1, 8):
        plan = levin.json(*command, f"--num-nodes={nodes}")
        assert plan["world_size"] == 8 * nodes
        # Each of 8,030,261,248 parameters has a gradient and two moments. A few whole units pass through buffers.
        buffers = plan["memory"]["state_bytes"] - 16 * 8_030_261_248 / (8 * nodes)
        assert 0 < buffers < 4 * (4 * 128256 * 4096)
    assert "has no weights" in levin.refusal("fit", "--model=.")
