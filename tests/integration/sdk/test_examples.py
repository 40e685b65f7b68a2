"""The installed examples, built elsewhere with their own Makefile, against NumPy."""

import json
import shlex
import shutil

import numpy as np
import pytest
from support import by_numpy, tensors
from support.abi import RELEASES
from support.by_numpy import RATE, Problem
from support.installed import CFLAGS, call
from support.ranks import free_port
from support.runs import MEDDLER, SMALL, state

PLUGINS = ["by_hand", "jsonl", "lion", "local_sgd", "pbs", "resnet"]


def build(prefix, source, folder, *settings):
    shutil.copytree(source, folder, dirs_exist_ok=True)
    call("make", "-j2", f"CFLAGS={shlex.join(CFLAGS)}", *settings, env=prefix.env, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def today(prefix, tmp_path_factory):
    return build(prefix, prefix.examples, tmp_path_factory.mktemp("examples"))


@pytest.fixture(scope="module")
def released(prefix, tmp_path_factory):
    def built(folder):
        headers = [f"{flags}=-I{folder / 'include'}" for flags in ("PLUGIN_CFLAGS", "LEVIN_CFLAGS")]
        return build(prefix, folder / "examples", tmp_path_factory.mktemp("examples"), *headers)

    return {version: built(folder) for version, folder in RELEASES.items()}


@pytest.fixture(params=["today", *RELEASES])
def examples(request, levin, today, released):
    """Their folder, on the search path: today's examples, and each release's built with its headers."""
    folder = released.get(request.param, today)
    levin.env["LEVIN_PLUGIN_PATH"] = str(folder)
    return folder


@pytest.fixture
def problem(levin):
    return Problem(levin.folder)


@pytest.mark.parametrize("name", PLUGINS)
def test_an_example_passes_its_checks(levin, today, name):
    options = {"resnet": ["--model.channels=3", "--data.shape=2,8,8"], "by_hand": ["--data.shape=9"]}.get(name, [])
    results = levin.json("check-plugin", today / f"{name}.so", *options)
    assert sum(result["status"] == "ok" for result in results) >= 5


@pytest.mark.parametrize("strategy", ["ddp", "ddp_fully_sharded"])
def test_a_model_with_its_own_backward_pass_trains_on_three_ranks(levin, examples, problem, strategy):
    layout = [f"--strategy={strategy}", "--devices=3", "--accumulate-grad-batches=2"]
    problem.check(levin.json("fit", *problem.options, "--model=by_hand", *layout))


def test_a_model_with_its_own_code_is_never_given_an_ignored_label(levin, examples):
    np.savez(levin.folder / "data.npz", x=np.ones((4, 3), "f4"), y=np.array([0, 1, -100, 1]))
    assert "cannot skip the data's labels of -100" in levin.refusal("fit", "--model=by_hand", "--data=data.npz")


def test_lion_follows_its_formula_when_sharded(levin, examples, problem):
    def lion(weight, gradient, momentum):
        step = np.sign(0.9 * momentum + 0.1 * gradient) + 0.2 * weight
        return weight - RATE * step, 0.99 * momentum + 0.01 * gradient

    options = ["--optimizer=lion", "--optimizer.weight-decay=0.2", "--strategy=ddp_sharded"]
    problem.check(levin.json("fit", *problem.options, *options), problem.train(lion)[0])


def test_local_sgd_averages_replicas_that_train_apart(levin, examples, problem):
    replicas = [dict(problem.initial), dict(problem.initial)]
    for step, (x, y) in enumerate(problem.batches(), 1):
        for weights, *share in zip(replicas, np.split(x, 2), np.split(y, 2)):
            for name, gradient in by_numpy.gradients(weights, *share).items():
                weights[name] = weights[name] - RATE * gradient
        # An epoch's checkpoint, after three steps, also brings them together.
        if step % 3 != 1:
            mean = {name: (replicas[0][name] + replicas[1][name]) / 2 for name in problem.initial}
            replicas = [dict(mean), dict(mean)]
    problem.check(levin.json("fit", *problem.options, "--strategy=local_sgd", "--strategy.period=2"), replicas[0])
    assert not np.allclose(replicas[0]["layers.0.weight"], problem.train()[0]["layers.0.weight"], rtol=0, atol=1e-4)


CHANGES_OF_WEIGHTS = {
    "adamw": [],
    "lion": ["--optimizer=lion"],
    "ema": ["--callbacks=ema", "--ema.decay=0.5"],
    "callback": [MEDDLER, "--callbacks=tensor_user", "--tensor-user.prune=3", "--tensor-user.halve=layers.1.weight",
                 "--tensor-user.count=153"],
}  # fmt: skip


@pytest.mark.parametrize("change", CHANGES_OF_WEIGHTS)
def test_bf16_copies_of_weights_are_what_a_strategy_without_them_rounds_at_each_use(levin, released, change):
    levin.env["LEVIN_PLUGIN_PATH"] = str(released["1.0"])
    options = ["fit", *SMALL, "--max-epochs=2", "--precision=bf16-mixed", *CHANGES_OF_WEIGHTS[change]]
    expected = levin.json(*options, "--strategy=local_sgd", "--devices=1")
    for strategy in ("single_device", "ddp_fully_sharded"):
        report = levin.json(*options, f"--strategy={strategy}", "--devices=1")
        tensors.assert_same(state(levin, report), state(levin, expected))
        assert report["metrics"]["val_loss"] == expected["metrics"]["val_loss"]


def test_jsonl_has_each_step_once_after_a_resume_from_an_earlier_checkpoint(levin, examples, problem):
    first = levin.json("fit", *problem.options, "--logger=jsonl")
    checkpoints = (levin.folder / first["checkpoint"]).parent
    (checkpoints / "previous.safetensors").replace(checkpoints / "last.safetensors")
    options = [option for option in problem.options if not option.startswith("--init-weights")]
    assert levin.json("fit", *options, "--logger=jsonl", "--ckpt-path=last")["run_dir"] == first["run_dir"]
    records = map(json.loads, (checkpoints.parent / "metrics.jsonl").read_text().splitlines())
    steps, losses = zip(*((record["step"], record["train_loss"]) for record in records if "train_loss" in record))
    assert steps == tuple(range(1, by_numpy.STEPS + 1))
    assert losses == pytest.approx(problem.train()[1], rel=1e-5)


@pytest.mark.usefixtures("needs_gloo")
def test_pbs_places_tasks_by_the_node_file_and_trains(levin, examples, problem):
    (levin.folder / "nodes").write_text("ash\nbirch\nash\nbirch\n")
    job = {"PBS_JOBID": "4711.head", "PBS_NODEFILE": "nodes"}
    plan = levin.json("plan", env=job | {"PBS_VNODENUM": 3})
    keys = ("environment", "world_size", "global_rank", "local_rank", "node_rank", "main_address")
    assert [plan[key] for key in keys] == ["pbs", 4, 3, 1, 1, "ash"]

    (levin.folder / "nodes").write_text("127.0.0.1\n127.0.0.1\n")
    job["MASTER_PORT"] = free_port()
    other = levin.start("fit", *problem.options, env=job | {"PBS_VNODENUM": 1})
    report = levin.json("fit", *problem.options, env=job | {"PBS_VNODENUM": 0})
    levin.finish(other)
    assert report["world_size"] == 2
    problem.check(report)


def resnet(weights, x):
    def convolve(name, image, stride=1):
        padded = np.pad(image, [(0, 0), (0, 0), (1, 1), (1, 1)])
        windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))[:, :, ::stride, ::stride]
        return (
            np.einsum("nchwij,ocij->nohw", windows, weights[f"{name}.weight"]) + weights[f"{name}.bias"][:, None, None]
        )

    x = np.maximum(convolve("stem", x, 2), 0)
    for block in ("blocks.0", "blocks.1"):
        x = np.maximum(x + convolve(f"{block}.conv2", np.maximum(convolve(f"{block}.conv1", x), 0)), 0)
    pooled = x.reshape(len(x), -1, 2, 2, 2, 2).mean((3, 5))
    return pooled.reshape(len(x), -1) @ weights["head.weight"].T + weights["head.bias"]


