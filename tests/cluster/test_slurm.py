"""A real Slurm of two nodes, inside a network namespace."""

import importlib.util
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest
from support import tensors
from support.command import PROGRAM, wait_until
from support.jobs import JobFiles
from support.mpich import build_with_mpich
from support.parity import Case, assert_parity
from support.ranks import ENDLESS, TINY, TROUBLE, Host, await_end, has_plugin, pids, places, trouble

pytestmark = pytest.mark.cluster
SANDBOX = Path(__file__).with_name("slurm-sandbox")


@pytest.fixture
def cluster(require):
    require(shutil.which("srun"), "Slurm is missing (Debian: slurm-wlm munge)")
    require(has_plugin("collective_gloo"), "Levin was built without Gloo")
    # Not under pytest's folder, whose path is too long for a socket.
    with Host(require) as host, tempfile.TemporaryDirectory(prefix="levin-slurm-") as folder:
        try:
            subprocess.run([*host.prefix, SANDBOX, "up", folder], check=True, timeout=120)
            yield [*host.prefix, "env", f"SLURM_CONF={folder}/slurm.conf"]
        finally:
            subprocess.run([*host.prefix, SANDBOX, "down", folder], check=True, timeout=120)


def slurm(levin, cluster, program, *arguments):
    return levin.run(*arguments, prefix=cluster, program=program).stdout.strip()


def sbatch(levin, cluster, *arguments):
    return slurm(levin, cluster, "sbatch", "--parsable", "--output=out", "--error=err", *arguments)


def submit(levin, cluster, options, *command):
    (levin.folder / "job.sh").write_text(f"#!/bin/sh\nexec {shlex.join(map(str, command))}\n")
    return sbatch(levin, cluster, *options.split(), "job.sh")


def await_job(levin, cluster, job, exit_status=0):
    """Returns what Slurm knows of the job in the end."""

    def ended():
        shown = slurm(levin, cluster, "scontrol", "show", "job", job)
        return ("JobState=COMPLETED" in shown or "JobState=FAILED" in shown) and shown

    shown = wait_until(lambda: ended() or time.sleep(0.2), 120)
    assert f"ExitCode={exit_status}:0" in shown, (levin.folder / "err").read_text()
    return shown


@pytest.mark.parametrize(
    ("srun", "options", "expected", "collective"),
    [
        ("-N2 -n4", [], [(0, 0), (0, 1), (1, 0), (1, 1)], "gloo"),
        ("-N2 -n3", [], [(0, 0), (0, 1), (1, 0)], "gloo"),
        ("-N2 -n3 --distribution=cyclic", ["--strategy=fsdp"], [(0, 0), (1, 0), (0, 1)], "gloo"),
        ("-N2 -n2", ["--devices=2"], [(0, 0), (0, 1), (1, 0), (1, 1)], "gloo"),
        ("-n3 -m arbitrary -w 127.0.0.2,127.0.0.1,127.0.0.2", [], [(1, 0), (0, 0), (1, 1)], "gloo"),
        ("-N2 -n2 --mpi=pmi2", [], [(0, 0), (1, 0)], "gloo"),
        ("-N2 -n2 --mpi=cray_shasta", [], [(0, 0), (1, 0)], "gloo"),
        ("-N1 -n2 --mpi=pmi2", ["--strategy=ddp_spawn"], [(0, 0), (0, 1)], "shm"),
    ],
)
def test_srun_gives_the_weights_of_one_process(levin, cluster, srun, options, expected, collective):
    tasks = ["--ntasks-per-node=2"] if srun == "-N2 -n4" else []
    report = assert_parity(levin, "mlp", "sgd", *TROUBLE, *options, prefix=[*cluster, "srun", *srun.split(), *tasks])
    assert (report["environment"], report["collective"], report["world_size"]) == ("slurm", collective, len(expected))
    assert [(place["node_rank"], place["local_rank"]) for place in places(levin, len(expected))] == expected


