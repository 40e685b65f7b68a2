"""Whatever goes wrong, the last good checkpoint stays whole, and a bad one is refused by name."""

import os
import random
import resource
import shutil
import struct
import subprocess

import numpy as np
import pytest
from support import tensors
from support.runs import QUIET, SMALL, ranks


@pytest.fixture
def checkpoint(levin):
    return levin.folder / levin.json("fit", *SMALL, *QUIET, "--max-steps=3")["checkpoint"]


def refusal_of(levin, data, *options):
    (levin.folder / "bad.safetensors").write_bytes(data)
    message = levin.refusal("fit", "--ckpt-path=bad.safetensors", *options)
    assert "bad.safetensors" in message and message.count("\n") == 1
    return message


def test_one_flipped_bit_anywhere_is_refused(levin, checkpoint):
    data = checkpoint.read_bytes()
    (header,) = struct.unpack_from("<Q", data)
    chance = random.Random(1)
    places = [0, 7, 8, 45, header + 7, len(data) - 1, *chance.sample(range(header), 25)]
    for place in [*places, *chance.sample(range(header, len(data)), 5)]:
        damaged = bytearray(data)
        damaged[place] ^= 1 << chance.randrange(8)
        refusal_of(levin, damaged)


def test_a_truncated_or_padded_file_is_refused(levin, checkpoint):
    data = checkpoint.read_bytes()
    for size in (0, 5, 8, 200, len(data) - 1):
        refusal_of(levin, data[:size])
    refusal_of(levin, data + b"\0")


def test_a_newer_format_is_refused_with_its_version(levin, checkpoint):
    newer = checkpoint.read_bytes().replace(b'"levin.version":"1"', b'"levin.version":"7"')
    assert "format version 7" in refusal_of(levin, newer)


def test_another_models_checkpoint_is_refused(levin, checkpoint):
    data = checkpoint.read_bytes()
    assert "--model=mlp, not of --model=cnn" in refusal_of(levin, data, "--model=cnn")
    assert "--optimizer=adamw, not of --optimizer=sgd" in refusal_of(levin, data, "--optimizer=sgd")
    message = levin.refusal("test", f"--ckpt-path={checkpoint}", "--model.hidden=17,8")
    assert "layers.1" in message and "[9" in message and "[8" in message


def test_plain_weights_are_no_checkpoint(levin, checkpoint):
    plain = tensors.save(levin.folder / "plain.safetensors", tensors.weights(checkpoint))
    assert "--init-weights" in refusal_of(levin, plain.read_bytes())


@pytest.mark.parametrize("layout", [ranks(1), ranks(3), ranks(2, "ddp_spawn")])
def test_a_file_size_limit_fails_with_path_and_cause_and_loses_nothing(levin, layout):
    wide = [*SMALL, *QUIET, "--model.hidden=256,256"]
    last = levin.folder / levin.json("fit", *wide, "--max-steps=3")["checkpoint"]
    before = last.read_bytes()

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) // 2,) * 2)

    message = levin.run("fit", "--ckpt-path=last", *QUIET, *layout, status=1, preexec_fn=limit).stderr
    assert "checkpoints/last.safetensors: File too large" in message
    assert last.read_bytes() == before
    assert [path.name for path in last.parent.iterdir()] == [last.name]


def test_a_folder_that_cannot_be_made_fails_with_path_and_cause(levin):
    (levin.folder / "file").touch()
    result = levin.run("fit", *SMALL, *QUIET, *ranks(2), "--default-root-dir=file/runs", status=1)
    assert "file/runs: Not a directory" in result.stderr


@pytest.fixture
def small_disk(levin, require):
    disk = levin.folder / "disk"
    disk.mkdir()
    mounts = (
        os.geteuid() == 0 and subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "none", disk]).returncode == 0
    )
    require(mounts, "mounting a small disk needs root")
    yield disk
    subprocess.run(["umount", disk], check=True)


@pytest.mark.cluster
@pytest.mark.parametrize("cause", ["No space left on device", "Read-only file system"])
def test_a_full_or_read_only_disk_fails_on_all_ranks_and_loses_nothing(levin, small_disk, cause):
    options = [*SMALL, *QUIET, "--model.hidden=128,128", "--default-root-dir=disk", "--ckpt-path=last"]
    last = levin.folder / levin.json("fit", *options, "--max-steps=3")["checkpoint"]
    before = last.read_bytes()
    if "space" in cause:
        (small_disk / "filler").write_bytes(bytes(shutil.disk_usage(small_disk).free - len(before) // 2))
    else:
        subprocess.run(["mount", "-o", "remount,ro", small_disk], check=True)
    by_hand = {"WORLD_SIZE": 2, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 20000 + os.getpid() % 9000}
    for process in [levin.start("fit", *options, env=by_hand | {"RANK": rank}) for rank in (0, 1)]:
        message = levin.finish(process, status=1).stderr
        assert "disk/levin_logs/version_0" in message and cause in message
    assert last.read_bytes() == before


@pytest.mark.parametrize("layout", [ranks(1), ranks(2)])
def test_a_run_that_diverges_names_the_step_and_keeps_a_good_checkpoint(levin, layout):
    wild = ["--optimizer=sgd", "--optimizer.lr=1e9", "--lr-scheduler=constant", "--max-epochs=9"]
    every = "--model-checkpoint.every-n-train-steps=1"
    message = levin.run("fit", *SMALL, *QUIET, *layout, *wild, every, status=1).stderr.splitlines()[-1]
    saved = levin.json("test", "--ckpt-path=last")
    assert "not finite" in message and f"step {saved['global_step'] + 1}" in message
    assert all(np.isfinite(tensor).all() for tensor in tensors.load(levin.folder / saved["checkpoint"]).values())


def test_weights_that_are_not_finite_are_never_saved(levin, checkpoint):
    before = checkpoint.read_bytes()
    result = levin.run("fit", "--ckpt-path=last", "--lr-scale=1e300", "--max-steps=4", *QUIET, status=1)
    assert "is not finite after step 4" in result.stderr
    assert checkpoint.read_bytes() == before


@pytest.mark.peers
def test_python_safetensors_opens_a_checkpoint(checkpoint):
    from safetensors import safe_open

    with safe_open(checkpoint, "numpy") as file:
        assert file.metadata()["levin.version"] == "1"
        assert file.get_tensor("layers.0.weight").shape == (17, 11)
        tensors.assert_same({name: file.get_tensor(name) for name in file.keys()}, tensors.load(checkpoint))  # noqa: SIM118


@pytest.mark.parametrize("layout", [ranks(1), ranks(2, "fsdp")])
@pytest.mark.parametrize("saves", [True, False])
def test_moments_that_overflow_under_a_finite_loss_stop_the_run_at_that_step(levin, layout, saves):
    """Sample 19, of step 5, has a gradient whose square is beyond a float's range."""
    x = np.ones((400, 3), np.float32)
    x[19] = 1e25 * np.float32([1, -1, 1])
    np.savez(levin.folder / "data.npz", x=np.vstack([x[:18], x[19], x[19:]]), y=np.arange(400) % 2)
    options = ["--data=data.npz", "--shuffle=false", "--global-batch-size=4", f"--enable-checkpointing={saves}"]
    message = levin.run("fit", *options, "--model.hidden=", *QUIET, *layout, status=1).stderr
    assert "the optimizer's state is not finite after step 5." in message
