"""CUDA graphs: replayed passes have the bits of eager ones, whatever changes from step to step."""

import json

import numpy as np
import pytest
from support import llamas, tensors
from support.command import BUILD
from support.field_models import save
from support.parity import Case

NATIVE = f"--plugin-dir={BUILD / 'tests/gpu/plugins/.libs'}"
SCHEDULED = ["--lr-scheduler=cosine", "--max-steps=4"]
# Three micro-batches a step, each with new masks.
CHANGING = [*SCHEDULED, "--batch-size=2", "--accumulate-grad-batches=3", "--model.dropout=0.2"]


def trained(levin, *options, env=None):
    return tensors.load(levin.folder / levin.json("fit", *options, env=env)["checkpoint"])


def assert_replay_keeps_the_bits(levin, gpus, *options):
    """Returns what the stand-in counted with graphs, which is nothing on a real GPU."""
    eager = trained(levin, *options, "--accelerator=cuda", "--accelerator.graphs=false")
    assert all(gpu["replays"] == 0 for gpu in gpus.closed())
    result = levin.run("fit", *options, "--accelerator=cuda", "--json")
    assert "one by one" not in result.stderr
    tensors.assert_same(tensors.load(levin.folder / json.loads(result.stdout)["checkpoint"]), eager)
    closed = gpus.closed()
    assert all(gpu["replays"] > gpu["graphs"] > 0 for gpu in closed)
    return closed


@pytest.mark.parametrize("precision", ["32", "bf16-mixed"])
def test_dropout_accumulation_and_a_schedule_keep_their_bits(levin, gpus, precision):
    options = [*Case(levin.folder, "mlp", "adamw").without_batch, *CHANGING, f"--precision={precision}"]
    for gpu in assert_replay_keeps_the_bits(levin, gpus, *options, "--devices=1"):
        # The first micro-batch overwrites the gradients, and the others add to them.
        assert (gpu["graphs"], gpu["replays"]) == (2, 4 * 3 - 2)
        assert gpu["updated_nodes"] > 0


@pytest.mark.parametrize("strategy", ["ddp", "ddp_sharded", "ddp_fully_sharded", "dp"])
def test_graphs_lie_between_the_collectives_which_still_overlap_them(levin, gpus, strategy):
    options = [*Case(levin.folder, "gpt").without_batch, *SCHEDULED, "--batch-size=1", "--accumulate-grad-batches=2"]
    layout = [f"--devices={min(gpus.count, 2)}", f"--strategy={strategy}", "--strategy.bucket-cap-mb=0"]
    for gpu in assert_replay_keeps_the_bits(levin, gpus, *options, *layout):
        assert gpu["overlapping_replays"] > 0


def test_each_length_has_its_graph_and_none_outlives_the_scratch_memory_that_it_uses(levin, gpus):
    """The long sample's attention needs more scratch memory, so the old is freed."""
    random = np.random.default_rng(0)
    ids = [random.integers(7, size=length) for length in (4, 3, 4, 100, 3, 4, 4)]
    data = save(levin.folder / "data.npz", {"input_ids": ids, "labels": ids})
    sizes = ["--model.layers=1", "--model.heads=1", "--model.width=4", "--model.vocab=7", "--model.context=100"]
    options = ["--model=llama", *sizes, data, "--batch-size=1", "--shuffle=false", "--max-epochs=1", "--devices=1"]
    for gpu in assert_replay_keeps_the_bits(levin, gpus, *options):
        assert (gpu["graphs"], gpu["replays"]) == (2, 4)


def test_generation_replays_one_graph_at_each_position(levin, gpus):
    command = [
        "predict",
        llamas.letter_model(levin.folder, "llama3"),
        "--prompt=fade",
        "--max-new-tokens=9",
        "--gpus=1",
    ]
    eager = levin.json(*command, "--accelerator.graphs=false")["text"]
    gpus.closed()
    assert levin.json(*command)["text"] == eager
    for gpu in gpus.closed():
        assert (gpu["graphs"], gpu["replays"]) == (1, 9 - 2)


def test_a_custom_operation_may_keep_the_stream(levin, gpus):
    options = [NATIVE, "--model=native_op", "--model.depth=4", "--batch-size=4", "--max-steps=5", "--devices=1"]
    assert_replay_keeps_the_bits(levin, gpus, *options)


def test_a_models_own_code_may_keep_the_stream(levin, gpus):
    options = [NATIVE, "--batch-size=4", "--max-steps=5", "--gpus=1", "--optimizer=sgd"]
    tensors.assert_same(*(trained(levin, *options, f"--model=native_{form}") for form in ("code", "op")), 1e-6)


def test_a_strategy_may_keep_the_stream(levin, gpus):
    case = Case(levin.folder, "mlp", "clipped")
    weights = trained(levin, *case.arguments, NATIVE, "--strategy=native", "--accelerator=cuda", "--max-steps=4")
    unchanged = [name for name, initial in case.initial.items() if np.array_equal(weights[name], initial)]
    assert sorted(unchanged) == ["layers.0.bias", "layers.0.weight"]


@pytest.mark.parametrize("quirk", ["capture_breaks", "no_graph_memory", "no_graph_update"])
def test_a_graph_that_the_driver_refuses_runs_eagerly_with_one_warning(levin, standin, quirk):
    options = [*Case(levin.folder, "mlp").without_batch, *CHANGING, "--gpus=1"]
    result = levin.run("fit", *options, "--json", env={"STANDIN_QUIRKS": quirk})
    assert result.stderr.count("kernels are launched one by one from now on") == 1
    weights = tensors.load(levin.folder / json.loads(result.stdout)["checkpoint"])
    tensors.assert_same(weights, trained(levin, *options))