def test_a_list_of_nodes_beats_the_host_file(levin, cluster):
    (levin.folder / "hosts").write_text("nowhere\n")
    srun = [*cluster, "SLURM_HOSTFILE=hosts", "srun", "-N2", "-w", "127.0.0.1,127.0.0.2"]
    assert assert_parity(levin, "mlp", "sgd", prefix=srun)["world_size"] == 2


def test_a_heterogeneous_step_whose_first_part_is_on_the_last_node(levin, cluster):
    case = Case(levin.folder, "mlp")
    command = [PROGRAM, "fit", *case.arguments, "--json"]
    words = ["-n1", "-w", "127.0.0.2", *command, ":", "-n2", "-w", "127.0.0.1", *command]
    report = json.loads(slurm(levin, cluster, "srun", *words))
    assert report["world_size"] == 3
    case.check(levin, report)


def test_the_task_count_of_pals_is_read_from_the_file_that_slurm_writes_for_it(levin, cluster):
    without_slurm = ["sh", "-c", 'exec env -i $(env | grep ^PALS_) "$@" >plan-$PALS_RANKID', "sh"]
    levin.run("plan", "--json", prefix=[*cluster, "srun", "--mpi=cray_shasta", "-N2", "-n3", *without_slurm])
    plans = [json.loads((levin.folder / f"plan-{rank}").read_text()) for rank in range(3)]
    assert [(plan["environment"], plan["global_rank"], plan["world_size"]) for plan in plans] == [
        ("mpi", rank, 3) for rank in range(3)
    ]


def in_terminal(levin, cluster, options, *command, typed="", status=0):
    """Runs `srun --pty` on a terminal into which `typed` is entered."""
    (levin.folder / "typed").write_text(typed)
    srun = shlex.join(map(str, ["srun", *options.split(), "--pty", *command]))
    prefix = [*cluster, "sh", "-c", 'exec "$@" <typed', "sh"]
    return levin.run("-qec", srun, "/dev/null", program="script", prefix=prefix, status=status).stdout


def test_a_command_that_is_typed_into_a_pty_shell_starts_its_own_ranks(levin, cluster):
    case = Case(levin.folder, "mlp")
    command = shlex.join(map(str, [PROGRAM, "fit", *case.arguments, "--json"]))
    typed = f"{command} >own; srun --overlap -n2 sh -c {shlex.quote(command + '; true')} >nested; exit\n"
    assert "warning" not in in_terminal(levin, cluster, "-N1 -n3 --mpi=pmi2", "bash", "--norc", typed=typed)
    for name, ranks in (("own", 3), ("nested", 2)):
        report = json.loads((levin.folder / name).read_text())
        assert report["world_size"] == ranks
        case.check(levin, report)


def test_a_pty_shell_on_two_nodes_is_told_to_use_srun(levin, cluster):
    shown = in_terminal(levin, cluster, "-N2 -n2", "bash", "--norc", typed=f"{PROGRAM} fit; exit\n", status=2)
    assert f"srun --overlap {PROGRAM} fit" in shown


@pytest.mark.parametrize(("wrapper", "warns"), [([], False), (["sh", "-c", '"$@"; exit', "sh"], True)])
def test_tasks_that_all_run_levin_under_pty_join(levin, cluster, wrapper, warns):
    shown = in_terminal(levin, cluster, "-n2", *wrapper, PROGRAM, "fit", *TINY, "--json")
    assert '"world_size": 2' in shown
    assert ("srun --pty started 2 tasks" in shown) == warns


def test_a_batch_script_that_is_submitted_from_a_step_is_not_taken_for_it(levin, cluster):
    (levin.folder / "job.sh").write_text(f"#!/bin/sh\n{PROGRAM} plan --json\n")
    once = '[ "$SLURM_PROCID" != 0 ] || sbatch --parsable --output=out --error=err -N1 -n3 job.sh'
    await_job(levin, cluster, slurm(levin, cluster, "srun", "-N1", "-n2", "sh", "-c", once))
    assert json.loads((levin.folder / "out").read_text())["world_size"] == 3


