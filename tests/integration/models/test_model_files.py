"""--model=FILE, --loss, and a model's own metrics."""

import json

import numpy as np
import pytest
from support import tensors
from support.field_models import COMMON, Normed, cut, save
from support.ranks import free_port
from support.runs import ranks, state

WEIGHTS = np.array([0.5, -1, 2], np.float32)
X = np.random.default_rng(0).normal(size=(20, 3)).astype(np.float32)
Y = np.linspace(0.05, 0.95, 20, dtype=np.float32)
MISS = X @ WEIGHTS - Y


@pytest.fixture
def options(levin):
    WEIGHTS.tofile(levin.folder / "model.linear")
    return ["--model=model.linear", save(levin.folder / "data.npz", {"x": X, "y": Y}), *COMMON]


@pytest.mark.parametrize(
    ("loss", "expected"),
    [("auto", MISS**2), ("mse", MISS**2), ("l1", abs(MISS)), ("bce", np.logaddexp(0, X @ WEIGHTS) - Y * (X @ WEIGHTS))],
    ids=["auto", "mse", "l1", "bce"],
)
def test_a_file_is_evaluated_as_it_comes_with_the_chosen_loss(levin, options, loss, expected):
    metrics = levin.json("test", *options, f"--loss={loss}", "--batch-size=3", *ranks(2))["metrics"]
    assert metrics["test_loss"] == pytest.approx(expected.mean(), rel=1e-5)
    assert metrics["test_error"] == pytest.approx(abs(MISS).mean(), rel=1e-5)


def test_a_model_with_a_loss_of_its_own_refuses_another(levin):
    assert "--loss" in levin.refusal("plan", "--model=llama", "--loss=l1")


def test_a_checkpoint_finds_its_file_and_options_from_another_folder(levin, options):
    training = [*options, "--loss=l1", "--model.metric=miss", "--batch-size=8"]
    whole = levin.json("fit", *training, "--max-steps=5")
    checkpoint = f"--ckpt-path={levin.folder / levin.json('fit', *training, '--max-steps=2')['checkpoint']}"
    expected = state(levin, whole)
    levin.folder /= "elsewhere"
    levin.folder.mkdir()
    resumed = levin.json("fit", *COMMON, checkpoint, "--max-steps=5")
    tensors.assert_same(state(levin, resumed), expected)
    assert resumed["metrics"]["train_miss"] == whole["metrics"]["train_miss"]
    levin.run("export", *COMMON, "--ckpt-path=last", "--output=out.safetensors")
    weight = tensors.load(levin.folder / "out.safetensors")["linear.weight"]
    levin.run("predict", *COMMON, "--ckpt-path=last", "--output=out.npy")
    np.testing.assert_allclose(np.load(levin.folder / "out.npy"), X @ weight[0], atol=1e-5)


def test_a_resume_notices_a_file_that_has_moved_changed_or_no_longer_fits(levin, options):
    levin.run("fit", *options)
    resume = ["fit", *COMMON, "--ckpt-path=last", "--max-epochs=-1"]
    moved = (levin.folder / "model.linear").rename(levin.folder / "moved.linear")
    assert "say where it is now" in levin.refusal(*resume)
    assert "warning" not in levin.run(*resume, "--max-steps=2", "--model=moved.linear").stderr
    (WEIGHTS + 1).tofile(moved)
    assert "is not the file that" in levin.run(*resume, "--max-steps=3").stderr
    np.ones(4, np.float32).tofile(moved)
    assert "linear.weight has the shape [1,3], and this model's has [1,4]" in levin.refusal(*resume)
    assert "not of --model=mlp" in levin.refusal(*resume, "--model=mlp")


