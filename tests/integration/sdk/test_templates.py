"""`levin new-plugin`: each kind's template builds, installs, passes its checks and does its job."""

import math
import re

import numpy as np
import pytest
from support import by_numpy, tensors
from support.by_numpy import Problem
from support.ranks import free_port
from support.small import RUN


def install(levin, kind, name="mine", edit=("", "")):
    levin.run("new-plugin", kind, name)
    source = levin.folder / name / f"{name}.c"
    source.write_text(source.read_text().replace(*edit))
    levin.run("-C", name, "install", program="make")


def launch(levin, variable, *options):
    """Two tasks of the launcher that the environment's template knows; rank 0's output."""
    job = {f"{variable}_SIZE": 2, "MASTER_PORT": free_port()}
    other = levin.start("fit", *options, "--json", env=job | {f"{variable}_RANK": 1})
    report = levin.json("fit", *options, env=job | {f"{variable}_RANK": 0})
    levin.finish(other)
    assert report["world_size"] == 2
    return report


def use_environment(levin, problem):
    report = launch(levin, "MINE", *problem.options)
    assert report["environment"] == "mine"
    problem.check(report)


def use_store(levin, problem):
    install(levin, "environment", "my-launcher", ('"tcp"', '"mine"'))
    problem.check(launch(levin, "MY_LAUNCHER", *problem.options, "--store.folder=meeting"))
    assert list((levin.folder / "meeting").iterdir())


def use_strategy(levin, problem):
    report = levin.json("fit", *problem.options, "--strategy=mine")
    assert (report["strategy"], report["world_size"]) == ("mine", 2)
    problem.check(report)


def use_collective(levin, problem):
    report = levin.json("fit", *problem.options, "--strategy=fsdp", "--devices=3", "--collective=mine")
    assert report["collective"] == "mine"
    problem.check(report)


def use_accelerator(levin, problem):
    report = levin.json("fit", *problem.options, "--accelerator=mine")
    assert report["accelerator"] == "mine"
    problem.check(report)


def use_model(levin, problem):
    def renamed(weights):
        return {name.replace("layers.0", "hidden").replace("layers.1", "head"): weights[name] for name in weights}

    tensors.save(levin.folder / "initial.safetensors", renamed(problem.initial))
    options = [option.replace("model.hidden", "model.width") for option in problem.options]
    problem.check(levin.json("fit", *options, "--model=mine"), renamed(problem.train()[0]))


def use_optimizer(levin, problem):
    def rmsprop(weight, gradient, squares):
        squares = 0.9 * squares + 0.1 * gradient**2
        return weight - by_numpy.RATE * gradient / (np.sqrt(squares) + 1e-3), squares

    report = levin.json("fit", *problem.options, "--optimizer=mine", "--optimizer.alpha=0.9", "--optimizer.eps=1e-3")
    problem.check(report, problem.train(rmsprop)[0])


def use_data(levin, _):
    report = levin.json("fit", "--data=mine", "--model.hidden=32", "--optimizer.lr=0.03", "--max-epochs=2")
    # The circle covers half of the square, so guessing gets 0.5.
    assert report["samples"]["train"] == 4096 and report["metrics"]["test_acc"] > 0.9


def use_logger(levin, problem):
    report = levin.json("fit", *problem.options, "--logger=mine")
    logged = re.findall(r"train_loss=(\S+)", (levin.folder / report["run_dir"] / "mine.log").read_text())
    assert [float(loss) for loss in logged] == pytest.approx(problem.train()[1], rel=1e-4)


def use_callback(levin, problem):
    losses = problem.train()[1]
    step = 1 + int(np.argmin(losses[:-1]))
    report = levin.json("fit", *problem.options, "--callbacks=mine", f"--mine.target={losses[step - 1] + 1e-4}")
    assert report["global_step"] == step
    assert report["metrics"]["perplexity"] == pytest.approx(math.exp(losses[step - 1]), rel=1e-4)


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
}

# The template has the operations of an MLP alone, and makes its samples without a file.
SKIPS = {"accelerator": 2, "data": 1}


@pytest.mark.parametrize("kind", USES)
def test_a_new_plugin_installs_passes_its_checks_and_works(levin, kind):
    install(levin, kind)
    [entry] = [entry for entry in levin.json("plugins") if entry["name"] == "mine"]
    assert (entry["kind"], entry["path"]) == (kind, str(levin.folder / f"xdg/levin/plugins/{kind}_mine.so"))
    assert "mine" not in levin.json("plan", "--strategy=ddp").values()
    launcher = {"MINE_RANK": 1, "MINE_SIZE": 2} if kind == "environment" else {}
    verdicts = levin.run("-s", "-C", "mine", "check", program="make", env=launcher).stdout
    assert verdicts.endswith(f" passed, {SKIPS.get(kind, 0)} skipped, 0 failed\n"), verdicts
    USES[kind](levin, Problem(levin.folder))


def test_a_plugin_can_be_taken_away_again(levin):
    install(levin, "callback")
    levin.run("-C", "mine", "uninstall", "clean", program="make")
    assert sorted(path.name for path in (levin.folder / "mine").iterdir()) == ["Makefile", "mine.c"]
    assert "there is no callback plugin 'mine'" in levin.refusal("fit", *RUN, "--callbacks=mine")


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        (["strategy"], "takes a kind and a name"),
        (["stratgy", "mine"], "Did you mean 'strategy'?"),
        (["model", "../mine"], "cannot name a plugin"),
        (["model", "m" * 32], "cannot name a plugin"),
        (["model", "taken"], "already exists"),
    ],
)
def test_a_wrong_request_writes_nothing(levin, words, reason):
    (levin.folder / "taken").mkdir()
    assert reason in levin.refusal("new-plugin", *words)
    assert [path.name for path in levin.folder.rglob("*")] == ["taken"]