def test_ranks_that_are_started_by_hand_in_a_batch_script_join(levin, cluster):
    case = Case(levin.folder, "mlp")
    command = shlex.join(map(str, [PROGRAM, "fit", *case.arguments, "--json"]))
    script = f"export WORLD_SIZE=2 MASTER_ADDR=127.0.0.1 MASTER_PORT=29500; RANK=1 {command} & RANK=0 {command}"
    await_job(levin, cluster, submit(levin, cluster, "-N1 -n1", "sh", "-c", script))
    report = json.loads((levin.folder / "out").read_text())
    assert (report["environment"], report["world_size"]) == ("slurm", 2)
    case.check(levin, report)


def test_srun_with_pmix_uses_mpi(levin, cluster, require):
    require(has_plugin("collective_mpi"), "Levin was built without MPI")
    env = {"OMPI_MCA_btl": "tcp,self", "OMPI_MCA_btl_tcp_if_include": "lo"}
    report = assert_parity(levin, "mlp", "sgd", prefix=[*cluster, "srun", "--mpi=pmix", "-N2", "-n3"], env=env)
    assert (report["environment"], report["collective"], report["world_size"]) == ("slurm", "mpi", 3)


@pytest.mark.release
def test_srun_with_pmi2_uses_mpich_when_asked(levin, cluster, require, tmp_path):
    _, tree = build_with_mpich(require, tmp_path)
    options = [f"--plugin-dir={tree / 'plugins' / '.libs'}", "--collective=mpi"]
    srun = [*cluster, "srun", "--mpi=pmi2", "-N2", "-n3"]
    report = assert_parity(levin, "mlp", "sgd", *options, prefix=srun, env={"UCX_TLS": "self,sm,tcp"})
    assert (report["environment"], report["collective"], report["world_size"]) == ("slurm", "mpi", 3)


def test_torchrun_inside_srun_gives_the_ranks(levin, cluster, require):
    require(importlib.util.find_spec("torch"), "PyTorch is missing")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=2"]
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:29400", "--rdzv-id=7", "--no-python"]
    report = assert_parity(levin, "mlp", "sgd", prefix=[*cluster, "srun", "-N2", "-n2", *torchrun, *rendezvous])
    assert (report["environment"], report["world_size"]) == ("torchelastic", 4)


def test_a_batch_script_on_one_node_starts_its_own_ranks(levin, cluster):
    case = Case(levin.folder, "mlp")
    await_job(levin, cluster, submit(levin, cluster, "-N1 -n3", PROGRAM, "fit", *case.arguments, "--json"))
    report = json.loads((levin.folder / "out").read_text())
    assert (report["environment"], report["world_size"]) == ("slurm", 3)
    case.check(levin, report)


def test_a_batch_script_on_two_nodes_is_told_to_use_srun(levin, cluster):
    await_job(levin, cluster, submit(levin, cluster, "-N2 -n2", PROGRAM, "fit", "--max-steps=1"), exit_status=2)
    assert f"srun {PROGRAM} fit --max-steps=1" in (levin.folder / "err").read_text()


@pytest.mark.parametrize(
    ("script", "target", "ranks_by_node"), [("train.sbatch", [], [2, 2]), ("one-node.sbatch", ["--batch"], [4])]
)
def test_the_manuals_job_is_signalled_requeued_once_and_finishes_its_own_run(
    levin, cluster, script, target, ranks_by_node
):
    files = JobFiles(levin, "clusters/slurm.md", *trouble(0, "await-signal"))
    job = sbatch(levin, [*cluster, f"PATH={files.env['PATH']}"], script)
    wait_until((levin.folder / "troubled").exists)
    # A neighbour's run, which is newer.
    levin.run("fit", *TINY)
    slurm(levin, cluster, "scancel", "--signal=USR1", *target, job)
    wait_until(lambda: "Restarts=1" in slurm(levin, cluster, "scontrol", "show", "job", job) or time.sleep(0.2))
    levin.run("fit", *TINY)
    assert "Restarts=1" in await_job(levin, cluster, job)
    stderr = (levin.folder / "err").read_text()
    assert stderr.count("requeueing Slurm job") == 1
    assert "version_0/checkpoints/last.safetensors at step " in stderr
    files.check(ranks_by_node)


