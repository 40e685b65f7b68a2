"""Buffers and tied weights in checkpoints, exports and --init-weights."""

import numpy as np
import pytest
from support import tensors
from support.field_models import COMMON, Contrastive, Normed, Tagger
from support.runs import state


def export(levin, *options):
    levin.run("export", *COMMON, "--output=out.safetensors", *(options or ["--ckpt-path=last"]))
    return tensors.load(levin.folder / "out.safetensors")


@pytest.mark.parametrize(("kind", "version"), [(Contrastive, "1"), (Normed, "2"), (Tagger, "2")])
def test_only_buffers_raise_the_format_and_every_tensor_is_aligned(levin, kind, version):
    checkpoint = levin.folder / kind(levin).fit()["checkpoint"]
    assert tensors.metadata(checkpoint)["levin.version"] == version
    export(levin)
    for path in (checkpoint, levin.folder / "out.safetensors"):
        header = tensors.read_header(path)[0]
        for name, tensor in tensors.load(path).items():
            assert header[name]["data_offsets"][0] % tensor.itemsize == 0


def test_an_export_has_the_buffers_in_their_types_and_needs_no_data(levin):
    saved = tensors.weights(levin.folder / Normed(levin).fit("--batch-size=8")["checkpoint"])
    (levin.folder / "data.npz").unlink()
    exported = export(levin)
    tensors.assert_same(exported, saved)
    count = exported["norm.num_batches_tracked"]
    assert (count.dtype, count.shape, count) == (np.int64, (), 4)


def test_an_export_has_a_tied_weight_under_both_names_and_no_hidden_buffer(levin):
    saved = tensors.weights(levin.folder / Tagger(levin).fit()["checkpoint"])
    assert saved.keys() == {"embed.weight", "mix.weight", "head.allowed", "head.scale"}
    assert saved["head.allowed"].dtype == bool
    del saved["head.scale"]
    tensors.assert_same(export(levin), saved | {"head.weight": saved["embed.weight"]})


def test_init_weights_supplies_the_buffers(levin):
    model = Normed(levin)
    report = model.fit("--batch-size=8")
    exported = export(levin)
    validated = levin.json("validate", *model.options, "--init-weights=out.safetensors")
    assert validated["metrics"]["val_loss"] == pytest.approx(report["metrics"]["val_loss"], rel=1e-6)
    tuned = model.fit("--init-weights=out.safetensors", "--batch-size=8")
    assert state(levin, tuned)["norm.num_batches_tracked"] == 8

    fit = ["fit", *model.options, "--init-weights=bad.safetensors"]
    bad = levin.folder / "bad.safetensors"
    tensors.save(bad, {name: tensor for name, tensor in exported.items() if name != "norm.running_var"})
    assert "it lacks norm.running_var" in levin.refusal(*fit)
    tensors.save(bad, exported | {"norm.running_mean": np.zeros(5, np.float32)})
    assert "norm.running_mean has the shape [5]" in levin.refusal(*fit)
    tensors.save(bad, exported | {"norm.num_batches_tracked": np.array(0.5)})
    assert "is of type F64, but the model's is I64" in levin.refusal(*fit)


def test_init_weights_may_hold_a_tied_weight_under_either_name(levin):
    model = Tagger(levin)
    model.fit()
    exported = export(levin) | {"head.allowed": np.array([1, 1, 1, 0, 1, 2, 1], np.uint8)}
    path = levin.folder / "given.safetensors"
    for dropped in (None, "embed.weight", "head.weight"):
        tensors.save(path, {name: tensor for name, tensor in exported.items() if name != dropped})
        report = model.fit(f"--init-weights={path}", "--max-steps=0")
        weights = model.weights(report)
        assert (weights["embed.weight"] == exported["embed.weight"]).all()
        assert (list(weights["head.allowed"]), weights["head.scale"]) == ([1, 1, 1, 0, 1, 1, 1], 0.5)
        expected = model.forward(weights, model.validation, training=False)["loss"]
        assert report["metrics"]["val_loss"] == pytest.approx(expected, rel=1e-5)
    tensors.save(path, exported | {"head.weight": exported["head.weight"] + 1})
    assert "differ, and this model ties them" in levin.refusal("fit", *model.options, f"--init-weights={path}")


def test_a_buffer_that_is_not_a_number_is_never_saved(levin):
    """Training does not read a running mean, so its loss stays finite."""
    model = Normed(levin)
    model.fit("--default-root-dir=first")
    weights = export(levin, "--ckpt-path=last", "--default-root-dir=first")
    tensors.save(levin.folder / "nan.safetensors", weights | {"norm.running_mean": np.full(6, np.nan, np.float32)})
    failed = levin.run("fit", *model.options, "--init-weights=nan.safetensors", "--limit-val-batches=0", status=1)
    assert "norm.running_mean is not finite after step 1" in failed.stderr
    assert not list(levin.folder.glob("levin_logs/*/checkpoints/*.safetensors"))
