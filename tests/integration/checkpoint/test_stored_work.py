"""A property test: no order of starts, resumes, kills and changed options loses a saved step or a kept file."""

import csv
import json
import random
import signal
import time

import pytest
from support.runs import QUIET, SMALL, contents, meddle, ranks, saved_step

BASE = [*SMALL, *QUIET, "--lr-scheduler=constant", "--log-every-n-steps=1", "--val-check-interval=2"]
METRICS = ["val_loss", "train_loss_epoch"]


class Snapshot:
    """What the newest resumable run holds."""

    def __init__(self, root):
        lasts = sorted(root.glob("*/checkpoints/last.safetensors"), key=lambda path: int(path.parts[-3][8:]))
        self.folder = lasts[-1].parents[1]
        self.step = saved_step(lasts[-1])
        with open(self.folder / "metrics.csv", newline="") as file:
            rows = [row for row in csv.DictReader(file) if row.get("train_loss") and int(row["step"]) <= self.step]
        self.losses = [(int(row["step"]), row["train_loss"]) for row in rows]
        self.files = contents(self.folder / "checkpoints")
        self.others = {path: contents(path) for path in root.iterdir() if path != self.folder}
        path = self.folder / "kept_checkpoints.json"
        latest = json.loads(path.read_text()) if path.exists() else None
        self.lists = {
            each["order"]["monitor"]: [kept for kept in each["checkpoints"] if kept["file"] in self.files]
            for each in ([latest, *latest.get("earlier", [])] if latest else [])
        }


class Session:
    def __init__(self, levin, seed):
        self.levin, self.chance, self.root = levin, random.Random(seed), levin.folder / "levin_logs"
        self.top_k = {metric: self.chance.choice([2, 3, -1]) for metric in METRICS}
        self.asked = set()  # The metrics whose k the present folder has stored.
        levin.run("fit", *BASE, "--max-steps=1")
        self.now = Snapshot(self.root)

    def options(self):
        chance = self.chance
        words = [*BASE, f"--max-steps={self.now.step + chance.choice([0, 1, 5, 12, 30])}"]
        words += [f"--optimizer.lr={chance.choice([0.001, 0.05, 0.5])}", *ranks(chance.choice([1, 1, 2]))]
        if chance.random() < 0.3:
            words.append(f"--model-checkpoint.every-n-train-steps={chance.choice([1, 3])}")
        if chance.random() < 0.8:
            metric = chance.choice([METRICS[0], *METRICS])
            words.append(f"--model-checkpoint.monitor={metric}")
            if metric not in self.asked or chance.random() < 0.2:
                words.append(f"--model-checkpoint.save-top-k={self.top_k[metric]}")
        return words

    def start(self, source="last", *more):
        return self.levin.start("fit", *self.options(), f"--ckpt-path={source}", "--json", *more)

    def resume(self):
        return [self.start()]

    def race(self):
        return [self.start(), self.start()]

    def branch(self):
        self.asked = set()
        process = self.start(self.now.folder / "checkpoints/last.safetensors")
        return [self.interrupt(process) if self.chance.random() < 0.5 else process]

    def signal_at_a_step(self):
        number = self.chance.choice([signal.SIGKILL, signal.SIGTERM])
        return [self.start("last", *meddle(step=self.now.step + self.chance.randint(1, 6), signal=number))]

    def kill(self):
        return [self.interrupt(self.start())]

    def interrupt(self, process):
        time.sleep(self.chance.uniform(0, 0.05))
        process.kill()
        return process

    def act(self):
        action = self.chance.choice([self.resume, self.race, self.branch, self.signal_at_a_step, self.kill, self.kill])
        reached = self.now.step
        for process in action():
            result = self.levin.finish(process, status=None)
            assert result.returncode in (0, 143, -signal.SIGKILL) or "another run is writing" in result.stderr
            if result.stdout:
                reached = max(reached, json.loads(result.stdout)["global_step"])
        before, self.now = self.now, Snapshot(self.root)
        self.check(before, self.now, reached)
        self.asked = set(self.now.lists)

    def check(self, before, after, reached):
        assert after.step >= reached
        assert [step for step, _ in after.losses] == list(range(1, after.step + 1))
        assert after.losses[: before.step] == before.losses
        assert all(after.others[path] == files for path, files in before.others.items())
        if after.folder != before.folder:
            assert contents(before.folder / "checkpoints") == before.files
            return
        for metric, entries in before.lists.items():
            for kept in entries:
                if kept["file"] not in after.files:
                    self.check_displaced(metric, kept, after)
                elif kept["step"] < before.step:
                    assert after.files[kept["file"]] == before.files[kept["file"]]

    def check_displaced(self, metric, kept, after):
        """Only k better files may take one's place. A kill may have left the newest of them unlisted."""
        better = sum(each["value"] <= kept["value"] for each in after.lists[metric])
        listed = {each["file"] for entries in after.lists.values() for each in entries}
        unlisted = any(name.startswith("epoch=") and name not in listed for name in after.files)
        assert 0 < self.top_k[metric] <= better + unlisted


@pytest.mark.parametrize("seed", [*range(2), *(pytest.param(seed, marks=pytest.mark.release) for seed in range(2, 40))])
def test_no_saved_step_and_no_kept_file_is_ever_lost(levin, seed):
    session = Session(levin, seed)
    for _ in range(30):
        session.act()
