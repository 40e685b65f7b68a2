"""Models with uneven padding, batch norm or a contrastive loss give one result, whatever the layout."""

import signal

import numpy as np
import pytest
from support import tensors
from support.field_models import COMMON, Contrastive, Normed, Tagger, cut
from support.runs import meddle, ranks, state

MODELS = [Tagger, Normed, Contrastive]
COUPLED = [Normed, Contrastive]
SGD = ["--optimizer=sgd", "--optimizer.lr=0.1"]
TRAINING = [*SGD, "--optimizer.momentum=0.9", "--model.dropout=0.2", "--max-epochs=2", "--log-every-n-steps=1"]
SIZES = ["--global-batch-size=12", "--batch-size=4"]
RECOMPUTE = "--activation-checkpointing"


def assert_same_result(levin, report, expected):
    tensors.assert_same(state(levin, report), state(levin, expected), 1e-5)
    assert report["metrics"] == pytest.approx(expected["metrics"], rel=1e-4, abs=1e-6)
    assert levin.losses(report) == pytest.approx(levin.losses(expected), rel=1e-4)


@pytest.mark.parametrize("kind", MODELS)
def test_a_step_and_a_validation_are_those_of_numpy(levin, kind):
    """The step's micro-batches have 5, 5 and 2 samples. The tagger's result is that of one whole batch."""
    model = kind(levin)
    options = [*SGD, "--shuffle=false", "--global-batch-size=12", "--batch-size=5"]
    before = model.weights(model.fit(*options, "--max-steps=0"))
    report = model.fit(*options, "--max-steps=1", *ranks(2))
    after = model.weights(report)

    batches = cut(cut(model.train, 12)[0], 12 if kind is Tagger else 5)
    for name in kind.parameters:
        expected = before[name] - 0.1 * model.gradient(before, name, batches)
        np.testing.assert_allclose(after[name], expected, rtol=0, atol=2e-6, err_msg=name)
    trained = model.mean(before, batches, training=True)
    validated = model.mean(after, [part for step in cut(model.validation, 12) for part in cut(step, 5)], False)
    for name in trained.keys() - {"weight"}:
        if name in after:
            np.testing.assert_allclose(after[name], trained[name], rtol=1e-5, atol=1e-6, err_msg=name)
        else:
            assert report["metrics"][f"train_{name}"] == pytest.approx(trained[name], rel=1e-5, abs=1e-6)
            assert report["metrics"][f"val_{name}"] == pytest.approx(validated[name], rel=1e-5, abs=1e-6)


@pytest.mark.parametrize("kind", MODELS)
def test_ranks_sharding_accumulation_and_recomputation_change_nothing(levin, kind):
    model = kind(levin)
    alone = model.fit(*TRAINING, "--batch-size=4", "--accumulate-grad-batches=3")
    assert alone["global_step"] == 6
    layouts = [[*SIZES, RECOMPUTE]]
    for strategy in ("ddp", "ddp_fully_sharded"):
        for recompute in ([], [RECOMPUTE]):
            layouts += [[*SIZES, *ranks(2, strategy), *recompute], ["--batch-size=4", *ranks(3, strategy), *recompute]]
    if kind is Tagger:
        layouts += [["--batch-size=12"], ["--batch-size=6", *ranks(2, "ddp_fully_sharded")], [*SIZES, "--batch-size=1"]]
    for layout in layouts:
        assert_same_result(levin, model.fit(*TRAINING, *layout), alone)


