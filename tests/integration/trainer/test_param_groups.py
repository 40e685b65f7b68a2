"""Parameter groups against NumPy; and with schedules, averaging and the norm against a PyTorch loop."""

import pytest
from support import by_numpy, small, tensors
from support.by_numpy import RATE, STEPS, Problem
from support.command import SOURCE
from support.installed import build_plugin
from support.runs import ranks, state

GROUPS = ["--param-groups.lr-factor=*=3,layers.0=0.5", "--param-groups.weight-decay=*.bias=0.4,layers.0.weight=0"]
# By parameter: the factor, and the decay where the optimizer's own is 0.1.
SETTINGS = {
    "layers.0.weight": (0.5, 0),
    "layers.0.bias": (0.5, 0.4),
    "layers.1.weight": (3, 0.1),
    "layers.1.bias": (3, 0.4),
}


@pytest.mark.parametrize("layout", [[], ranks(2, "ddp_sharded"), ranks(3, "fsdp")], ids=str)
def test_each_group_has_its_own_decay_and_its_own_schedule(levin, layout):
    problem = Problem(levin.folder)
    weights = dict(problem.initial)
    for step, (x, y) in enumerate(problem.batches()):
        for name, gradient in by_numpy.gradients(weights, x, y).items():
            factor, decay = SETTINGS[name]
            rate = 0.01 + (factor * RATE - 0.01) * (1 - step / STEPS)
            weights[name] = weights[name] - rate * (gradient + decay * weights[name])
    options = [
        "--optimizer.weight-decay=0.1",
        "--no-decay=*.bias",
        "--lr-scheduler=linear",
        "--lr-scheduler.min-lr=0.01",
    ]
    problem.check(levin.json("fit", *problem.options, *GROUPS, *options, *layout), weights)


@pytest.mark.parametrize(
    ("groups", "reason"),
    [
        ("layers.0", "PATTERN=NUMBER"),
        ("layers.0=fast", "PATTERN=NUMBER"),
        ("layers.0=-1", "at least 0"),
        ("layers.0=1,head=2", "head=2 matches no parameter"),
    ],
)
def test_a_wrong_group_is_refused(levin, groups, reason):
    assert reason in levin.refusal("fit", *small.RUN, f"--param-groups.lr-factor={groups}")


def test_an_optimizer_of_release_1_0_takes_a_groups_rate_and_is_refused_the_rest(levin):
    frozen = SOURCE / "tests" / "compat" / "1.0"
    build_plugin(frozen / "examples" / "lion.c", levin.folder / "lion.so", "-lm", include=frozen / "include")
    problem = Problem(levin.folder)
    fit = ["fit", *problem.options, "--plugin-dir=.", "--optimizer=lion"]
    weights = state(levin, levin.json(*fit, "--param-groups.lr-factor=layers.0=0"))
    changed = [name for name, initial in problem.initial.items() if (weights[name] != initial).any()]
    assert changed == ["layers.1.weight", "layers.1.bias"]
    assert "does not take --param-groups.weight-decay" in levin.refusal(*fit, "--param-groups.weight-decay=*=1")
    assert "cycle-momentum=false" in levin.refusal(*fit, "--lr-scheduler=one_cycle")


EPOCHS = 12
ALL_STEPS = EPOCHS * STEPS // by_numpy.EPOCHS
PEAKS = [factor * RATE for factor, _ in SETTINGS.values()]
# Levin's options, and PyTorch's class with its arguments.
SCHEDULES = {
    "step +interval=epoch +step-size=5 +gamma=0.3": ("StepLR", {"step_size": 5, "gamma": 0.3}),
    "step +interval=epoch +milestones=2,7": ("MultiStepLR", {"milestones": [2, 7]}),
    "step +interval=epoch +step-size=1 +gamma=0.9": ("ExponentialLR", {"gamma": 0.9}),
    "cosine +interval=epoch +min-lr=0.01": ("CosineAnnealingLR", {"T_max": EPOCHS, "eta_min": 0.01}),
    "cosine +total-steps=10 +repeat=mirror": ("CosineAnnealingLR", {"T_max": 10}),
    "cosine +total-steps=10 +repeat=restart": ("CosineAnnealingWarmRestarts", {"T_0": 10}),
    "linear +interval=epoch +start-factor=0.25 +end-factor=1 +total-steps=5": ("LinearLR", {"start_factor": 0.25}),
    "one_cycle": ("OneCycleLR", {"max_lr": PEAKS, "total_steps": ALL_STEPS}),
    "one_cycle +three-phase +anneal-strategy=linear +pct-start=0.2 +cycle-momentum=false": (
        "OneCycleLR",
        {"max_lr": PEAKS, "total_steps": ALL_STEPS, "three_phase": True, "anneal_strategy": "linear"}
        | {"pct_start": 0.2, "cycle_momentum": False},
    ),
    "plateau +patience=1 +threshold=0.7 +factor=0.5 +cooldown=1 +min-lr=0.02": (
        "ReduceLROnPlateau",
        {"patience": 1, "threshold": 0.7, "factor": 0.5, "cooldown": 1, "min_lr": 0.02},
    ),
    "plateau +monitor=val_acc +patience=1 +threshold=0.1 +factor=0.5": (
        "ReduceLROnPlateau",
        {"mode": "max", "patience": 1, "threshold": 0.1, "factor": 0.5},
    ),
}


