"""Learning-rate schedules, against values worked out by hand and against PyTorch's."""

import pytest
from support import small, tensors
from support.runs import ranks, state

HALF_ROOT = 0.5**0.5
TRIANGLE = "--lr-scheduler=one_cycle +anneal-strategy=linear +pct-start=0.5 +div-factor=2 +final-div-factor=5"


def words(options):
    return options.replace("+", "--lr-scheduler.").split()


def rates(levin, steps, options):
    return small.rates(levin, steps, "--optimizer.lr=0.1", *words(options))


@pytest.mark.parametrize(
    ("options", "factors"),
    [
        ("", [1, 1, 1]),
        ("+warmup-steps=4", [0.25, 0.5, 0.75, 1, 1]),
        ("--lr-scheduler=linear", [1, 0.75, 0.5, 0.25]),
        ("--lr-scheduler=linear +warmup-steps=2 +total-steps=4", [0.5, 1, 1, 0.5, 0, 0]),
        ("--lr-scheduler=linear +decay-start=2 +min-lr=0.05", [1, 1, 1, 0.75]),
        ("--lr-scheduler=linear +warmup-steps=4 +total-steps=2", [0.25, 0.5, 0.75, 1, 1, 0]),
        ("--lr-scheduler=cosine", [1, (1 + HALF_ROOT) / 2, 0.5, (1 - HALF_ROOT) / 2]),
        ("--lr-scheduler=step +step-size=2 +gamma=0.5", [1, 1, 0.5, 0.5, 0.25]),
        ("--lr-scheduler=step", [1, 1, 0.1, 0.1, 0.01, 0.01]),
        ("+warmup-steps=4 +warmup-delay=1 +warmup-start-lr=0.02", [0.2, 0.4, 0.6, 0.8, 1]),
        ("+warmup-steps=2 +warmup-delay=3", [0, 0, 0, 0.5, 1]),
        ("--lr-scheduler=step +milestones=1,3,3 +gamma=0.5", [1, 0.5, 0.5, 0.125, 0.125]),
        ("--lr-scheduler=linear +start-factor=0.5 +end-factor=1 +total-steps=2", [0.5, 0.75, 1, 1]),
        ("--lr-scheduler=cosine +total-steps=2 +repeat=mirror", [1, 0.5, 0, 0.5, 1, 0.5]),
        ("--lr-scheduler=cosine +total-steps=2 +repeat=restart", [1, 0.5, 1, 0.5, 1]),
        ("--lr-scheduler=linear +interval=epoch --global-batch-size=16", [1, 1, 2 / 3, 2 / 3, 1 / 3]),
        ("+interval=epoch +warmup-steps=2 --global-batch-size=16", [0.5, 0.5, 1, 1]),
        (f"{TRIANGLE} +total-steps=6", [0.5, 0.75, 1, 0.7, 0.4, 0.1, 0.1]),
        (f"{TRIANGLE} +total-steps=2", [1, 0.1]),
    ],
)
def test_rates_follow_the_schedule(levin, options, factors):
    assert rates(levin, len(factors), options) == pytest.approx([0.1 * factor for factor in factors])


def test_a_resumed_run_keeps_the_length_that_it_started_with(levin):
    rates(levin, 4, "--lr-scheduler=linear +min-lr=0.02")
    assert small.rates(levin, 6, "--ckpt-path=last") == pytest.approx([0.1, 0.08, 0.06, 0.04, 0.02, 0.02])


def test_a_decay_needs_a_length(levin):
    assert "--lr-scheduler.total-steps" in levin.refusal("fit", "--lr-scheduler=cosine", "--max-time=1")


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ("--lr-scheduler=cosin", "cosine"),
        ("--lr-scheduler=cosine +milestones=3", "unknown option --lr-scheduler.milestones"),
        ("--lr-scheduler=step +milestones=3 +step-size=2", "Give one of them"),
        ("--lr-scheduler=one_cycle +min-lr=0.1", "final-div-factor"),
        ("--lr-scheduler=plateau +monitor=val_los", "no such metric"),
    ],
)
def test_wrong_options_are_refused(levin, options, reason):
    assert reason in levin.refusal("fit", *small.RUN, *words(options))


