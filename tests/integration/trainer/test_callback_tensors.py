"""What callbacks can do to weights, gradients and the rate, repeated in NumPy under each degree of sharding."""

import numpy as np
import pytest
from support import by_numpy, small, tensors
from support.by_numpy import RATE, STEPS, Problem
from support.field_models import FOLDER, Normed
from support.llamas import Case
from support.runs import MEDDLER, ranks, state

LAYOUTS = [[], ranks(2), ranks(2, "dp"), ranks(2, "ddp_sharded"), ranks(3, "fsdp")]
each_layout = pytest.mark.parametrize("layout", LAYOUTS, ids=lambda layout: "".join(layout[:1]))
EPOCH = STEPS // by_numpy.EPOCHS
USER = [MEDDLER, "--callbacks=tensor_user"]
POWERS = [*USER, "--tensor-user.prune=3", "--tensor-user.rate=0.2", "--param-groups.lr-factor=layers.1=0.5"]
POWERS += ["--tensor-user.halve=layers.1.weight", "--tensor-user.count=21"]


def train_with_powers(problem):
    """The tensors of the last checkpoint, and the sums that were logged."""
    weights, sums = dict(problem.initial), {}
    gradient_sums = dict.fromkeys(weights, 0)
    for step, (x, y) in enumerate(problem.batches(), 1):
        for name, gradient in by_numpy.gradients(weights, x, y).items():
            weights[name] = weights[name] - (RATE if step % 2 else 0.2) * (0.5 if ".1." in name else 1) * gradient
            gradient_sums[name] += gradient
        weights["layers.0.weight"].reshape(-1)[::3] = 0
        if step % EPOCH == 0:
            sums[step] = weights["layers.1.weight"].sum()
            weights["layers.1.weight"] /= 2
    return weights | {f"optimizer.gradient_sum.{name}": total for name, total in gradient_sums.items()}, sums


@each_layout
def test_a_callback_reads_gradients_changes_weights_and_sets_the_rate(levin, layout):
    problem = Problem(levin.folder)
    report = levin.json("fit", *problem.options, *POWERS, *layout)
    expected, sums = train_with_powers(problem)
    tensors.assert_same(state(levin, report), expected, 1e-5)
    assert small.column(levin, report, "sum") == pytest.approx(sums, abs=1e-5)


def test_its_tensors_resume_on_another_layout(levin):
    problem = Problem(levin.folder)
    levin.run("fit", *problem.options, *POWERS, *ranks(3, "fsdp"), "--max-steps=2")
    report = levin.json("fit", *problem.options, *POWERS, *ranks(2, "ddp_sharded"), "--ckpt-path=last")
    tensors.assert_same(state(levin, report), train_with_powers(problem)[0], 1e-5)


def test_a_state_is_read_and_written_by_its_name_in_the_checkpoint(levin):
    options, name = [*Problem(levin.folder).options, *USER, "--max-epochs=1"], "optimizer.gradient_sum.layers.0.bias"
    plain = state(levin, levin.json("fit", *options, *ranks(3, "fsdp")))
    halved = levin.json("fit", *options, *ranks(3, "fsdp"), f"--tensor-user.halve={name}", "--tensor-user.count=7")
    tensors.assert_same(state(levin, halved), plain | {name: plain[name] / 2})


def test_so_is_a_buffer(levin):
    model, name = Normed(levin), "norm.running_var"
    plain = state(levin, model.fit())
    options = [f"{MEDDLER},{FOLDER}", f"--tensor-user.halve={name}", f"--tensor-user.count={plain[name].size}"]
    report = levin.json("fit", "--model=normed", model.data, "--threads=1", *options)
    assert state(levin, report)[name].tolist() == (plain[name] / 2).tolist()


def test_a_frozen_bf16_weight_is_read_as_floats_and_not_written(levin):
    case, name = Case(levin.folder, "qwen2"), "model.embed_tokens.weight"
    options = [case.model(dtype="BF16"), *case.arguments, f"--freeze={name}", MEDDLER, *ranks(2, "fsdp")]
    options += [f"--tensor-user.halve={name}", f"--tensor-user.count={case.initial[name].size}"]
    report = levin.json("fit", *options, "--tensor-user.read-only")
    assert report["metrics"]["sum"] == pytest.approx(case.initial[name].sum(dtype="f8"))
    assert "held as bf16" in levin.refusal("fit", *options)


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        ("+halve=layers.9.bias", 2, "no tensor of floats by that name"),
        ("+halve=layers.1.bias +count=4", 2, "for 4 floats, but it has 3"),
        ("+halve=layers.1.bias +count=3 --lora.rank=2", 2, "only the adapters"),
        ("+state=exp_avg", 2, "that no other plugin of the run has"),
        ("+state=a,b --callbacks=ema", 2, "more than 4 values for each weight"),
        ("+rate=-1", 1, "sets the learning rate to -1"),
        ("+rate=1 +rate-event=3", 1, "only at LEVIN_EVENT_STEP_BEGIN"),
    ],
)
def test_a_callbacks_mistake_is_named(levin, options, status, words):
    options = options.replace("+", "--tensor-user.").split()
    assert words in levin.run("fit", *small.RUN, MEDDLER, *options, status=status).stderr


@each_layout
def test_grad_norm_is_that_of_the_whole_gradient_before_clipping(levin, layout):
    problem, norms = Problem(levin.folder), []
    weights = dict(problem.initial)
    for x, y in problem.batches():
        gradients = by_numpy.gradients(weights, x, y)
        del gradients["layers.0.bias"]
        norms.append(np.sqrt(sum((gradient**2).sum() for gradient in gradients.values())))
        for name, gradient in gradients.items():
            weights[name] = weights[name] - RATE * min(1, 0.1 / (norms[-1] + 1e-6)) * gradient
    options = ["--callbacks=grad_norm", "--gradient-clip-val=0.1", "--freeze=layers.0.bias"]
    report = levin.json("fit", *problem.options, *options, *layout)
    assert list(small.column(levin, report, "grad_norm").values()) == pytest.approx(norms, rel=1e-5)


def test_grad_norm_changes_no_weight(levin):
    plain, watched = (levin.json("fit", *small.RUN, *more) for more in ([], ["--callbacks=grad_norm"]))
    tensors.assert_same(state(levin, watched), state(levin, plain))
    assert watched["metrics"]["grad_norm"] > 0
