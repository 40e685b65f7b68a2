"""Whole models on CUDA against PyTorch's numbers: imported ones, `llama`, `resnet` and `bert`, LoRA and generation."""

import shutil
import signal

import numpy as np
import pytest
from support import classifiers, llamas, tensors
from support.ranks import has_plugin
from support.recordings import FAMILIES, FIXTURES, ZOO, Recording
from support.runs import meddle, state

ONE_GPU = ["--gpus=1", "--strategy=single_device"]
STRATEGIES = ["ddp", "ddp_fully_sharded"]
LORA = ["--lora.rank=3", "--lora.alpha=5"]


def on_two(strategy):
    return ["--gpus=2", f"--strategy={strategy}"]


@pytest.fixture
def imports(require):
    require(has_plugin("model_pt2"), "Levin was built without libzip")


@pytest.mark.parametrize("name", llamas.CONFIGS)
def test_each_llama_family_trains_to_the_weights_of_transformers(levin, gpus, name):
    case = llamas.Case(levin.folder, name)
    report = levin.json("fit", case.model(), *case.arguments, *ONE_GPU)
    assert report["accelerator"] == "cuda"
    case.check(levin, report)


@pytest.mark.parametrize("family", classifiers.FAMILIES)
def test_resnet_and_bert_give_the_losses_of_timm_and_transformers(levin, gpus, family):
    case = classifiers.Case(levin, family)
    losses = levin.losses(levin.json("fit", "--model=./base", *case.arguments, *ONE_GPU))
    tested = levin.json("test", "--ckpt-path=last", case.data, *ONE_GPU)["metrics"]["test_loss"]
    assert [*losses, tested] == pytest.approx(classifiers.RECORDED[family], rel=1e-4)


@pytest.mark.parametrize("name", ["llama", "two_tower", "mutation"])
def test_a_recorded_export_trains_as_in_pytorch(levin, gpus, imports, name):
    Recording(FIXTURES / name).check(levin, *ONE_GPU)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_llama_on_two_gpus_trains_to_the_weights_of_transformers(levin, two_gpus, strategy):
    case = llamas.Case(levin.folder, "llama3")
    case.check(levin, levin.json("fit", case.model(), *case.arguments, *on_two(strategy)))


@pytest.mark.parametrize(("family", "strategy"), [("basic", "ddp"), ("bert", "ddp_fully_sharded")])
def test_resnet_and_bert_on_two_gpus_give_the_same_losses(levin, two_gpus, family, strategy):
    case = classifiers.Case(levin, family)
    losses = levin.losses(levin.json("fit", "--model=./base", *case.arguments, *on_two(strategy)))
    assert losses == pytest.approx(classifiers.RECORDED[family][:-1], rel=1e-4)


@pytest.mark.parametrize("family", ["llama", "basic", "bert"])
def test_mixed_precision_stays_near_pytorch_and_resumes_to_its_bits(levin, gpus, family):
    if family == "llama":
        case = llamas.Case(levin.folder, "llama3")
        options, expected = [case.model(), *case.arguments], case.losses
    else:
        options, expected = ["--model=./base", *classifiers.Case(levin, family).arguments], classifiers.RECORDED[family]
    options += [*ONE_GPU, "--precision=bf16-mixed", "--max-steps=4"]
    whole = levin.json("fit", *options)
    assert levin.losses(whole) == pytest.approx(expected[:4], rel=2e-2)
    levin.run("fit", *options, *meddle(step=1, rank=0, signal=signal.SIGTERM), status=143)
    tensors.assert_same(state(levin, levin.json("fit", *options, "--ckpt-path=last")), state(levin, whole))


@pytest.mark.parametrize("sharded", [False, True])
def test_lora_on_bf16_weights_trains_to_the_adapters_of_the_cpu(levin, gpus, sharded):
    options = ["fit", *llamas.wide_model(levin.folder, "BF16"), *LORA]
    layout = [f"--gpus={min(gpus.count, 2)}", "--strategy=ddp_fully_sharded"] if sharded else ONE_GPU
    runs = [levin.json(*options, *where) for where in (layout, ["--accelerator=cpu"])]
    assert levin.losses(runs[0]) == pytest.approx(levin.losses(runs[1]), rel=2e-5)
    tensors.assert_same(*(tensors.weights(levin.folder / run["checkpoint"]) for run in runs), 1e-5)


@pytest.mark.parametrize("family", ["llama3", "mistral"])
def test_generation_gives_the_greedy_text_of_the_cpu(levin, gpus, family):
    command = ["predict", llamas.letter_model(levin.folder, family), "--prompt=fade", "--temperature=0"]
    texts = [levin.json(*command, "--max-new-tokens=38", *where)["text"] for where in (ONE_GPU, ["--accelerator=cpu"])]
    assert texts[0] == texts[1] and len(set(texts[0][4:])) > 2


def test_a_weighted_and_smoothed_loss_and_its_metrics_are_those_of_the_cpu(levin, gpus):
    data = ["--data.samples=40", "--data.val-samples=23", "--data.shape=5", "--data.classes=3", "--batch-size=8"]
    loss = ["--label-smoothing=0.1", "--class-weights=1,2,4", "--metrics=f1,auroc"]
    options = ["fit", "--model.hidden=9", *data, *loss, "--max-epochs=1"]
    found, expected = (levin.json(*options, *where)["metrics"] for where in (ONE_GPU, ["--accelerator=cpu"]))
    names = ["val_loss", "val_f1", "val_auroc"]
    np.testing.assert_allclose([found[name] for name in names], [expected[name] for name in names], rtol=1e-5)


# Those that also train on two GPUs: tied weights, an encoder and decoder, coupled samples, and buffers.
SAMPLE = ["gpt2", "t5", "clip", "unet"]
# Those that take the stand-in a minute or more.
LARGE = ["resnet18", "timm_resnet18", "efficientnet_b0", "convnext_tiny"]


@pytest.mark.peers
@pytest.mark.parametrize("name", [pytest.param(name, marks=[pytest.mark.release] * (name in LARGE)) for name in ZOO])
def test_a_model_of_the_zoo_trains_as_in_pytorch(levin, gpus, imports, torch, name):
    import recording

    levin.timeout = 900
    zoo = pytest.importorskip("zoo")
    how = recording.SETTINGS.get(name, {}) | {"with_random": False}
    recorded = Recording(recording.record(levin.folder / "recording", *zoo.build(name, recording.SAMPLES), **how))
    recorded.check(levin, *ONE_GPU)
    for strategy in STRATEGIES if name in SAMPLE and gpus.count > 1 else []:
        recorded.check(levin, *on_two(strategy), f"--global-batch-size={recording.BATCH}")
    for large in ("recording", "levin_logs"):
        shutil.rmtree(levin.folder / large)


@pytest.mark.peers
@pytest.mark.release
@pytest.mark.parametrize("family", FAMILIES)
def test_each_operator_has_pytorchs_values_and_gradients(levin, gpus, imports, torch, family):
    import operator_cases
    import recording

    case = operator_cases.build(operator_cases.FAMILIES[family](), recording.SAMPLES)
    Recording(recording.record(levin.folder / "recording", *case, with_random=False)).check(levin, *ONE_GPU)