def train_in_pytorch(problem, optimizer_class, schedule):
    """What a checkpoint should hold of the weights and their average, and each step's gradient norm."""
    import torch
    from torch.optim import swa_utils

    layers = torch.nn.ModuleList([torch.nn.Linear(5, by_numpy.HIDDEN), torch.nn.Linear(by_numpy.HIDDEN, 3)])
    model = torch.nn.ModuleDict({"layers": layers})
    model.load_state_dict({name: torch.tensor(weight) for name, weight in problem.initial.items()})
    averaged = swa_utils.AveragedModel(model, multi_avg_fn=swa_utils.get_ema_multi_avg_fn(0.8))
    groups = [
        {"params": [model.get_parameter(name)], "lr": factor * RATE, "weight_decay": decay}
        for name, (factor, decay) in SETTINGS.items()
    ]
    optimizer = getattr(torch.optim, optimizer_class)(groups)
    name, arguments = SCHEDULES[schedule]
    scheduler = getattr(torch.optim.lr_scheduler, name)(optimizer, **arguments)
    x, y, norms = torch.tensor(problem.x), torch.tensor(problem.y), []

    def predict(module, inputs):
        return module.layers[1](module.layers[0](inputs).relu())

    for _ in range(EPOCHS):
        for inputs, labels in zip(x.split(by_numpy.BATCH), y.split(by_numpy.BATCH), strict=True):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(predict(model, inputs), labels).backward()
            norms.append(torch.nn.utils.clip_grad_norm_(model.parameters(), torch.inf).item())
            optimizer.step()
            averaged.update_parameters(model)
            if "epoch" not in schedule and "plateau" not in schedule:
                scheduler.step()
        logits = predict(averaged.module, x).detach()
        if "val_acc" in schedule:
            scheduler.step((logits.argmax(1) == y).double().mean())
        elif "plateau" in schedule:
            scheduler.step(torch.nn.functional.cross_entropy(logits, y))
        elif "epoch" in schedule:
            scheduler.step()
    assert "plateau" not in schedule or scheduler.get_last_lr()[-1] < PEAKS[-1]
    current = {f"optimizer.current.{name}": weight for name, weight in model.state_dict().items()}
    return {name: weight.numpy() for name, weight in (averaged.module.state_dict() | current).items()}, norms


@pytest.mark.peers
@pytest.mark.parametrize("optimizer", ["SGD", "AdamW"])
@pytest.mark.parametrize("schedule", SCHEDULES)
def test_weights_average_and_norms_are_pytorchs(levin, schedule, optimizer):
    problem = Problem(levin.folder)
    held_out = tensors.save(levin.folder / "val.safetensors", {"x": problem.x, "y": problem.y})
    options = f"--lr-scheduler={schedule} --max-epochs={EPOCHS}".replace("+", "--lr-scheduler.").split()
    options += [f"--optimizer={optimizer.lower()}", "--optimizer.weight-decay=0.1", f"--val-data={held_out}"]
    options += ["--callbacks=grad_norm", "--ema.decay=0.8", *(ranks(2, "fsdp") if optimizer == "AdamW" else [])]
    report = levin.json("fit", *problem.options, *GROUPS, *options)
    expected, norms = train_in_pytorch(problem, optimizer, schedule)
    tensors.assert_same({name: state(levin, report)[name] for name in expected}, expected, 1e-5)
    assert list(small.column(levin, report, "grad_norm").values()) == pytest.approx(norms, rel=1e-4)
