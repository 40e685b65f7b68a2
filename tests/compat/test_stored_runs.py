"""What each release stored opens whole, and its runs end as they did."""

import csv
import json
import platform
import shutil

import pytest
from recipes import PORTABLE, RECIPES, provide_inputs
from support import tensors
from support.abi import RELEASES
from support.ranks import has_plugin

LAST = "checkpoints/last.safetensors"


@pytest.fixture(params=RECIPES)
def name(request, levin, require):
    needs = RECIPES[request.param].needs
    require(not needs or has_plugin(needs), f"Levin was built without {needs}")
    provide_inputs(request.param, levin.folder)
    return request.param


def recorded(name, path):
    return RELEASES[RECIPES[name].release] / "runs" / name / path


def assert_ends_as_recorded(levin, name, report, exact=True):
    result = json.loads(recorded(name, "result.json").read_text())
    assert report["global_step"] == result["global_step"]
    assert result["samples"].items() <= report["samples"].items()
    assert {key: report["metrics"][key] for key in result["metrics"]} == pytest.approx(result["metrics"], rel=1e-4)
    actual = tensors.load(levin.folder / report["checkpoint"])
    expected = tensors.load(recorded(name, f"finished/{LAST}"))
    tensors.assert_same(actual, expected, 1e-5)
    # Other architectures fuse a product with its sum, which rounds differently.
    if exact and RECIPES[name].exact and platform.machine() == "x86_64":
        tensors.assert_same(actual, expected)


def test_a_run_from_step_0_has_the_same_initial_weights_order_and_dropout(levin, name):
    assert_ends_as_recorded(levin, name, levin.json("fit", *RECIPES[name].starting(), *PORTABLE))


def test_a_checkpoint_resumes_to_the_same_bits(levin, name):
    stopped = f"--ckpt-path={recorded(name, f'stopped/{LAST}')}"
    run = levin.run("fit", stopped, *RECIPES[name].resuming(), *PORTABLE, "--json")
    assert "warning" not in run.stderr
    assert_ends_as_recorded(levin, name, json.loads(run.stdout))


def test_a_checkpoint_resumes_sharded_on_this_processors_own_kernels(levin, name):
    stopped = f"--ckpt-path={recorded(name, f'stopped/{LAST}')}"
    layout = ["--accelerator=cpu", "--strategy=ddp_fully_sharded", "--devices=2", "--threads=1"]
    assert_ends_as_recorded(levin, name, levin.json("fit", stopped, *RECIPES[name].resuming(), *layout), exact=False)


def test_a_stored_configuration_repeats_its_run(levin, name):
    report = levin.json("fit", f"--config={recorded(name, 'finished/hparams.yaml')}")
    assert_ends_as_recorded(levin, name, report)


def test_a_run_folder_is_continued_with_its_log_and_kept_checkpoints(levin):
    provide_inputs("table", levin.folder)
    folder = shutil.copytree(recorded("table", "stopped"), levin.folder / "levin_logs" / "version_0")
    report = levin.json("fit", "--ckpt-path=last", *RECIPES["table"].resuming(), *PORTABLE)
    assert levin.folder / report["run_dir"] == folder
    assert_ends_as_recorded(levin, "table", report)

    with recorded("table", "finished/metrics.csv").open() as file:
        for row, expected in zip(levin.rows(report), csv.DictReader(file), strict=True):
            for key, cell in expected.items():
                assert row[key] == cell or float(row[key]) == pytest.approx(float(cell), rel=1e-4), key
    kept = json.loads((folder / "kept_checkpoints.json").read_text())
    expected = json.loads(recorded("table", "finished/kept_checkpoints.json").read_text())
    for entry, old in zip(kept["checkpoints"], expected["checkpoints"], strict=True):
        assert {key: entry[key] for key in old} == pytest.approx(old, rel=1e-4)
        assert (folder / "checkpoints" / entry["file"]).exists()