@pytest.mark.parametrize("signalled", [0, 1])
def test_each_fit_of_a_requeued_script_finishes_its_own_run(levin, cluster, signalled):
    fits = [[*TINY, "--max-epochs=3", f"--seed={seed}", f"--optimizer.lr={seed / 100}"] for seed in (1, 2)]
    lines = []
    for number, fit in enumerate(fits):
        pause = [*TROUBLE, *trouble(0, "await-signal")] if number == signalled else []
        lines.append(f"srun {shlex.join(map(str, [PROGRAM, 'fit', *fit, *pause, '--json']))} >report-{number}")
    job = submit(levin, cluster, "-N1 -n2 --requeue --open-mode=append", "sh", "-ec", "\n".join(lines))
    wait_until((levin.folder / "troubled").exists)
    slurm(levin, cluster, "scancel", "--signal=USR1", job)
    wait_until(lambda: "Restarts=1" in slurm(levin, cluster, "scontrol", "show", "job", job) or time.sleep(0.2))
    await_job(levin, cluster, job)
    assert f"version_{signalled}/checkpoints/last.safetensors at step " in (levin.folder / "err").read_text()
    assert sorted(run.name for run in levin.folder.glob("levin_logs/version_*")) == ["version_0", "version_1"]
    for number, fit in enumerate(fits):
        report = json.loads((levin.folder / f"report-{number}").read_text())
        assert report["run_dir"] == f"levin_logs/version_{number}"
        alone = levin.json("fit", *fit, "--devices=2", "--default-root-dir=alone")
        tensors.assert_same(*(tensors.load(levin.folder / run["checkpoint"]) for run in (report, alone)))


def test_a_cancelled_job_saves_and_stays_away(levin, cluster):
    files = JobFiles(levin, "clusters/slurm.md", *trouble(0, "await-signal"))
    job = sbatch(levin, [*cluster, f"PATH={files.env['PATH']}"], "train.sbatch")
    wait_until((levin.folder / "troubled").exists)
    slurm(levin, cluster, "scancel", job)
    wait_until(lambda: not slurm(levin, cluster, "squeue", "--noheader") or time.sleep(0.2))
    finished = levin.run("fit", *files.case.arguments, "--ckpt-path=last", "--json")
    assert "last.safetensors at step " in finished.stderr, (levin.folder / "err").read_text()
    files.case.check(levin, json.loads(finished.stdout))


def test_only_the_signalled_task_of_an_array_is_requeued(levin, cluster):
    """That is the last one, which shares its number with the whole array."""
    case = Case(levin.folder, "mlp")
    command = shlex.join(map(str, [PROGRAM, "fit", *case.arguments, *TROUBLE, *trouble(0, "await-signal"), "--json"]))
    script = f'if [ "$SLURM_ARRAY_TASK_ID" = 1 ]; then exec sleep 600; else exec srun {command}; fi'
    job = submit(levin, cluster, "--array=1-2 -n2 --requeue", "sh", "-c", script)
    wait_until((levin.folder / "troubled").exists)
    slurm(levin, cluster, "scancel", "--signal=USR1", f"{job}_2")
    assert "Restarts=1" in await_job(levin, cluster, f"{job}_2")
    assert "Restarts=0" in slurm(levin, cluster, "scontrol", "show", "job", f"{job}_1")
    case.check(levin, json.loads((levin.folder / "out").read_text()))


@pytest.mark.parametrize("victim", [0, 2])
def test_killing_a_task_ends_the_others_although_srun_would_not(levin, cluster, victim):
    process = levin.start("fit", *ENDLESS, prefix=[*cluster, "srun", "-N2", "-n3"])
    ranks = pids(levin, 3)
    os.kill(ranks[victim], signal.SIGKILL)
    await_end(ranks, 2)
    finished = levin.finish(process, status=None)
    assert finished.returncode != 0
    assert finished.stderr.count(f"pid {ranks[victim]}) was lost") == 2
