"""The calls of real models, put to the real cuDNN and cuBLASLt as far as they work without a GPU. The plugin runs
unchanged, on the stand-in's driver and through real_libraries.c."""

import json
import re

import pytest
from ops.table import RECORDED, make_case
from support.gpus import STANDIN
from support.runner import PREDICT, TRAIN, Runner

pytestmark = pytest.mark.peers

# From NVIDIA's specification, in the form of CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION.
H100 = {
    "deviceName": "NVIDIA H100 80GB HBM3", "deviceVer": 900, "driverVer": 13000, "multiProcessorCount": 132,
    "warpSize": 32, "maxCtasPerSM": 32, "maxThreadsPerBlock": 1024, "maxThreadsPerSM": 2048,
    "maxSharedMemoryPerBlock": 49152, "maxSharedMemoryPerBlockOptin": 232448, "reservedSharedMemoryPerBlock": 1024,
    "maxRegistersPerSM": 65536, "regsPerBlock": 65536, "totalGlobalMem": 85029158912, "l2CacheSize": 52428800,
    "smClockRateKHz": 1980000, "memClockRateKHz": 2619000, "maxBlockSize": [1024, 1024, 64],
    "maxGridSize": [2147483647, 65535, 65535], "supportCoopLaunch": 1, "pciDeviceId": 0, "isTccDriver": 0,
    "cudaDeviceId": 0,
}  # fmt: skip

# Every block of a transformer makes the same calls, so two stand for all.
MODELS = {
    "gpt2": "--model=gpt --model.layers=2 --model.heads=12 --model.width=768 --model.vocab=50257 --model.context=1024 "
    "--batch-size=16",
    "smollm2": "--model=llama --model.layers=2 --model.heads=9 --model.kv-heads=3 --model.width=576 "
    "--model.mlp-width=1536 --model.vocab=49152 --model.context=1024 --model.tie-embeddings --batch-size=16",
    "resnet50": "--model=resnet --model.depth=50 --data.shape=3,224,224 --data.classes=1000 --batch-size=64",
}
PRECISIONS = ["32", "tf32", "bf16-mixed"]

# The enumerators of cudnn_graph.h, library_types.h and cublas_api.h.
FORWARD, WEIGHT_GRADIENT, INPUT_GRADIENT, MATMUL = 10, 11, 12, 19
TENSOR_CORE, DOWN_CONVERT_INPUTS, REDUCED_PRECISION_REDUCTION, NONDETERMINISTIC = 0, 1, 2, 4
FLOAT, BFLOAT16 = 0, 14
COMPUTE_32F, COMPUTE_32F_FAST_TF32 = 68, 77


class Libraries:
    """Puts the real libraries behind a Levin command, and reads what they were asked."""

    def __init__(self, levin):
        self.report = levin.folder / "real.jsonl"
        for link in (levin.folder / "standin").iterdir():
            if link.name.startswith(("libcudnn", "libcublas")):
                link.unlink()
                link.symlink_to(STANDIN.with_name("real_libraries.so").resolve())
        levin.env |= {"REAL_DEVICE": json.dumps(H100), "REAL_REPORT": str(self.report)}
        levin.env |= {"STANDIN_QUIRKS": "no_arithmetic", "STANDIN_CAPABILITY": "90", "STANDIN_MEMORY": str(80 << 30)}

    def records(self):
        return [json.loads(line) for line in self.report.read_text().splitlines()]

    def plans(self):
        """For each graph, its kind of operation and the plan that the plugin kept, which is the last."""
        kept = []
        for record in self.records():
            assert "refused" not in record
            if "graph" in record:
                assert record["status"] == 0
                kept.append({"kind": record["graph"]})
            elif "plan" in record:
                kept[-1] |= record
        return kept

    def products(self):
        return [record for record in self.records() if "product" in record]


@pytest.fixture
def libraries(levin, standin):
    return Libraries(levin)


def train(levin, model, precision):
    options = ["--gpus=1", "--max-steps=1", "--data.val-samples=0", "--logger=false", "--enable-checkpointing=false"]
    levin.run("fit", *MODELS[model].split(), *options, f"--precision={precision}", timeout=300)


def assert_exact(plan, precision):
    """An engine that compiles its kernel may fail only to load it."""
    assert plan["status"] == 0 or plan["message"].startswith("cuLibraryLoadData"), plan
    banned = {NONDETERMINISTIC, DOWN_CONVERT_INPUTS, REDUCED_PRECISION_REDUCTION}
    assert not set(plan["notes"]) & (banned | {TENSOR_CORE} if precision == "32" else banned), plan


def assert_valid(product, precision):
    """By the table of types in cuBLAS's manual; and if large, with the alignment that its fast kernels need."""
    a, b, d = (product[name] for name in "abd")
    assert (a["type"], b["type"], d["type"], product["compute"]) in {
        (FLOAT, FLOAT, FLOAT, COMPUTE_32F if precision == "32" else COMPUTE_32F_FAST_TF32),
        (BFLOAT16, BFLOAT16, FLOAT, COMPUTE_32F),
        (BFLOAT16, BFLOAT16, BFLOAT16, COMPUTE_32F),
    }, product
    rows, depth = (a["rows"], a["columns"])[:: -1 if product["transa"] else 1]
    assert (b["rows"], b["columns"])[:: -1 if product["transb"] else 1] == (depth, d["columns"]), product
    assert d["rows"] == rows, product
    if precision == "bf16-mixed" and rows * depth * d["columns"] >= 2**30:
        assert (a["type"], product["alignment"]) == (BFLOAT16, 16), product
        assert all(each["rows"] % (8 if each["type"] == BFLOAT16 else 4) == 0 for each in (a, b, d)), product


@pytest.mark.parametrize("precision", PRECISIONS)
def test_each_convolution_of_resnet50_gets_a_deterministic_plan(levin, libraries, precision):
    train(levin, "resnet50", precision)
    plans = libraries.plans()
    # It has 23 shapes of convolution, and the images need no gradient.
    assert [sum(plan["kind"] == kind for plan in plans) for kind in (FORWARD, WEIGHT_GRADIENT, INPUT_GRADIENT)] == [
        23,
        23,
        22,
    ]
    for plan in plans:
        assert_exact(plan, precision)
        assert plan["status"] == 0
        assert precision != "bf16-mixed" or TENSOR_CORE in plan["notes"]
    assert len(libraries.products()) >= 3
    for product in libraries.products():
        assert_valid(product, precision)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("model", ["gpt2", "smollm2"])
def test_a_transformers_products_are_accepted_and_its_attention_compiles(levin, libraries, model, precision):
    train(levin, model, precision)
    assert len(libraries.products()) >= 12
    for product in libraries.products():
        assert_valid(product, precision)
    plans = libraries.plans()
    assert [plan["kind"] for plan in plans] == [MATMUL] * (2 if precision == "bf16-mixed" else 0)
    for plan in plans:
        assert_exact(plan, precision)
        assert plan["workspace"] < 2**30


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.release
@pytest.mark.filterwarnings("ignore:invalid value")  # Nothing is computed, so the loss has no weight.
def test_each_convolution_in_the_table_of_cases_gets_a_deterministic_plan(levin, libraries, precision):
    with Runner("cuda", precision=precision, env=levin.env) as runner:
        for name in RECORDED:
            if re.match("convolution|depthwise", name):
                case = make_case(name)
                y = runner.run(case.graph.predicting(case.node), PREDICT, checks=False)["y"]
                runner.run(case.fitted(y.shape), TRAIN, checks=False)
    assert len(libraries.plans()) > 40
    for plan in libraries.plans():
        assert_exact(plan, precision)