def test_a_warning_gives_the_step_at_which_an_epochs_rate_is_0(levin):
    options = words("--lr-scheduler=linear +interval=epoch +total-steps=1 --max-epochs=2")
    assert "rate is 0 after step 4," in levin.run("fit", *small.RUN, *options).stderr


# With this threshold no check improves on the first.
STUCK = "--lr-scheduler=plateau +threshold=9 +threshold-mode=abs +factor=0.5 --val-check-interval=1"


@pytest.mark.parametrize(
    ("options", "factors"),
    [
        ("+patience=1", [1, 1, 1, 0.5, 0.5, 0.25]),
        ("+patience=0 +cooldown=1 +min-lr=0.03", [1, 1, 0.5, 0.5, 0.3, 0.3, 0.3]),
        ("+patience=0 +eps=0.03", [1, 1, 0.5, 0.5]),
        ("+patience=0 +interval=epoch --global-batch-size=16", [1, 1, 1, 1, 0.5, 0.5, 0.25]),
    ],
)
def test_plateau_lowers_the_rate_when_its_patience_is_over(levin, options, factors):
    assert rates(levin, len(factors), f"{STUCK} {options}") == pytest.approx([0.1 * factor for factor in factors])


@pytest.mark.parametrize(
    "options",
    [
        "--lr-scheduler=plateau +patience=1 +cooldown=1 +threshold=0.1 +factor=0.5 --val-check-interval=1",
        f"{STUCK} +patience=0 +interval=epoch",
        "--lr-scheduler=one_cycle +total-steps=16 --optimizer=sgd --param-groups.lr-factor=layers.0=0.5",
    ],
)
def test_a_resume_is_exact(levin, options):
    run = [*small.RUN, *ranks(2, "fsdp"), "--callbacks=lr_monitor", "--max-epochs=4", "--val-check-interval=1"]
    whole = levin.json("fit", *run, *words(options))
    levin.run("fit", *run, *words(options), "--max-steps=6")
    resumed = levin.json("fit", *run, "--ckpt-path=last")
    assert len(set(small.column(levin, whole, "lr").values())) > 2
    assert small.column(levin, resumed, "lr") == small.column(levin, whole, "lr")
    tensors.assert_same(state(levin, resumed), state(levin, whole))


def test_a_resume_with_another_schedule_leaves_options_that_load(levin):
    levin.run("fit", *small.RUN, "--lr-scheduler=plateau")
    report = levin.json("fit", "--ckpt-path=last", "--lr-scheduler=cosine", "--max-epochs=2")
    levin.run("fit", f"--config={report['run_dir']}/hparams.yaml")


@pytest.mark.peers
@pytest.mark.parametrize("warmup", [0, 7])
@pytest.mark.parametrize("shape", ["constant", "cosine", "linear", "step"])
def test_rates_are_pytorchs(levin, shape, warmup):
    import torch
    from torch.optim import lr_scheduler

    steps = 40
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=0.1)
    options, build = {
        "constant": ("", lambda: lr_scheduler.ConstantLR(optimizer, 1)),
        "cosine": ("+min-lr=0.003", lambda: lr_scheduler.CosineAnnealingLR(optimizer, steps - warmup, 0.003)),
        "linear": ("", lambda: lr_scheduler.LinearLR(optimizer, 1, 0, steps - warmup)),
        "step": ("+step-size=9 +gamma=0.3", lambda: lr_scheduler.StepLR(optimizer, 9, 0.3)),
    }[shape]
    scheduler = build()
    if warmup:
        rise = lr_scheduler.LinearLR(optimizer, 1 / warmup, 1, warmup - 1)
        scheduler = lr_scheduler.SequentialLR(optimizer, [rise, scheduler], [warmup])
    expected = []
    for _ in range(steps):
        expected += scheduler.get_last_lr()
        optimizer.step()
        scheduler.step()
    actual = rates(levin, steps, f"--lr-scheduler={shape} +warmup-steps={warmup} {options}")
    assert actual == pytest.approx(expected, rel=1e-7)
