"""An imported model gives one result whatever the layout, resumes to the same bits, and can be sharded."""

import signal

import numpy as np
import pytest
from support import tensors
from support.memory import MIB, peak_size
from support.recordings import FIXTURES, QUIET, Recording
from support.runs import meddle, ranks, state

# With 31 samples an epoch has steps of 12, 12 and 7, and the last leaves a third rank idle if they are coupled.
SAMPLES = 31
TRAINING = [
    "--optimizer=sgd", "--optimizer.lr=0.003", "--optimizer.momentum=0.9", "--global-batch-size=12", "--batch-size=4",
    "--max-epochs=2", "--log-every-n-steps=1", *QUIET,
]  # fmt: skip
LAYOUTS = [
    [*ranks(count, strategy), f"--activation-checkpointing={recompute}"]
    for count, strategy in [(1, None), (2, "ddp"), (3, "ddp"), (2, "ddp_fully_sharded"), (3, "ddp_fully_sharded")]
    for recompute in ("false", "true")
]


@pytest.mark.parametrize(
    ("name", "layout"),
    [
        ("llama", ["--global-batch-size=4", *ranks(3, "ddp_fully_sharded"), "--activation-checkpointing"]),
        ("llama", ["--global-batch-size=4", "--batch-size=1", *ranks(2)]),
        ("two_tower", ["--global-batch-size=4", *ranks(2, "ddp_fully_sharded"), "--activation-checkpointing"]),
    ],
)
def test_a_recorded_export_trains_as_in_pytorch_on_several_ranks(levin, name, layout):
    Recording(FIXTURES / name).check(levin, *layout)


def export(levin, module, samples, ragged=False):
    """Exports with randomness on. `ragged` cuts each sample to a length of its own, and saves the data so."""
    import recording

    dynamic_axes = (0, 1) if ragged else (0,)
    recording.export(module, recording.batches(samples, 3)[0], levin.folder / "model.pt2", dynamic_axes=dynamic_axes)
    arrays = {name: tensor.numpy() for name, tensor in recording.fields(samples).items()}
    if ragged:
        lengths = np.random.default_rng(0).choice([2, 2, 3, 3, 5, 9], SAMPLES)
        arrays |= {f"{name}_lengths": lengths for name in arrays}
    np.savez(levin.folder / "data.npz", **arrays)
    return ["--model=model.pt2", "--data=data.npz"]


@pytest.mark.peers
@pytest.mark.parametrize(
    ("name", "samples"),
    [
        ("gpt2", "independent"),
        ("llama", "independent"),
        ("two_tower", "coupled"),
        ("clip", "coupled"),
    ],
)
def test_a_model_of_the_zoo_gives_one_result_and_resumes_to_its_bits(levin, torch, name, samples):
    import zoo

    independent = samples == "independent"
    options = [*export(levin, *zoo.build(name, SAMPLES), ragged=independent), *TRAINING]
    assert levin.json("plan", *options)["batching"]["samples"] == samples
    alone = levin.json("fit", *options, *(["--batch-size=12"] if independent else []))
    reports = [levin.json("fit", *options, *layout) for layout in LAYOUTS]
    for report in reports:
        tensors.assert_same(*(tensors.weights(levin.folder / each["checkpoint"]) for each in (report, alone)), 1e-5)
        assert levin.losses(report) == pytest.approx(levin.losses(alone), rel=1e-4)
    for index in (0, 3, 9):
        stop = meddle(step=4, rank=0, signal=signal.SIGTERM)
        assert levin.json("fit", *options, *LAYOUTS[index], *stop, status=143)["global_step"] == 4
        resumed = levin.json("fit", *options, *LAYOUTS[index], "--ckpt-path=last")
        tensors.assert_same(state(levin, resumed), state(levin, reports[index]))
        assert levin.rows(resumed) == levin.rows(reports[index])


@pytest.mark.peers
@pytest.mark.parametrize("kind", ["mean", "masked mean", "lengths", "by position"])
def test_padding_that_nothing_masks_brings_a_warning(levin, torch, kind):
    class Pooled(torch.nn.Embedding):
        def forward(self, x, x_lengths=None):
            each = super().forward(x)
            if kind == "masked mean":
                return (each * (x != 0)[..., None]).sum(1) / (x != 0).sum(1, keepdim=True)
            if kind == "lengths":
                return each.sum(1) / x_lengths[:, None]
            return each.mean(1) if kind == "mean" else each

    x, lengths, dynamic = torch.arange(1, 11).reshape(2, 5), torch.tensor([5, 3]), torch.export.Dim.DYNAMIC
    count = 2 if kind == "lengths" else 1
    shapes = ({0: dynamic, 1: dynamic}, {0: dynamic})[:count]
    program = torch.export.export(Pooled(11, 3, padding_idx=0), (x, lengths)[:count], dynamic_shapes=shapes)
    torch.export.save(program, levin.folder / "model.pt2")
    labels = {"y": x % 3, "y_lengths": lengths} if kind == "by position" else {"y": torch.arange(2)}
    np.savez(levin.folder / "ragged.npz", x=x, x_lengths=lengths, **labels)
    np.savez(levin.folder / "even.npz", x=x, y=torch.arange(2))
    for command in (["fit", "--max-steps=1"], ["predict", "--output=out.npy"]):
        said = levin.run(*command, "--model=model.pt2", "--data=ragged.npz").stderr
        assert said.count("has no mask") == (kind == "mean")
    if kind == "mean":
        assert "has no mask" not in levin.run("fit", "--max-steps=1", "--model=model.pt2", "--data=even.npz").stderr


@pytest.mark.peers
def test_full_sharding_shards_an_imported_model(levin, torch):
    """AdamW takes 16 bytes a weight. Sharded, the ranks hold them once, and each has two blocks at work."""
    import zoo

    sizes = dict(zoo.DECODER, hidden_size=256, intermediate_size=1024, num_hidden_layers=12)
    module = zoo.Loss(zoo.hf("CausalLM", "llama", **sizes))
    weights = sum(parameter.numel() for parameter in module.parameters())
    options = [*export(levin, module, zoo.text(6)), "--batch-size=1", "--devices=3", "--max-steps=2", *QUIET]
    strategies = ("--strategy=ddp", "--strategy=ddp_fully_sharded")
    planned = [levin.json("plan", *options, strategy)["memory"]["state_bytes"] for strategy in strategies]
    assert planned[1] == pytest.approx(16 * weights / 3 + 2 * 4 * weights / 12, rel=0.05)
    peaks = [peak_size(levin, *options, strategy) for strategy in strategies]
    print(f"{weights} weights on 3 ranks: {peaks[0] / MIB:.0f} MiB, and {peaks[1] / MIB:.0f} MiB sharded")
    assert peaks[0] - peaks[1] == pytest.approx(3 * (planned[0] - planned[1]), rel=0.2)
