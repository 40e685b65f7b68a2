"""Models and operators, exported afresh, train in Levin as they do in eager PyTorch."""

import shutil

import numpy as np
import pytest
from support import tensors
from support.recordings import FAMILIES, QUIET, ZOO, Recording

pytestmark = pytest.mark.peers


@pytest.fixture(autouse=True)
def remove_large_files(tmp_path):
    yield
    for path in tmp_path.iterdir():
        shutil.rmtree(path) if path.is_dir() else path.unlink()


def check_random_training(levin, recorded, stays_random):
    def trained(seed):
        report = levin.json("fit", *recorded.arguments("random.pt2"), f"--seed={seed}")
        return levin.losses(report), tensors.weights(levin.folder / report["checkpoint"])

    (losses, weights), (same_losses, same_weights), (other_losses, _) = trained(1), trained(1), trained(2)
    assert np.isfinite(losses).all()
    assert losses == same_losses != other_losses
    tensors.assert_same(same_weights, weights)
    if not stays_random:
        model, start = recorded.arguments("random.pt2")[0], f"--init-weights={recorded.folder}/expected.safetensors"
        evaluated = levin.json("validate", model, start, recorded.data, "--batch-size=16", *QUIET)["metrics"]
        assert evaluated["val_loss"] == pytest.approx(recorded.expected["evaluation"]["loss"], rel=1e-4)


def check_model(levin, module, samples, **how):
    import recording
    import safetensors.torch

    recorded = Recording(recording.record(levin.folder / "recording", module, samples, **how))
    module.load_state_dict(safetensors.torch.load_file(recorded.check(levin)), strict=True)
    return recorded


@pytest.mark.parametrize("name", ZOO)
def test_a_model_of_the_zoo_trains_as_in_pytorch_and_returns_to_it(levin, torch, name):
    import recording
    import zoo

    assert sorted(zoo.ZOO) == sorted(ZOO)
    recorded = check_model(levin, *zoo.build(name, recording.SAMPLES), **recording.SETTINGS.get(name, {}))
    if (recorded.folder / "random.pt2").exists():
        check_random_training(levin, recorded, stays_random=name == "vae")


@pytest.mark.parametrize("family", FAMILIES)
def test_each_operator_has_pytorchs_values_and_gradients(levin, torch, family):
    import operator_cases
    import recording

    check_model(levin, *operator_cases.build(operator_cases.FAMILIES[family](), recording.SAMPLES))


@pytest.mark.parametrize("name", ["llama", "gpt2", "transformer_encoder"])
def test_a_dynamic_length_takes_the_datas(levin, torch, name):
    import recording
    import zoo

    check_model(levin, *zoo.build(name, recording.SAMPLES), with_random=False, dynamic_axes=(0, 1))


def test_samples_of_different_lengths_train_as_padded_batches_do(levin, torch):
    import recording
    import zoo

    module, samples = zoo.build("llama", recording.SAMPLES)
    batch, lengths = samples["batch"], torch.tensor([3, 2, 4, 2, 12, 5, 9, 7, 6, 2, 8])
    batch["attention_mask"] = (torch.arange(zoo.LENGTH) < lengths[:, None]).long()
    batch["labels"] = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)
    folder = recording.record(levin.folder / "recording", module, samples, dynamic_axes=(0, 1))
    arrays = {name: x[batch["attention_mask"] == 1].numpy() for name, x in batch.items()}
    np.savez(folder / "data.npz", **arrays, **{f"{name}_offsets": np.cumsum([0, *lengths]) for name in arrays})
    Recording(folder).check(levin)


@pytest.mark.release
def test_further_architectures_train_as_in_pytorch(levin, torch):
    import more_models
    import recording

    faults = {}
    for name, build in more_models.MODELS.items():
        try:
            check_model(levin, *build(recording.SAMPLES), with_random=False)
        except AssertionError as fault:
            faults[name] = str(fault)
    assert faults == {}
