"""LoRA on any model: its mathematics, its checkpoints and its exports; and what frozen weights cost."""

import json
import shutil
import signal

import numpy as np
import pytest
from support import tensors
from support.field_models import cross_entropies
from support.recordings import FIXTURES, read_archive, write_archive
from support.runs import QUIET, contents, meddle, ranks, state

LLAMA = [f"--model={FIXTURES / 'llama' / 'model.pt2'}", f"--data={FIXTURES / 'llama' / 'data.npz'}", *QUIET]
SGD = ["--optimizer=sgd", "--optimizer.lr=0.5", "--optimizer.momentum=0.9"]
TUNING = [*LLAMA, *SGD, "--lora.rank=4", "--lora.dropout=0.1", "--global-batch-size=6", "--max-epochs=2"]
GPT = ["--model=gpt", "--model.layers=2", "--model.width=32", "--model.context=16", "--data=text.txt", *QUIET]


def export(levin, report, output="exported.safetensors", *more):
    levin.run("export", f"--ckpt-path={report['checkpoint']}", f"--output={output}", *more)
    return levin.folder / output


def test_a_step_follows_the_gradient_of_the_adapted_model(levin):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(20, 40)).astype(np.float32), rng.integers(0, 3, 20)
    np.savez(levin.folder / "data.npz", x=x, y=y)
    plain = ["fit", "--data=data.npz", "--model.hidden=30", "--optimizer=sgd", "--optimizer.lr=1", *QUIET]
    base = tensors.weights(levin.folder / levin.json(*plain, "--max-steps=0")["checkpoint"])
    first, second = (
        tensors.weights(
            levin.folder / levin.json(*plain, "--lora.rank=2", "--lora.alpha=3", f"--max-epochs={n}")["checkpoint"]
        )
        for n in (1, 2)
    )
    assert set(first) == {"layers.0.lora_A.weight", "layers.0.lora_B.weight"}

    def loss(a, b):
        hidden = x @ (base["layers.0.weight"] + 1.5 * b @ a).T + base["layers.0.bias"]
        return cross_entropies(np.maximum(hidden, 0) @ base["layers.1.weight"].T + base["layers.1.bias"], y).mean()

    factors = [first[f"layers.0.lora_{letter}.weight"].astype(float) for letter in "AB"]
    for which, letter in enumerate("AB"):
        gradient = np.zeros_like(factors[which])
        for index in np.ndindex(gradient.shape):
            for sign in (1, -1):
                moved = [factor.copy() for factor in factors]
                moved[which][index] += sign * 1e-6
                gradient[index] += sign * loss(*moved) / 2e-6
        assert np.abs(gradient).max() > 1e-3
        np.testing.assert_allclose(second[f"layers.0.lora_{letter}.weight"], factors[which] - gradient, atol=1e-6)


@pytest.mark.usefixtures("needs_gloo")
def test_ranks_sharding_and_recomputation_change_nothing(levin):
    alone = state(levin, levin.json("fit", *TUNING))
    assert len(alone) == 2 * 2 * 7 * 2, "the weight and momentum of two adapters for seven layers in two blocks"
    for layout in (
        ranks(2),
        ranks(3, "ddp_sharded"),
        ranks(3, "ddp_fully_sharded"),
        [*ranks(2, "ddp_fully_sharded"), "--collective=gloo", "--batch-size=2", "--activation-checkpointing"],
    ):
        tensors.assert_same(state(levin, levin.json("fit", *TUNING, *layout)), alone, 1e-5)


@pytest.mark.parametrize("layout", [ranks(1), ranks(2, "ddp_fully_sharded")], ids=["1", "2"])
def test_a_resume_gives_the_same_bits(levin, layout):
    whole = levin.json("fit", *TUNING, *layout, "--default-root-dir=unbroken")
    levin.json("fit", *TUNING, *layout, *meddle(step=3, rank=0, signal=signal.SIGTERM), status=143)
    resumed = levin.json("fit", "--ckpt-path=last", "--max-epochs=2", *QUIET, *layout)
    tensors.assert_same(state(levin, resumed), state(levin, whole))


def test_adapters_are_refused_on_another_base(levin):
    shutil.copy(FIXTURES / "llama" / "model.pt2", levin.folder)
    report = levin.json("fit", *TUNING, "--model=model.pt2")
    assert tensors.metadata(levin.folder / report["checkpoint"])["levin.version"] == "2"
    entries = read_archive(levin.folder / "model.pt2")
    name = next(name for name in entries if name.startswith("data/weights/weight_"))
    write_archive(levin.folder / "model.pt2", entries | {name: bytes(4) + entries[name][4:]})
    for command in (["validate", LLAMA[1]], ["fit", "--max-epochs=3"], ["export", "--output=x.safetensors"]):
        assert "trained on other weights" in levin.refusal(*command, "--ckpt-path=last")


