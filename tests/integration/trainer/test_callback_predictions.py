"""A callback gets each evaluated sample's prediction and target once, whatever the layout."""

import numpy as np
import pytest
from support import by_numpy, tensors
from support.by_numpy import Problem
from support.field_models import FOLDER, Contrastive
from support.runs import MEDDLER, ranks, state

READER = [MEDDLER, "--callbacks=prediction_reader"]


def rows_read(levin):
    """By batch, and within one by rank."""
    lines = [line for path in sorted(levin.folder.glob("rows-*.txt")) for line in path.read_text().splitlines()]
    return np.array(sorted(([*map(float, line.split())] for line in lines), key=lambda row: row[0]))[:, 1:]


@pytest.mark.parametrize(
    "layout", [["--accumulate-grad-batches=2"], ranks(2, "dp"), [*ranks(3, "fsdp"), "--ema.decay=0.5"]], ids=str
)
def test_it_gets_the_logits_and_labels(levin, layout):
    """The last batch has one sample, so some ranks have none."""
    problem = Problem(levin.folder)
    x, y = problem.x[:17], problem.y[:17]
    held_out = tensors.save(levin.folder / "test.safetensors", {"x": x, "y": y})
    report = levin.json("fit", *problem.options, f"--test-data={held_out}", *READER, *layout)
    expected = np.column_stack([by_numpy.forward(state(levin, report), x)[1], y])
    np.testing.assert_allclose(rows_read(levin), expected, atol=1e-5)


def test_it_gets_a_regressions_values(levin):
    x = np.random.default_rng(0).normal(size=(9, 5)).astype("f4")
    y = x[:, :2] * 2
    data = tensors.save(levin.folder / "data.safetensors", {"x_train": x, "y_train": y, "x_test": x, "y_test": y})
    report = levin.json("fit", f"--data={data}", "--model.hidden=4", "--batch-size=2", "--threads=1", *READER)
    expected = np.column_stack([by_numpy.forward(state(levin, report), x)[1], y])
    np.testing.assert_allclose(rows_read(levin), expected, atol=1e-5)


def test_a_model_with_a_loss_of_its_own_is_refused(levin):
    options = ["--model=contrastive", Contrastive(levin).data, f"{MEDDLER},{FOLDER}", "--callbacks=prediction_reader"]
    assert "a callback reads predictions" in levin.refusal("fit", *options)
