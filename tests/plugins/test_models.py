"""The built-in models against PyTorch, and what they make of their options and data."""

import sys

import numpy as np
import pytest
from support import parity, tensors
from support.command import SOURCE
from support.parity import Case, assert_parity

THREE_RANKS = ["--strategy=ddp", "--devices=3"]


@pytest.mark.parametrize("layout", [[], THREE_RANKS], ids=["one_rank", "three_ranks"])
@pytest.mark.parametrize("recipe", parity.RECIPES)
@pytest.mark.parametrize("model", parity.MODELS)
def test_models_match_pytorch_step_for_step(levin, model, recipe, layout):
    assert_parity(levin, model, recipe, *layout)


@pytest.mark.peers
@pytest.mark.parametrize("model", parity.MODELS)
def test_models_match_live_pytorch_on_other_weights_and_data(levin, model, monkeypatch):
    monkeypatch.setattr(sys, "path", [str(SOURCE / "tests" / "reference"), *sys.path])
    from make_fixtures import record

    fixture = record(model, seed=1)
    for recipe in parity.RECIPES:
        case = Case(levin.folder, model, recipe, fixture)
        for layout in ([], THREE_RANKS):
            case.check(levin, levin.json("fit", *case.arguments, *layout))


def final_weights(levin, *arguments):
    return tensors.weights(levin.folder / levin.json("fit", *arguments)["checkpoint"])


@pytest.mark.parametrize("model", parity.MODELS)
def test_recomputing_activations_changes_no_bit(levin, model):
    arguments = Case(levin.folder, model).arguments + ([] if model == "gpt" else ["--model.dropout=0.3"])
    tensors.assert_same(
        final_weights(levin, *arguments, "--activation-checkpointing"), final_weights(levin, *arguments)
    )


def test_recomputing_keeps_one_block_and_the_input_of_each(levin):
    (levin.folder / "a.txt").write_text("abcdefgh" * 200)

    def activations(layers, *options):
        plan = levin.json("plan", "--model=gpt", "--data=a.txt", "--batch-size=8", f"--model.layers={layers}", *options)
        return plan["memory"]["activation_bytes"]

    # Of a block's activations, 16 to 20 times its input, only the input is kept.
    block_input = 8 * 128 * 256 * 4
    assert activations(24) - activations(8) > 16 * 15 * block_input
    recomputed = [activations(layers, "--activation-checkpointing") for layers in (8, 24)]
    assert recomputed[1] - recomputed[0] <= 17 * block_input


def test_attention_memory_grows_with_the_context_and_not_its_square(levin):
    (levin.folder / "a.txt").write_text("abcdefgh" * 2000)
    short, long = (
        levin.json("plan", "--model=gpt", "--data=a.txt", "--batch-size=1", f"--model.context={context}")["memory"]
        for context in (256, 4096)
    )
    assert long["activation_bytes"] <= 16.5 * short["activation_bytes"]


@pytest.mark.parametrize("model", parity.MODELS)
def test_initial_weights_have_pytorchs_names_shapes_and_scales(levin, model):
    case = Case(levin.folder, model)
    arguments = [word for word in case.arguments if not word.startswith(("--init-weights", "--optimizer"))]
    drawn = final_weights(levin, *arguments, "--optimizer.lr=0", "--max-steps=1")
    assert {name: value.shape for name, value in drawn.items()} == {k: v.shape for k, v in case.initial.items()}
    for name, value in drawn.items():
        if model != "gpt":
            bound = 1 / np.sqrt(drawn[name.replace("bias", "weight")][0].size)
            assert (0.8 * bound if value.ndim > 1 else 0) < np.abs(value).max() <= bound, name
        elif value.ndim == 2:
            assert value.std() == pytest.approx(0.02, rel=0.3), name
        else:
            assert (value == name.endswith("weight")).all(), name


def save_data(levin, x, y):
    return f"--data={tensors.save(levin.folder / 'data.safetensors', {'x': x, 'y': y})}"


def test_an_mlp_without_hidden_layers_finds_a_linear_law(levin):
    random = np.random.default_rng(0)
    x, law = random.standard_normal((64, 3), np.float32), random.standard_normal((2, 3), np.float32)
    data = save_data(levin, x, x @ law.T + 1)
    options = ["--model.hidden=", "--optimizer=sgd", "--optimizer.lr=0.5", "--max-epochs=60"]
    weights = final_weights(levin, data, *options)
    tensors.assert_same(weights, {"layers.0.weight": law, "layers.0.bias": np.ones(2)}, 1e-4)


def test_a_cnn_reads_a_square_image_alike_in_each_of_its_shapes(levin):
    x, y = np.random.default_rng(0).random((6, 1, 8, 8), np.float32), np.arange(6)
    results = [
        final_weights(levin, "--model=cnn", save_data(levin, x.reshape(6, *shape), y))
        for shape in [(1, 8, 8), (8, 8), (64,)]
    ]
    for result in results[1:]:
        tensors.assert_same(result, results[0])


@pytest.mark.parametrize(("sample", "warns"), [((8, 8, 4), True), ((4, 8, 8), False), ((3, 4, 4), False)])
def test_a_cnn_warns_of_images_that_fit_but_look_channels_last(levin, sample, warns):
    data = save_data(levin, np.zeros((4, *sample), np.float32), np.arange(4))
    assert levin.run("fit", "--model=cnn", data, "--max-steps=1").stderr.count("[N,C,H,W]") == warns


@pytest.mark.parametrize(
    ("options", "sample", "message"),
    [
        (["--model=cnn"], (13,), "needs images"),
        (["--model=cnn"], (3, 3), "[1,3,3] is too small for that. List at most 1 in --model.channels"),
        (["--model=cnn"], (32, 32, 3), "images must be [N,C,H,W]"),
        (["--model=cnn"], (28, 28, 1), "images must be [N,C,H,W]"),
        (["--model=gpt"], (13,), "needs sequences of tokens"),
        (["--model.hidden=2000000000,2000000000"], (13,), "too large"),
        (["--model.hidden=2000000,2000000"], (13,), "memory"),
        (["--model=mlp"], None, "--model=gpt"),
        (["--model=gpt", "--model.heads=3"], None, "--model.heads=3 does not divide --model.width=256"),
        (["--model=gpt", "--model.vocab=100"], None, "larger --model.vocab"),
        (["--model=gpt", "--model.positions=64"], None, "128 tokens, but the model has 64 positions"),
    ],
)
def test_a_model_that_does_not_fit_says_why(levin, options, sample, message):
    (levin.folder / "a.txt").write_text("abcdefgh" * 200)
    data = save_data(levin, np.zeros((4, *sample), np.float32), np.arange(4)) if sample else "--data=a.txt"
    assert message in levin.refusal("fit", *options, data)