def test_resnet_learns_the_function_that_it_describes(levin, examples):
    x, y = np.random.default_rng(1).normal(size=(16, 2, 8, 8)).astype("f4"), np.arange(16) % 4
    data = tensors.save(levin.folder / "images.safetensors", {"x_train": x, "y_train": y, "x_test": x, "y_test": y})
    options = ["--model=resnet", "--model.channels=4", "--optimizer.lr=0.01", "--max-steps=15", "--threads=1"]
    report = levin.json("fit", f"--data={data}", *options, "--enable-checkpointing=true")
    loss = by_numpy.cross_entropy(resnet(tensors.weights(levin.folder / report["checkpoint"]), x), y)
    assert report["metrics"]["test_loss"] == pytest.approx(loss, rel=1e-4) and loss < 0.8 * np.log(4)


def test_the_program_trains_on_two_ranks_and_reads_the_results(levin, examples, problem):
    run = levin.run(*problem.options, "--strategy=ddp", "--accelerator=cpu", program=examples / "train")
    weights = problem.train()[0]
    accuracy = (by_numpy.forward(weights, problem.x)[1].argmax(1) == problem.y).mean()
    summary, score, weight = run.stdout.splitlines()
    assert summary == f"ddp on cpu, 2 ranks, {by_numpy.STEPS} steps seen here" and not run.stderr
    assert score == f"test accuracy {accuracy:.4f}"
    assert float(weight.split()[-1]) == pytest.approx(weights[weight.split()[0]].flat[0], abs=1e-5)
