"""Scripts and notebooks, on two ranks, against Lightning's DDP."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import pytest
import torch
from levin import Trainer, UnsupportedError
from lightning_modules import NO_FILES, Classifier, L, Points, fit, loader
from support.command import SOURCE, wait_until
from support.ranks import Host

pytestmark = [pytest.mark.peers, pytest.mark.filterwarnings("ignore")]
SCRIPT = Path(__file__).with_name("script.py")
DDP = {"strategy": "ddp", "devices": 2, "max_epochs": 2}


def run_script(levin, *words, arguments=DDP, trouble=(), **run):
    # The ranks share standard error, and an unbuffered Python would mix their lines.
    env = {name: os.environ[name] for name in ("PATH", "PYTHONPATH")} | {"PYTHONUNBUFFERED": ""}
    return levin.run(*words, SCRIPT, "levin", json.dumps(arguments), *trouble, program=sys.executable, env=env, **run)


def check_ranks(folder, environment, local_ranks=(0, 1)):
    expected, _ = fit(L.Trainer, Classifier, **DDP | {"strategy": "ddp_fork"})
    trainer = L.Trainer(**NO_FILES)
    [tested] = trainer.test(expected, Points(), verbose=False)
    classes = torch.cat([each["class"] for each in trainer.predict(expected, Points().test_dataloader())]).tolist()
    for rank, local_rank in enumerate(local_ranks):
        found = json.loads((folder / f"rank_{rank}.json").read_text())
        weights = torch.nn.utils.parameters_to_vector(expected.parameters())
        assert found["weights"] == pytest.approx(weights.tolist(), abs=1e-5)
        assert found["test"] == pytest.approx(tested, abs=1e-5)
        assert found["predicted"] == classes[rank::2]
        told = [found["strategy"][key] for key in ("name", "environment", "local_rank", "root_device")]
        assert told == ["ddp", environment, str(local_rank), "cpu"]
    # Once on each node, for each of the three calls.
    assert len((folder / "prepared").read_text().split()) == 3 * local_ranks.count(0)


@pytest.mark.release
def test_ddp_from_a_script(levin):
    run_script(levin)
    check_ranks(levin.folder, "local")


@pytest.mark.release
def test_an_exception_on_one_rank_ends_the_other_with_its_text(levin):
    stderr = run_script(levin, trouble=["setup"], status=1, timeout=240).stderr
    assert "\nKeyError: 'no such column'" in stderr
    assert "LevinError: rank 1 raised KeyError: 'no such column'" in stderr


@pytest.mark.release
@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, -signal.SIGINT), (signal.SIGTERM, 143)])
def test_a_signal_to_all_ranks_and_loader_workers_saves(levin, number, status):
    env = {name: os.environ[name] for name in ("PATH", "PYTHONPATH")}
    arguments = json.dumps(DDP | {"max_epochs": -1, "enable_checkpointing": True})
    process = levin.start(SCRIPT, "levin", arguments, "workers", program=sys.executable, env=env)
    wait_until(lambda: list(levin.folder.glob("levin_logs/*/checkpoints/previous.safetensors")), 300)
    os.killpg(process.pid, number)
    assert re.search(f"stopped by {number.name} at step \\d+. Saved ", levin.finish(process, status).stderr)


@pytest.mark.release
def test_a_one_layer_module_has_a_fast_dev_run_under_ddp(levin):
    code = """
import levin, torch, pytorch_lightning as L
class Model(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(32, 2)
    def training_step(self, batch, batch_idx):
        return {"loss": self.layer(batch).sum()}
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)
    def train_dataloader(self):
        return torch.utils.data.DataLoader(torch.randn(64, 32))
trainer = levin.Trainer(accelerator="cpu", devices=2, strategy="ddp", fast_dev_run=True)
trainer.fit(Model())
chosen = trainer.strategy
print(f"{chosen.name} {chosen.local_rank} {chosen.root_device} {trainer.global_step}\\n", end="")
"""
    env = {name: os.environ[name] for name in ("PATH", "PYTHONPATH")}
    stdout = levin.run("-c", code, program=sys.executable, env=env).stdout
    assert sorted(stdout.splitlines()) == ["ddp 0 cpu 1", "ddp 1 cpu 1"]
    assert not (levin.folder / "levin_logs").exists()


@pytest.mark.release
@pytest.mark.parametrize("strategy", ["ddp", "ddp_spawn"])
def test_under_torchrun(levin, require, strategy):
    with Host(require) as host:
        torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
        run_script(levin, *torchrun, arguments=DDP | {"strategy": strategy}, prefix=host.prefix, timeout=600)
    check_ranks(levin.folder, "torchelastic")


@pytest.mark.release
@pytest.mark.parametrize(("strategy", "nodes"), [("ddp", 2), ("ddp_spawn", 1)])
def test_under_srun(levin, require, strategy, nodes):
    require(shutil.which("srun"), "Slurm is missing (Debian: slurm-wlm munge)")
    sandbox = SOURCE / "tests" / "cluster" / "slurm-sandbox"
    arguments = DDP | {"strategy": strategy, "num_nodes": nodes, "devices": 2 // nodes}
    with Host(require) as host, tempfile.TemporaryDirectory(prefix="levin-slurm-") as folder:
        inside = [*host.prefix, "env", f"SLURM_CONF={folder}/slurm.conf"]
        try:
            subprocess.run([*inside, sandbox, "up", folder], check=True, timeout=120)
            run_script(levin, arguments=arguments, prefix=[*inside, "srun", f"-N{nodes}", "-n2"], timeout=600)
        finally:
            subprocess.run([*inside, sandbox, "down", folder], check=True, timeout=120)
    check_ranks(levin.folder, "slurm", (0, 0) if nodes == 2 else (0, 1))


@pytest.mark.release
def test_a_notebook_forks_its_ranks_while_other_threads_run(monkeypatch):
    """A kernel has threads of its own, and one of them may hold the GIL at the fork."""
    monkeypatch.setattr(sys, "ps1", ">>> ", raising=False)
    with pytest.raises(UnsupportedError, match="interactive program.*ddp_spawn"):
        Trainer(**NO_FILES, strategy="ddp", devices=2)
    trainer = Trainer(**NO_FILES, devices=2, max_steps=2, options={"timeout": 60})
    assert trainer.strategy.name == "ddp_spawn"
    done = threading.Event()

    def keep_busy():
        while not done.is_set():
            pass

    module, busy = Classifier(), threading.Thread(target=keep_busy)
    module.on_train_start = busy.start
    try:
        trainer.fit(module, loader())
    finally:
        done.set()
    assert trainer.global_step == 2
