"""Learning-rate schedules, against values worked out by hand and against PyTorch's."""

import pytest
from support import small

HALF_ROOT = 0.5**0.5


def rates(levin, steps, options):
    return small.rates(levin, steps, "--optimizer.lr=0.1", *options.replace("+", "--lr-scheduler.").split())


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
    ],
)
def test_rates_follow_the_schedule(levin, options, factors):
    assert rates(levin, len(factors), options) == pytest.approx([0.1 * factor for factor in factors])


def test_a_resumed_run_keeps_the_length_that_it_started_with(levin):
    rates(levin, 4, "--lr-scheduler=linear +min-lr=0.02")
    assert small.rates(levin, 6, "--ckpt-path=last") == pytest.approx([0.1, 0.08, 0.06, 0.04, 0.02, 0.02])


def test_a_decay_needs_a_length(levin):
    assert "--lr-scheduler.total-steps" in levin.refusal("fit", "--lr-scheduler=cosine", "--max-time=1")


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