@pytest.mark.parametrize("model", [LLAMA, GPT], ids=["imported", "transposed"])
def test_merged_weights_give_the_same_loss_without_adapters(levin, model):
    (levin.folder / "text.txt").write_text("a small text, over and over. " * 40)
    data = next(option for option in model if option.startswith("--data="))
    report = levin.json("fit", *model, *SGD, "--lora.rank=4", "--batch-size=4", "--max-steps=8")
    adapted = levin.json("validate", f"--ckpt-path={report['checkpoint']}", data)["metrics"]["val_loss"]
    merged = levin.json("validate", *model, f"--init-weights={export(levin, report)}")["metrics"]["val_loss"]
    untrained = export(levin, levin.json("fit", *model, "--max-steps=0"))
    assert merged == pytest.approx(adapted, rel=1e-5)
    assert adapted < 0.99 * levin.json("validate", *model, f"--init-weights={untrained}")["metrics"]["val_loss"]


def test_a_base_from_init_weights_is_kept_in_the_checkpoint(levin):
    base = export(levin, levin.json("fit", *LLAMA, "--max-steps=1"))
    report = levin.json("fit", *TUNING, f"--init-weights={base}")
    expected = tensors.load(base)["model.model.norm.weight"]
    base.unlink()
    np.testing.assert_array_equal(tensors.load(export(levin, report))["model.model.norm.weight"], expected)


def test_targets_choose_the_layers_and_the_adapter_folder_names_them(levin):
    folder = export(levin, levin.json("fit", *TUNING, "--lora.targets=q_proj,*.1.mlp.up_proj"), "peft", "--adapter")
    layers = [f"model.model.layers.{name}" for name in ("0.self_attn.q_proj", "1.self_attn.q_proj", "1.mlp.up_proj")]
    config = json.loads((folder / "adapter_config.json").read_text())
    assert (config["r"], config["lora_alpha"], config["lora_dropout"]) == (4, 8, 0.1)
    assert config["target_modules"] == layers
    names = {f"base_model.model.{layer}.lora_{letter}.weight" for layer in layers for letter in "AB"}
    assert set(tensors.load(folder / "adapter_model.safetensors")) == names
    assert "holds LoRA's adapters alone" in levin.refusal("fit", f"--model={folder}")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([*LLAMA, "--lora.alpha=4"], "need --lora.rank"),
        ([*LLAMA, "--lora.rank=4", "--lora.targets=q_proj,query"], "--lora.targets=query matches no linear layer"),
        ([*LLAMA, "--lora.rank=4", "--lora.targets=embed_tokens"], "whose weight is its own alone"),
        (["--model.hidden=", "--lora.rank=4"], "no linear layer for LoRA to adapt"),
    ],
)
def test_options_that_would_adapt_nothing_are_refused(levin, options, message):
    assert message in levin.refusal("fit", *options)


def test_an_adapter_cannot_be_exported_without_lora(levin):
    levin.run("fit", *LLAMA)
    assert "--lora.rank" in levin.refusal("export", "--ckpt-path=last", "--output=peft", "--adapter")


def test_frozen_weights_take_no_gradient_or_state_and_are_still_sharded(levin):
    (levin.folder / "text.txt").write_text("text " * 100)
    large = ["plan", *GPT, "--model.layers=48", "--model.width=512"]
    weights = 4 * 48 * 12 * 512**2

    def share(*options):
        return levin.json(*large, *options)["memory"]["state_bytes"] / weights

    assert share("--gradient-clip-val=1") == pytest.approx(4, rel=0.01), "weights, gradients and two moments"
    assert share() == pytest.approx(3 + 1 / 48, rel=0.01), "the gradients of one block"
    for frozen in ("--lora.rank=2", "--freeze=*.weight"):
        assert share(frozen) < 1.03
        assert share(frozen, *ranks(8, "ddp_fully_sharded")) < 1 / 8 + 0.06


def test_a_target_that_matches_nothing_is_shown_a_linear_layers_name(levin):
    assert "names such as layers.0.weight" in levin.refusal("plan", "--lora.rank=2", "--lora.targets=vproj")


def test_an_export_says_what_it_replaces_and_keeps_adapters_apart_from_whole_weights(levin):
    sizes = ["--model.layers=1", "--model.heads=1", "--model.width=8", "--model.context=4"]
    levin.run("fit", "--model=llama", *sizes, "--lora.rank=2", "--max-steps=1")
    whole, adapter = ["export", "--ckpt-path=last"], ["export", "--ckpt-path=last", "--adapter"]
    assert "wrote the weights to merged" in levin.run(*whole, "--output=merged").stderr
    assert levin.run(*whole, "--output=merged").stderr == "levin: replaced the weights in merged\n"
    assert "warning: model.pt is a folder" in levin.run(*whole, "--output=model.pt").stderr
    levin.run(*adapter, "--output=peft")
    before = contents(levin.folder)
    assert "merged holds model.safetensors" in levin.refusal(*adapter, "--output=merged")
    assert "peft holds adapter_model.safetensors" in levin.refusal(*whole, "--output=peft")
    assert contents(levin.folder) == before