@pytest.mark.usefixtures("needs_gloo")
def test_ranks_with_different_model_files_are_refused(levin, options):
    job = {"WORLD_SIZE": 2, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    tasks, top = [], levin.folder
    for rank in range(2):
        levin.folder = top / str(rank)
        levin.folder.mkdir()
        (WEIGHTS + rank).tofile(levin.folder / "model.linear")
        tasks.append(levin.start("fit", *options, env=job | {"RANK": rank, "NODE_RANK": rank}))
    for task in tasks:
        assert "the checksum of the --model file" in levin.finish(task, status=2).stderr


def test_what_is_no_model_is_refused_with_the_cause(levin, options):
    assert "cannot read --model=absent.linear: No such file" in levin.refusal("fit", *options, "--model=absent.linear")
    assert "torch.export.save" in levin.refusal("fit", *options, "--model=data.npz")
    assert "mlp" in levin.refusal("fit", *options, "--model=mpl")
    assert "--model.hidden" in levin.refusal("fit", *options, "--model.hidden=3")
    assert "--model.metric" in levin.run("fit", *options, "--help").stdout
    assert "no weights" in levin.refusal("export", *options, "--output=out.safetensors")
    assert "no weights" in levin.refusal("validate", *options, "--model=normed")


@pytest.mark.parametrize("name", ["loss", "loss_epoch", "acc_epoch", pytest.param("m" * 100, id="long")])
def test_a_metric_that_cannot_be_logged_is_refused(levin, options, name):
    assert name in levin.refusal("fit", *options, f"--model.metric={name}")


def test_the_longest_metric_name_lasts_through_an_epoch(levin, options):
    name = "m" * 99
    assert f"train_{name}_epoch" in levin.json("fit", *options, f"--model.metric={name}", "--max-epochs=1")["metrics"]


def test_a_metric_that_is_no_mean_is_averaged_over_micro_batches_with_a_warning(levin, options):
    run = levin.run("test", *options, "--model.worst", "--batch-size=10", "--json")
    assert "the metric error is no mean over samples" in run.stderr
    expected = abs(MISS).reshape(2, 10).max(1).mean()
    assert json.loads(run.stdout)["metrics"]["test_error"] == pytest.approx(expected, rel=1e-5)
    assert "no mean" not in levin.run("test", *options).stderr + levin.run("fit", *Normed(levin).options).stderr


def test_the_last_steps_metrics_outlive_a_resume(levin, options):
    report = levin.json("fit", *options, "--batch-size=8", "--max-steps=2")
    assert levin.json("fit", *options, "--ckpt-path=last", "--max-steps=2")["metrics"] == report["metrics"]
    assert float(levin.rows(report)[-1]["train_error"]) == pytest.approx(report["metrics"]["train_error"])


def test_a_callback_can_monitor_a_models_metric(levin):
    model = Normed(levin)
    report = model.fit("--batch-size=8", "--max-epochs=4", "--model-checkpoint.monitor=val_activity", *ranks(2))
    logged = [float(row["val_activity"]) for row in levin.rows(report) if row["val_activity"]]
    folder = (levin.folder / report["checkpoint"]).parent
    (best,) = (path for path in folder.glob("*.safetensors") if path.stem not in ("last", "previous"))
    found = model.mean(model.weights({"checkpoint": best}), cut(model.validation, 17), training=False)
    assert len(logged) == 4
    assert found["activity"] == pytest.approx(min(logged), rel=1e-5)


def test_plan_prints_the_graph_after_any_pass(levin):
    plan = ["plan", *Normed(levin).options]
    assert "graph" not in levin.json(*plan)
    last = levin.json(*plan, "--dump-graph")["graph"]
    assert "hidden.weight" in last
    assert last in levin.run(*plan, "--dump-graph").stdout
    assert "differentiate" in levin.refusal(*plan, "--dump-graph=nonsense")
    assert levin.json(*plan, "--dump-graph=differentiate")["graph"] != last


def test_a_hubs_name_without_its_prefix_gets_a_hint(levin):
    assert "give --model=hf:timm/resnet18.a1_in1k." in levin.refusal("fit", "--model=timm/resnet18.a1_in1k")
    assert not any("hf:" in levin.refusal("fit", f"--model={path}") for path in ("./absent", "/absent", "a/b/c"))
