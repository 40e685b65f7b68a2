"""What passes through device memory besides weights: fields, buffers, images, scores and predictions."""

import importlib.util

import numpy as np
import pytest
from support import tensors
from support.field_models import COMMON, Contrastive, Normed, Tagger, save
from support.ranks import has_plugin
from support.runs import MEDDLER, SMALL, state

CPU, GPU = ["--accelerator=cpu", "--devices=1"], ["--accelerator=cuda", "--devices=1"]


def assert_fits_as_on_the_cpu(levin, *options, layout=GPU):
    on_gpu, on_cpu = (levin.json("fit", *options, *where) for where in (layout, CPU))
    assert on_gpu["metrics"] == pytest.approx(on_cpu["metrics"], rel=1e-4)
    tensors.assert_same(state(levin, on_gpu), state(levin, on_cpu), 1e-4)
    return on_gpu


@pytest.mark.parametrize("kind", [Tagger, Normed, Contrastive])
def test_fields_of_any_length_buffers_and_metrics_are_those_of_the_cpu(levin, gpus, kind):
    options = [*kind(levin).options, "--optimizer=sgd", "--batch-size=3", "--global-batch-size=12", "--max-epochs=1"]
    assert_fits_as_on_the_cpu(levin, *options, layout=[f"--gpus={min(gpus.count, 2)}"])


def test_predictions_of_any_length_are_those_of_the_cpu(levin, gpus):
    model = Tagger(levin)
    trained = model.fit("--max-steps=1", *CPU)
    data = save(levin.folder / "new.npz", {"tokens": model.validation["tokens"]})
    options = [*COMMON, f"--ckpt-path={trained['checkpoint']}", data, "--prediction=logits", "--batch-size=3"]
    for name, where in (("cpu", CPU), ("gpu", GPU)):
        levin.run("predict", *options, *where, f"--output={name}.npy")
    np.testing.assert_allclose(np.load(levin.folder / "gpu.npy"), np.load(levin.folder / "cpu.npy"), atol=1e-5)


def test_augmented_images_from_worker_threads_train_as_on_the_cpu(levin, gpus, require):
    require(has_plugin("data_images"), "Levin was built without the libraries for images")
    require(importlib.util.find_spec("PIL"), "Pillow is missing")
    from support.pictures import raw_png

    random = np.random.default_rng(0)
    for index in range(10):
        path = levin.folder / "pictures" / "ab"[index % 2] / f"{index}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(raw_png(random.integers(256, size=(9, 11, 3), dtype=np.uint8), colour_type=2))
    options = ["--model=cnn", "--model.channels=2,2", "--model.hidden=3", "--data=pictures", "--data.size=8"]
    assert_fits_as_on_the_cpu(levin, *options, "--optimizer=sgd", "--batch-size=2", "--num-workers=2", "--max-epochs=1")


def test_metrics_from_scores_are_those_of_the_cpu(levin, gpus):
    options = [*SMALL, "--batch-size=4", "--max-steps=2", "--metrics=f1,auroc"]
    assert "val_auroc" in assert_fits_as_on_the_cpu(levin, *options)["metrics"]


def test_a_callback_gets_each_batchs_own_predictions(levin, gpus):
    options = ["fit", *SMALL, "--batch-size=4", "--max-steps=1", MEDDLER, "--callbacks=prediction_reader"]
    rows = []
    for where in (GPU, CPU):
        levin.run(*options, *where)
        (path,) = levin.folder.glob("rows-*.txt")
        rows.append(np.loadtxt(path))
        path.unlink()
    np.testing.assert_allclose(*rows, atol=1e-5)


def test_an_evaluation_does_not_wait_for_each_batch(levin, standin):
    counts = []
    for samples in (24, 48):
        levin.run(
            "fit", *SMALL, *GPU, "--batch-size=4", "--max-steps=1", "--metrics=f1", f"--data.val-samples={samples}"
        )
        (gpu,) = standin.closed()
        counts.append((gpu["synchronisations"], gpu["pageable_copies"]))
    assert counts[0] == counts[1]


@pytest.mark.parametrize("strategy", ["ddp_sharded", "ddp_fully_sharded"])
def test_the_average_is_validated_and_leaves_no_trace_in_mixed_precision(levin, gpus, strategy):
    options = ["fit", *SMALL, "--max-steps=3", "--precision=bf16-mixed", "--ema.decay=0.9", "--optimizer.lr=0.1"]
    layout = [f"--gpus={min(gpus.count, 2)}", f"--strategy={strategy}", "--precision=bf16-mixed"]
    often, once = (levin.json(*options, *layout, f"--val-check-interval={steps}") for steps in (1, 3))
    tensors.assert_same(state(levin, often), state(levin, once))
    saved = levin.json("validate", f"--ckpt-path={often['checkpoint']}", *layout)
    assert often["metrics"]["val_loss"] == pytest.approx(saved["metrics"]["val_loss"], rel=1e-5)


def test_swapping_the_average_in_neither_waits_nor_leaves_the_device(levin, standin):
    counts = []
    for average in ([], ["--ema.decay=0.9"]):
        for steps in (1, 3):
            levin.run("fit", *SMALL, *GPU, "--max-steps=3", f"--val-check-interval={steps}", *average)
        often, once = standin.closed()
        counts.append([often[name] - once[name] for name in ("synchronisations", "pageable_copies")])
    assert counts[0] == counts[1]


@pytest.mark.parametrize("field", ["input_ids", "labels"])
def test_bad_data_on_the_second_gpu_is_named_and_its_step_neither_logged_nor_saved(levin, two_gpus, field):
    fields = {name: np.ones((4, 3), np.int64) for name in ("input_ids", "labels")}
    fields[field][-1, 1] = 7
    model = ["--model=llama", "--model.layers=1", "--model.heads=1", "--model.width=4", "--model.vocab=7"]
    data = [save(levin.folder / "data.npz", fields), "--batch-size=1", "--shuffle=false", "--max-epochs=1"]
    message = levin.refusal("fit", *model, *data, "--gpus=2", "--strategy=dp", "--log-every-n-steps=1")
    assert "rank 1: the model met the index, label or token 7 where it takes 0 to 6" in message
    (log,) = levin.folder.rglob("metrics.csv")
    assert len(levin.losses({"run_dir": log.parent})) == 1
    assert not list(levin.folder.rglob("*.safetensors"))
