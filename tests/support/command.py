"""Runs the built `levin` command, and reads what a run leaves."""

import contextlib
import csv
import json
import os
import signal
import subprocess
import time
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("LEVIN_BUILD", SOURCE)).absolute()
PROGRAM = BUILD / "bin" / "levin"
PLUGINS = BUILD / "plugins" / ".libs"

# The tests may themselves run under a launcher, which must not leak into them.
LAUNCHER_PREFIXES = (
    "SLURM_", "OMPI_", "PMI_", "PMIX_", "TORCHELASTIC_", "HOROVOD_", "LSB_", "JSM_", "PET_", "KUBERNETES_",
    "MASTER_", "LEVIN_", "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "GROUP_RANK", "NODE_RANK",
    "SLURMD_", "PALS_", "MV2_", "FLUX_", "ALPS_", "PBS_", "AWS_BATCH_", "SKYPILOT_", "OMP_", "GOMP_", "GLOO_",
)  # fmt: skip


class Levin:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(LAUNCHER_PREFIXES)}
        self.env["XDG_DATA_HOME"] = str(self.folder / "xdg")
        self.env["LEVIN_CACHE"] = str(self.folder / ".cache")
        self.started = []
        self.timeout = 120  # Seconds that a command may take.

    def start(self, *arguments, env=None, prefix=(), program=PROGRAM, **popen):
        """Starts the command in a process group of its own, behind the words of `prefix`."""
        process = subprocess.Popen(
            [str(word) for word in (*prefix, program, *arguments)],
            cwd=self.folder,
            env=self.env | {name: str(value) for name, value in (env or {}).items()},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
            start_new_session=True,
            **popen,
        )
        self.started.append(process)
        return process

    def finish(self, process, status=0, timeout=None):
        """Waits for the end and checks the exit status, unless that is None."""
        stdout, stderr = process.communicate(timeout=timeout or self.timeout)
        assert status is None or process.returncode == status, f"exit status {process.returncode}:\n{stderr}"
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)

    def run(self, *arguments, status=0, timeout=None, **start):
        return self.finish(self.start(*arguments, **start), status, timeout)

    def json(self, *arguments, **run):
        return json.loads(self.run(*arguments, "--json", **run).stdout)

    def refusal(self, *arguments, **run):
        """The message with which the command exits 2."""
        return self.run(*arguments, status=2, **run).stderr

    def rows(self, report):
        """The rows of a run's metrics.csv."""
        with open(self.folder / report["run_dir"] / "metrics.csv", newline="") as file:
            return list(csv.DictReader(file))

    def losses(self, report):
        """Each logged step's loss; give the run --log-every-n-steps=1 for all of them."""
        return [float(row["train_loss"]) for row in self.rows(report) if row.get("train_loss")]

    def close(self):
        for process in self.started:
            if process.returncode is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.communicate(timeout=30)


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.005)
    return value