@pytest.mark.parametrize("strategy", ["dp", "ddp_spawn", "ddp_sharded", "deepspeed_stage_1", "horovod"])
def test_every_strategy_gives_the_same_buffers_and_metrics(levin, strategy):
    model = Normed(levin)
    report = model.fit(*TRAINING, *SIZES, *ranks(2, strategy), "--num-workers=2")
    assert_same_result(levin, report, model.fit(*TRAINING, *SIZES))
    assert state(levin, report)["norm.num_batches_tracked"] == 6


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize(
    "layout", [ranks(1), [*ranks(2), RECOMPUTE], ranks(3, "ddp_fully_sharded")], ids=["1", "2", "3"]
)
def test_a_resume_in_the_middle_of_an_epoch_gives_the_same_bits(levin, kind, layout):
    model = kind(levin)
    whole = model.fit(*TRAINING, *SIZES, *layout, "--default-root-dir=unbroken")
    folders = f"{COMMON[0]},{meddle()[0].partition('=')[2]}"
    stop = meddle(step=4, rank=0, signal=signal.SIGTERM)[1:]
    stopped = levin.json("fit", *model.options[:2], folders, *COMMON[1:], *TRAINING, *SIZES, *layout, *stop, status=143)
    assert stopped["global_step"] == 4
    resumed = levin.json("fit", *COMMON, "--ckpt-path=last", "--max-epochs=2", "--log-every-n-steps=1", *layout)
    tensors.assert_same(state(levin, resumed), state(levin, whole))
    assert levin.rows(resumed) == levin.rows(whole)
    assert resumed["metrics"] == whole["metrics"]


@pytest.mark.parametrize("kind", COUPLED)
def test_a_resume_on_other_ranks_keeps_both_batch_sizes(levin, kind):
    model = kind(levin)
    whole = model.fit(*TRAINING, "--batch-size=4", *ranks(3), "--default-root-dir=unbroken")
    first = model.fit(*TRAINING, "--batch-size=4", *ranks(3), "--max-steps=2")
    resume = [*TRAINING, f"--ckpt-path={first['checkpoint']}"]
    for layout in ([], ["--batch-size=6", *ranks(2)], ["--batch-size=12"]):
        tensors.assert_same(state(levin, model.fit(*resume, *layout)), state(levin, whole), 1e-5)
    kept = levin.run("plan", *model.options, *resume, "--batch-size=6")
    assert "keeping the checkpoint's --batch-size=4, not 6" in kept.stderr
    changed = levin.run("plan", *model.options, *resume, "--batch-size=6", "--global-batch-size=12")
    assert "no exact resume" in changed.stderr
    assert "micro_batch       6" in changed.stdout


def test_a_coupled_evaluation_is_cut_alike_on_any_ranks(levin):
    model = Contrastive(levin)
    report = model.fit(*SGD, *SIZES)
    validate = ["validate", *COMMON, f"--ckpt-path={report['checkpoint']}"]
    for size, layout in [(4, []), (4, ranks(2)), (7, ["--batch-size=7"]), (7, ["--batch-size=7", *ranks(3)])]:
        expected = model.mean(model.weights(report), cut(model.validation, size), training=False)
        assert levin.json(*validate, *layout)["metrics"]["val_loss"] == pytest.approx(expected["loss"], rel=1e-5)


@pytest.mark.parametrize(
    ("kind", "samples", "reason", "micro_batch"),
    [
        (Tagger, "independent", "no operation", 50),
        (Normed, "coupled", "batch norm", 64),
        (Contrastive, "coupled", "the similarities", 64),
    ],
)
def test_plan_says_whether_samples_are_coupled_and_why(levin, kind, samples, reason, micro_batch):
    options = ["plan", *kind(levin).options, "--global-batch-size=100", *ranks(2)]
    batching = levin.json(*options)["batching"]
    assert reason in batching.pop("reason")
    assert batching == {"global_batch": 100, "micro_batch": micro_batch, "samples": samples}
    assert f"{samples}: " in levin.run(*options).stdout


def test_idle_ranks_and_a_lone_sample_get_warnings(levin):
    options = ["fit", *Contrastive(levin).options, "--global-batch-size=10"]
    warnings = levin.run(*options, *ranks(2)).stderr
    assert "1 micro-batch for 2 ranks" in warnings
    assert "--drop-last" in warnings
    assert "warning" not in levin.run(*options, *ranks(2), "--batch-size=5", "--drop-last").stderr


def test_drop_last_leaves_out_only_the_short_training_step(levin):
    model = Normed(levin)
    report = model.fit("--batch-size=10", "--drop-last", "--max-epochs=2")
    assert (report["global_step"], report["samples"]["train"], report["samples"]["val"]) == (6, 30, 17)
    assert model.fit("--ckpt-path=last", "--max-epochs=3")["global_step"] == 9
    assert "leaves nothing to train on" in levin.refusal("fit", *model.options, "--batch-size=32", "--drop-last")
