"""The GPUs that a test runs on: the stand-in's, or real ones when tests/gpu/run says so."""

import json
import os
import re
from pathlib import Path

from support.command import BUILD

STANDIN = BUILD / "tests" / "gpu" / ".libs" / "standin.so"
STANDIN_NAMES = (
    "libcuda.so.1", "libcublasLt.so.12", "libcublasLt.so.13", "libcudnn.so.8", "libcudnn.so.9", "libnccl.so.2",
    "libnvidia-ml.so.1", "libnvrtc.so.12", "libnvrtc.so.13",
)  # fmt: skip


def library_path(*first):
    """LD_LIBRARY_PATH for Levin alone: a carried build's libraries must not reach Python or PyTorch."""
    folders = [*first, os.environ.get("LEVIN_GPU_LIBRARIES"), os.environ.get("LD_LIBRARY_PATH")]
    return ":".join(str(folder) for folder in folders if folder)


def link_standin(folder):
    folder.mkdir()
    for name in STANDIN_NAMES:
        (folder / name).symlink_to(STANDIN.resolve())
    return folder


class Gpus:
    """Points a Levin command at real GPUs, or at the stand-in if `real` is 0."""

    def __init__(self, levin, real):
        self.real = real
        self.count = real or int(levin.env.get("STANDIN_DEVICES", "2"))
        self.report = levin.folder / "standin.jsonl"
        if shared := os.environ.get("LEVIN_GPU_CACHE"):  # So that tests/gpu/run compiles each kernel once.
            levin.env["LEVIN_CACHE"] = shared
        if real:
            levin.env["LD_LIBRARY_PATH"] = library_path()
        else:
            levin.env.pop("CUDA_VISIBLE_DEVICES", None)
            levin.env["LD_LIBRARY_PATH"] = library_path(link_standin(levin.folder / "standin"))
            levin.env["STANDIN_REPORT"] = str(self.report)

    def closed(self):
        """What the stand-in recorded for each GPU that was closed since the last call, by rank."""
        lines = self.report.read_text().splitlines() if self.report.exists() else []
        self.report.unlink(missing_ok=True)
        return sorted(map(json.loads, lines), key=lambda gpu: gpu["rank"])

    def assert_all_freed(self):
        for gpu in self.closed():
            assert (gpu["live_bytes"], gpu["live_objects"]) == (0, 0), gpu


def monitored(row):
    """The GPU ids among a row's columns."""
    return sorted({int(found[1]) for name in row if (found := re.match(r"gpu_id: (\d+)/", name))})


def has_driver():
    return Path("/proc/driver/nvidia").exists() or Path("/dev/nvidiactl").exists() or Path("/dev/dxg").exists()
