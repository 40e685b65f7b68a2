"""Counts a training step's launches and bytes from the calls that the plugin makes on the stand-in.
standin/traffic.h has the rules, and `pytest -s` prints each model's counts by kernel."""

import collections
import mmap
import platform
from typing import NamedTuple

import pytest

TOKENS = ["--data=synthetic", "--data.samples=64", "--data.val-samples=16", "--batch-size=16"]
MODELS = {
    "gpt2": [
        "--model=gpt", "--model.vocab=50257", "--model.context=1024", "--model.width=768", "--model.heads=12",
        "--model.layers=12", *TOKENS,
    ],
    "smollm2": [
        "--model=llama", "--model.vocab=49152", "--model.context=1024", "--model.width=576", "--model.heads=9",
        "--model.kv-heads=3", "--model.mlp-width=1536", "--model.layers=30", "--model.tie-embeddings", *TOKENS,
    ],
    "resnet50": [
        "--model=resnet", "--model.depth=50", "--data=synthetic", "--data.shape=3,224,224", "--data.classes=1000",
        "--data.samples=256", "--data.val-samples=64", "--batch-size=64",
    ],
}  # fmt: skip
FIT = [
    "fit",
    "--gpus=1",
    "--optimizer=adamw",
    "--logger=false",
    "--enable-checkpointing=false",
    "--limit-val-batches=0",
    "--limit-test-batches=0",
]
PARAMETERS = {"gpt2": 124_439_808, "smollm2": 134_515_008, "resnet50": 25_557_032}
GB = 1e9


class Call(NamedTuple):
    name: str
    read: int
    written: int
    pages_read: int = 0
    pages_written: int = 0


def last_step(levin, *options, steps, env):
    """The calls from one step's gradient scale to the next one's: a whole step's."""
    trace = levin.folder / "trace.txt"
    trace.unlink(missing_ok=True)
    levin.run(*FIT, f"--max-steps={steps}", *options, env=env | {"STANDIN_TRACE": trace}, timeout=300)
    calls = [Call(name, *map(int, numbers)) for name, *numbers in map(str.split, trace.read_text().splitlines())]
    marks = [at for at, call in enumerate(calls) if call.name == "gradient_scale"]
    assert len(marks) == steps
    return calls[marks[-2] : marks[-1]]


def moved(calls):
    return sum(call.read + call.written for call in calls)


def breakdown(calls):
    kernels = collections.defaultdict(list)
    for call in calls:
        kernels[call.name].append(call)
    rows = sorted(kernels.items(), key=lambda item: -moved(item[1]))
    return "\n".join(f"{name:26}{len(each):6}{moved(each) / GB:9.2f} GB" for name, each in [*rows, ("all", calls)])


def full_size(levin, standin, model, capability):
    """A step's calls, and the most memory that was held besides the weights, their gradients and AdamW's moments."""
    env = {"STANDIN_QUIRKS": "no_arithmetic", "STANDIN_MEMORY": 80 << 30, "STANDIN_CAPABILITY": capability}
    calls = last_step(levin, *MODELS[model], "--precision=bf16-mixed", steps=3, env=env)
    kept = standin.closed()[0]["most_bytes"] - 16 * PARAMETERS[model]
    print(f"\n{model}, on compute capability {capability / 10}, keeps {kept / GB:.2f} GB\n{breakdown(calls)}")
    return calls, kept


@pytest.mark.peers
@pytest.mark.parametrize("capability", [80, 90])
def test_a_step_of_gpt2_moves_at_most_55_gb_and_keeps_at_most_8(capability, levin, standin):
    calls, kept = full_size(levin, standin, "gpt2", capability)
    assert moved(calls) <= 55 * GB and kept <= 8 * GB
    # By hand: the logits are read and written once. AdamW reads 4 floats and writes 3, and for the blocks' linear
    # layers a bf16.
    logits, linear = 16 * 1024 * 50257 * 2, 12 * (12 * 768**2 + 9 * 768)
    assert moved(call for call in calls if "softmax" in call.name) == pytest.approx(2 * logits, rel=1e-3)
    adam = 28 * PARAMETERS["gpt2"] + 2 * linear
    assert moved(call for call in calls if call.name == "adam") == pytest.approx(adam, rel=1e-3)


@pytest.mark.peers
@pytest.mark.parametrize(("model", "most"), [("smollm2", 95.1), ("resnet50", 24.5)])
def test_steps_of_other_models_move_no_more_than_the_manual_says(model, most, levin, standin):
    assert moved(full_size(levin, standin, model, 90)[0]) <= most * GB


# Each model's options, and the kernels whose operands must then be many pages long.
SMALL = {
    "gpt": (
        "--model=gpt --model.vocab=4104 --model.context=128 --model.width=64 --model.heads=1 --model.layers=1"
        " --batch-size=4",
        "cublasLtMatmul map norm_forward norm_backward softmax_staged flash_forward_64 flash_keys_64 adam",
    ),
    "resnet": (
        "--model=resnet --model.blocks=1,1,1,1 --model.channels=64,8,8,8 --data.shape=1,64,64 --batch-size=4",
        "cudnn_convolution batch_norm_moments batch_norm_forward batch_norm_sums batch_norm_backward pool_forward"
        " pool_backward",
    ),
}


@pytest.mark.peers
@pytest.mark.skipif(platform.machine() != "x86_64", reason="only there does a fault tell a read from a write")
@pytest.mark.parametrize("model", SMALL)
def test_the_counts_are_the_pages_that_each_call_really_touches(model, levin, standin):
    options, kernels = SMALL[model]
    env = {"STANDIN_QUIRKS": "watch_pages", "STANDIN_CAPABILITY": 80}
    calls = last_step(levin, *options.split(), "--data=synthetic", "--precision=bf16-mixed", steps=2, env=env)
    # Each operand may start and end within a page.
    slack = 8 * mmap.PAGESIZE
    for call in calls:
        for counted, touched in [(call.read, call.pages_read), (call.written, call.pages_written)]:
            # Repeated indices touch less than the most, and q, k and v share their pages.
            assert counted <= touched + slack or call.name in ("gather", "scatter"), call
            assert touched <= counted + slack or (call.name.startswith("flash") and touched <= 3 * counted), call
    assert {call.name for call in calls if moved([call]) > 4 * slack} >= set(kernels.split())
