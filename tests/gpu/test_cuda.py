"""The checks that run on the stand-in under `make check`, and on real GPUs under tests/gpu/run."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import ranks, tensors
from support.gpus import monitored
from support.parity import MODELS, Case, assert_parity

PRECISIONS = ["32", "tf32", "bf16-mixed"]
SMALL = ["--model.hidden=8", "--batch-size=4", "--log-every-n-steps=1"]


def calls(levin, *words):
    """What a program that uses the library reports of each call: see tests/cluster/caller.c."""
    options = [*SMALL, "--max-steps=2", "--logger=false", "--enable-checkpointing=false"]
    return ranks.calls(levin.run(*options, *words, program=ranks.CALLER, env=ranks.CALLER_ENV).stdout)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("recipe", ["sgd", "adamw"])
def test_one_gpu_matches_pytorch(levin, gpus, model, recipe):
    report = assert_parity(levin, model, recipe, "--gpus=1", "--strategy=single_device")
    assert report["accelerator"] == "cuda"


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("strategy", ["ddp", "ddp_fully_sharded"])
def test_two_gpus_match_pytorch(levin, two_gpus, model, strategy):
    report = assert_parity(levin, model, "sgd", "--gpus=2", f"--strategy={strategy}")
    assert (report["collective"], report["world_size"]) == ("nccl", 2)


@pytest.mark.parametrize("strategy", ["ddp_spawn", "ddp_sharded", "dp"])
def test_other_strategies_clip_and_accumulate_over_nccl(levin, two_gpus, strategy):
    case = Case(levin.folder, "mlp", "clipped")
    layout = ["--gpus=2", f"--strategy={strategy}", "--batch-size=3", "--accumulate-grad-batches=2"]
    case.check(levin, levin.json("fit", *case.without_batch, *layout))


@pytest.mark.parametrize("strategy", ["ddp_sharded", "ddp_fully_sharded"])
def test_rank_zero_collects_the_optimizers_shards_over_nccl(levin, two_gpus, strategy):
    options = ["fit", *Case(levin.folder, "mlp", "sgd").arguments, "--max-steps=3"]
    runs = levin.json(*options, "--gpus=2", f"--strategy={strategy}"), levin.json(*options, "--accelerator=cpu")
    collected, whole = (tensors.load(levin.folder / run["checkpoint"]) for run in runs)
    assert any(name.startswith("optimizer.") and tensor.any() for name, tensor in whole.items())
    tensors.assert_same(collected, whole, 1e-5)


def test_a_program_gathers_bytes_over_nccl(levin, two_gpus):
    made = calls(levin, "--gpus=2", "--strategy=ddp", "gather")
    assert [(call.status, call.world_size) for call in made] == [(0, 2)] * 2


def test_after_a_fit_the_weights_are_on_the_host(levin, gpus):
    fit, test = calls(levin, "--accelerator=cuda", "--devices=1", "fit", "--accelerator=cpu", "test")
    assert (fit.status, test.status) == (0, 0)
    assert 0 < test.loss == pytest.approx(fit.loss, rel=1e-5)


def test_forking_is_refused_once_cuda_is_initialised(levin, gpus):
    spawn = ["--strategy=ddp_spawn", "fit"]
    made = calls(levin, "--gpus=1", *spawn, *spawn, "--strategy=single_device", "fit", *spawn)
    assert [call.status == 0 for call in made] == [True, True, True, False]
    assert "CUDA has been initialised in this process" in made[-1].message


def test_recomputing_activations_keeps_the_bits_in_mixed_precision(levin, gpus):
    options = [*Case(levin.folder, "gpt").without_batch, "--batch-size=1", "--max-steps=2", "--precision=bf16-mixed"]
    layout = [f"--gpus={min(gpus.count, 2)}", "--strategy=ddp_fully_sharded"]
    runs = [levin.json("fit", *options, *layout, f"--activation-checkpointing={on}") for on in ("true", "false")]
    tensors.assert_same(*(tensors.load(levin.folder / run["checkpoint"]) for run in runs))


@pytest.mark.parametrize("strategy", ["ddp", "ddp_fully_sharded"])
def test_nccl_works_with_one_rank(levin, gpus, strategy):
    report = assert_parity(levin, "mlp", "clipped", "--gpus=1", f"--strategy={strategy}")
    assert (report["collective"], report["world_size"]) == ("nccl", 1)
    assert gpus.real or gpus.closed()[0]["exchanges"] > 0


@pytest.mark.parametrize("model", MODELS)
def test_mixed_precision_trains_near_fp32_with_fp32_weights(levin, gpus, model):
    case = Case(levin.folder, model, "adamw")
    report = levin.json("fit", *case.arguments, "--gpus=1", "--precision=bf16-mixed", "--max-steps=2")
    np.testing.assert_allclose(levin.losses(report), case.losses[:2], rtol=1e-2)
    weights = np.concatenate([each.ravel() for each in tensors.weights(levin.folder / report["checkpoint"]).values()])
    assert weights.dtype == np.float32
    assert np.count_nonzero(weights.view(np.uint32) & 0xFFFF) > 0.9 * weights.size


def test_a_resumed_run_has_the_bits_of_an_unbroken_one(levin, gpus):
    options = ["fit", *SMALL, "--gpus=1", "--precision=bf16-mixed", "--model.dropout=0.2"]
    unbroken = levin.json(*options, "--max-steps=4")
    half = levin.json(*options, "--max-steps=2")
    resumed = levin.json("fit", "--gpus=1", f"--ckpt-path={half['checkpoint']}", "--max-steps=4")
    tensors.assert_same(*(tensors.load(levin.folder / run["checkpoint"]) for run in (resumed, unbroken)))


def test_a_checkpoint_from_a_gpu_evaluates_and_predicts_alike_on_the_cpu(levin, gpus):
    case = Case(levin.folder, "cnn")
    trained = levin.json("fit", *case.arguments, "--gpus=1", "--max-steps=2")
    given = [f"--ckpt-path={trained['checkpoint']}", f"--data={case.data}", "--devices=1"]
    losses, scores = [], []
    for accelerator in ("--accelerator=cpu", "--accelerator=cuda"):
        losses.append(levin.json("test", *given, accelerator)["metrics"]["test_loss"])
        levin.run("predict", *given, accelerator, "--output=scores.npy")
        scores.append(np.load(levin.folder / "scores.npy"))
    assert losses[1] == pytest.approx(losses[0], rel=1e-5)
    np.testing.assert_allclose(scores[1], scores[0], atol=1e-5)


def test_each_rank_takes_its_own_gpu_and_frees_it(levin, two_gpus):
    process = levin.start("fit", *SMALL, "--gpus=2", "--strategy=ddp", "--fast-dev-run")
    levin.finish(process)
    if two_gpus.real:
        query = ["nvidia-smi", "--query-compute-apps=pid", "--format=csv,noheader"]
        pids = subprocess.run(query, capture_output=True, text=True, check=True, timeout=60).stdout.split()
        assert levin.folder.resolve() not in [Path(f"/proc/{pid}/cwd").resolve() for pid in pids]
        report = levin.json("fit", *SMALL, "--gpus=2", "--max-steps=1", "--callbacks=gpu_stats_monitor")
        assert len(monitored(levin.rows(report)[0])) == 2
        return
    closed = two_gpus.closed()
    assert [(gpu["rank"], gpu["card"]) for gpu in closed] == [(0, 0), (1, 1)]
    assert closed[0]["pid"] == process.pid != closed[1]["pid"]
    for gpu in closed:
        assert min(gpu["allocations"], gpu["launches"], gpu["exchanges"]) > 0
        assert (gpu["live_bytes"], gpu["live_objects"], gpu["aborts"]) == (0, 0, 0)


def test_the_monitors_columns_reach_the_csv(levin, gpus):
    report = levin.json("fit", *SMALL, "--gpus=1", "--max-steps=2", "--callbacks=gpu_stats_monitor")
    row = levin.rows(report)[0]
    (gpu,) = monitored(row)
    values = {name.removeprefix(f"gpu_id: {gpu}/"): float(row[name]) for name in row if name.startswith("gpu_id")}
    assert set(values) == {"utilization.gpu (%)", "memory.used (MB)", "memory.free (MB)", "utilization.memory (%)"}
    assert 0 <= values["utilization.gpu (%)"] <= 100
    assert values["memory.used (MB)"] > 0


def test_the_monitor_refuses_no_logger_before_no_gpu(levin, gpus):
    options = ["fit", "--callbacks=gpu_stats_monitor", "--accelerator=cpu"]
    assert "Trainer that has no logger." in levin.refusal(*options, "--logger=false")
    assert "not running on GPU" in levin.refusal(*options)
    assert not (levin.folder / "levin_logs").exists()


def test_running_out_of_memory_says_how_much_and_what_to_change(levin, gpus):
    (levin.folder / "text.txt").write_bytes(b"a" * 2**23)
    wide = ["--model=gpt", "--model.layers=1", "--model.width=1024", "--model.heads=1"]
    result = levin.run("fit", *wide, "--data=text.txt", "--batch-size=60000", "--gpus=1", status=None)
    assert result.returncode in (1, 2)
    assert re.search(r"\d [MGT]iB", result.stderr), result.stderr
    assert "--batch-size" in result.stderr
