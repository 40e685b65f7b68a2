"""A real fit through each kind's template, checked against NumPy.

`USES[kind](levin, problem, install)` expects the template to be installed under the name `mine`.
`install(levin, kind, name, edit)` installs another, for a kind that cannot be chosen alone.
"""

import math
import re

import numpy as np
import pytest

from support import by_numpy, tensors
from support.ranks import free_port


def launch(levin, variable, *options):
    """Two tasks of the launcher that the environment's template knows; rank 0's output."""
    job = {f"{variable}_SIZE": 2, "MASTER_PORT": free_port()}
    other = levin.start("fit", *options, "--json", env=job | {f"{variable}_RANK": 1})
    report = levin.json("fit", *options, env=job | {f"{variable}_RANK": 0})
    levin.finish(other)
    assert report["world_size"] == 2
    return report


def use_environment(levin, problem, _):
    report = launch(levin, "MINE", *problem.options)
    assert report["environment"] == "mine"
    problem.check(report)


def use_store(levin, problem, install):
    install(levin, "environment", "my-launcher", ('"tcp"', '"mine"'))
    problem.check(launch(levin, "MY_LAUNCHER", *problem.options, "--store.folder=rendezvous"))
    assert list((levin.folder / "rendezvous").iterdir())


def use_strategy(levin, problem, _):
    report = levin.json("fit", *problem.options, "--strategy=mine")
    assert (report["strategy"], report["world_size"]) == ("mine", 2)
    problem.check(report)


def use_collective(levin, problem, _):
    report = levin.json("fit", *problem.options, "--strategy=fsdp", "--devices=3", "--collective=mine")
    assert report["collective"] == "mine"
    problem.check(report)


def use_accelerator(levin, problem, _):
    report = levin.json("fit", *problem.options, "--accelerator=mine")
    assert report["accelerator"] == "mine"
    problem.check(report)


def use_model(levin, problem, _):
    def renamed(weights):
        return {name.replace("layers.0", "hidden").replace("layers.1", "head"): weights[name] for name in weights}

    tensors.save(levin.folder / "initial.safetensors", renamed(problem.initial))
    options = [option.replace("model.hidden", "model.width") for option in problem.options]
    problem.check(levin.json("fit", *options, "--model=mine"), renamed(problem.train()[0]))


def use_optimizer(levin, problem, _):
    def rmsprop(weight, gradient, squares):
        squares = 0.9 * squares + 0.1 * gradient**2
        return weight - by_numpy.RATE * gradient / (np.sqrt(squares) + 1e-3), squares

    report = levin.json("fit", *problem.options, "--optimizer=mine", "--optimizer.alpha=0.9", "--optimizer.eps=1e-3")
    problem.check(report, problem.train(rmsprop)[0])


def use_data(levin, *_):
    report = levin.json("fit", "--data=mine", "--model.hidden=32", "--optimizer.lr=0.03", "--max-epochs=2")
    # The circle covers half of the square, so guessing gets 0.5.
    assert report["samples"]["train"] == 4096 and report["metrics"]["test_acc"] > 0.9


def use_logger(levin, problem, _):
    report = levin.json("fit", *problem.options, "--logger=mine")
    logged = re.findall(r"train_loss=(\S+)", (levin.folder / report["run_dir"] / "mine.log").read_text())
    assert [float(loss) for loss in logged] == pytest.approx(problem.train()[1], rel=1e-4)


def use_callback(levin, problem, _):
    losses = problem.train()[1]
    step = 1 + int(np.argmin(losses[:-1]))
    report = levin.json("fit", *problem.options, "--callbacks=mine", f"--mine.target={losses[step - 1] + 1e-4}")
    assert report["global_step"] == step
    assert report["metrics"]["perplexity"] == pytest.approx(math.exp(losses[step - 1]), rel=1e-4)


def use_schedule(levin, problem, _):
    report = levin.json("fit", *problem.options, "--lr-scheduler=mine", "--callbacks=lr_monitor")
    expected = [by_numpy.RATE * (1 - step / by_numpy.STEPS) ** 2 for step in range(by_numpy.STEPS)]
    assert [float(row["lr"]) for row in levin.rows(report) if row["lr"]] == pytest.approx(expected)


def use_tokenizer(levin, *_):
    (levin.folder / "a.txt").write_text("één")
    levin.run("tokenize", "--tokenizer=mine", "--data=a.txt", "--output=a.npy")
    assert np.load(levin.folder / "a.npy").tolist() == list("één".encode())


def use_hub(levin, problem, _):
    """The weights are those that `latest` led to, and hparams.yaml names their version."""
    (levin.folder / "small" / "v2").mkdir(parents=True)
    (levin.folder / "small" / "latest").symlink_to("v2")
    tensors.save(levin.folder / "small" / "v2" / "model.safetensors", problem.initial)
    report = levin.json("fit", *problem.options, "--init-weights=mine:small")
    problem.check(report)
    assert "mine:small@v2" in (levin.folder / report["run_dir"] / "hparams.yaml").read_text()
    [path] = [entry["path"] for entry in levin.json("plugins") if entry["name"] == "mine"]
    assert ", 0 skipped, 0 failed" in levin.run("check-plugin", path, "--model=mine:small").stdout


USES = {
    "environment": use_environment,
    "strategy": use_strategy,
    "store": use_store,
    "collective": use_collective,
    "accelerator": use_accelerator,
    "model": use_model,
    "optimizer": use_optimizer,
    "data": use_data,
    "logger": use_logger,
    "callback": use_callback,
    "tokenizer": use_tokenizer,
    "hub": use_hub,
    "schedule": use_schedule,
}
