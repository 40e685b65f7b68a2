"""--stratify, seen through the losses of a model that does not learn."""

import numpy as np
import pytest
from support import tensors

STILL = ("--optimizer=sgd", "--optimizer.lr=0", "--model.hidden=4", "--max-epochs=1", "--threads=1", "--stratify")


def losses(levin, report, x, y):
    weights = tensors.weights(levin.folder / report["checkpoint"])
    hidden = np.maximum(x @ weights["layers.0.weight"].T + weights["layers.0.bias"], 0)
    scores = hidden @ weights["layers.1.weight"].T + weights["layers.1.bias"]
    return np.log(np.exp(scores).sum(1)) - scores[np.arange(len(y)), y]


@pytest.mark.parametrize(
    ("counts", "split", "held"),
    [
        ([80, 15, 5], "0.2", [16, 3, 1]),
        ([50, 27, 23], "10", [5, 3, 2]),
        ([1, 12, 7], "12", [0, 8, 4]),  # The largest remainder is of a class that has no sample to spare.
        ([1, 1, 3], "4", [1, 1, 2]),  # No class can spare one, so the remainders of 0.8, 0.8 and 0.4 decide.
    ],
)
def test_each_class_gives_its_share(levin, tmp_path, counts, split, held):
    y = np.random.default_rng(0).permutation(np.repeat(np.arange(3), counts))
    x = np.eye(3, dtype=np.float32) * 5
    np.savez(tmp_path / "a.npz", x=x[y], y=y)
    for order in ("--seed=1", "--seed=2", "--shuffle=false"):
        report = levin.json("fit", "--data=a.npz", f"--val-split={split}", order, *STILL)
        by_class = losses(levin, report, x, np.arange(3))
        assert report["metrics"]["val_loss"] == pytest.approx(np.average(by_class, weights=held), rel=1e-5)


def test_the_split_is_a_partition_and_the_same_on_any_layout_and_later(levin, tmp_path):
    random = np.random.default_rng(1)
    x, y = random.normal(size=(90, 3)).astype(np.float32) * 5, random.choice(3, 90, p=[0.7, 0.2, 0.1])
    np.savez(tmp_path / "a.npz", x=x, y=y)
    fit = ("fit", "--data=a.npz", "--val-split=30", "--global-batch-size=12", *STILL)
    report = levin.json(*fit)
    found = report["metrics"]
    total = 60 * found["train_loss_epoch"] + 30 * found["val_loss"]
    assert total == pytest.approx(losses(levin, report, x, y).sum(), rel=1e-5)
    same = pytest.approx(found["val_loss"], rel=1e-6)
    assert levin.json("validate", "--ckpt-path=last")["metrics"]["val_loss"] == same
    assert levin.json("fit", "--ckpt-path=last", "--max-epochs=2")["metrics"]["val_loss"] == same
    assert levin.json(*fit, "--strategy=ddp", "--devices=3")["metrics"]["val_loss"] == same


def test_it_needs_classes_and_a_split(levin, tmp_path):
    np.savez(tmp_path / "a.npz", x=np.ones((9, 2)), y=np.arange(9) / 7)
    assert "one class for each sample" in levin.refusal("fit", "--data=a.npz", "--val-split=2", "--stratify")
    assert "needs --val-split" in levin.refusal("fit", "--stratify")
