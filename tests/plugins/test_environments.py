"""What `levin plan` makes of each launcher's variables."""

import json
import os
import random
import shutil
import signal
import socket
import struct

import pytest
from support.command import PLUGINS, PROGRAM
from support.ranks import ENDLESS, TINY, free_port, has_plugin, pids


def variables(text):
    return dict(word.split("=", 1) for word in text.split())


STEP = (
    "SLURM_JOB_ID=81234 SLURM_STEP_ID=2 SLURM_NTASKS=8 SLURM_NNODES=4 SLURM_JOB_NODELIST=n[001-004] "
    "SLURM_STEP_NUM_TASKS=3 SLURM_STEP_NUM_NODES=2 SLURM_STEP_NODELIST=n[003-004] SLURM_STEP_TASKS_PER_NODE=2,1 "
    "SLURM_PROCID=2 SLURM_NODEID=0 SLURM_LOCALID=1"
)
PER_NODE = (
    "SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_NTASKS=2 SLURM_NNODES=2 SLURM_NODELIST=r[1-2]n[3-4] "
    "SLURM_TASKS_PER_NODE=1(x2) SLURM_PROCID=1 SLURM_NODEID=1 SLURM_LOCALID=0"
)
ONE_NODE = "SLURM_JOB_ID=7 SLURM_STEP_ID=3 SLURM_STEP_NUM_TASKS=2 SLURM_STEP_NUM_NODES=1 SLURM_STEP_NODELIST=n1"
BY_HAND = "RANK=2 WORLD_SIZE=3 MASTER_ADDR=a MASTER_PORT=5"
PALS = "PALS_RANKID=3 PMIX_RANK=3 PALS_LOCAL_RANKID=1 PALS_LOCAL_SIZE=2"
BATCH = "SLURM_JOB_ID=7 SLURM_NTASKS=3 SLURM_NNODES=1 SLURM_PROCID=0 SLURM_LOCALID=0 SLURM_NODEID=0"
TORCHRUN = (
    "TORCHELASTIC_RUN_ID= RANK=3 WORLD_SIZE=4 LOCAL_RANK=1 LOCAL_WORLD_SIZE=2 GROUP_RANK=1 GROUP_WORLD_SIZE=2 "
    "MASTER_ADDR=head MASTER_PORT=29400"
)
POD = "KUBERNETES_PORT=tcp://cluster:443 MASTER_ADDR=job-master-0 MASTER_PORT=23456"
TRAIN_JOB = "PET_NNODES=3 PET_NODE_RANK=2 PET_MASTER_ADDR=job-node-0 PET_MASTER_PORT=29500"
OPEN_MPI = "OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_LOCAL_RANK=1 OMPI_COMM_WORLD_LOCAL_SIZE=2"
LSF = "LSB_JOBID=1234 LSB_DJOB_RANKFILE=ranks JSM_NAMESPACE_RANK=3 JSM_NAMESPACE_LOCAL_RANK=1 JSM_NAMESPACE_SIZE=4"

# Variables, options, and: environment, strategy, world size, rank, local rank, node rank, and maybe address and port.
PLANS = [
    ("", "", "local single_device 1 0 0 0"),
    ("", "--strategy=ddp_spawn", "local ddp_spawn 2 0 0 0"),
    ("NODE_RANK=1 MASTER_ADDR=a MASTER_PORT=5", "--num-nodes=2 --devices=3", "local ddp 6 3 0 1 a 5"),
    ("RANK=2 WORLD_SIZE=3 MASTER_ADDR=a MASTER_PORT=5", "", "local ddp 3 2 0 0 a 5"),
    (STEP, "", "slurm ddp 3 2 1 0 n003 23876"),
    (STEP, "--strategy=ddp_spawn", "slurm ddp 3 2 1 0"),
    (STEP, "--strategy=ddp_sharded_spawn", "slurm ddp_sharded 3 2 1 0"),
    (STEP, "--strategy=single_device", "slurm single_device 1 0 0 0"),
    (STEP, "--environment=local", "local single_device 1 0 0 0"),
    (f"{STEP} LEVIN_ENVIRONMENT=local", "", "local single_device 1 0 0 0"),
    (f"{STEP} MASTER_ADDR=head MASTER_PORT=7", "", "slurm ddp 3 2 1 0 head 7"),
    (f"{STEP} SLURM_HOSTFILE=missing", "", "slurm ddp 3 2 1 0 n003 23876"),
    (f"{STEP} PALS_RANKID=2 PALS_APINFO=apinfo", "", "slurm ddp 3 2 1 0"),
    (f"{ONE_NODE} SLURM_PROCID=1 SLURM_LOCALID=1", "", f"slurm ddp 2 1 1 0 @levin-{os.getuid()}-slurm-7.3 None"),
    (f"{ONE_NODE} MASTER_PORT=7", "", "slurm ddp 2 0 0 0 n1 7"),
    (f"{BATCH} {BY_HAND}", "", "slurm ddp 3 2 0 0 a 5"),
    (f"{BATCH} SLURM_NNODES=2 {BY_HAND}", "", "slurm ddp 3 2 0 0 a 5"),
    (f"{ONE_NODE} SLURM_STEP_NUM_TASKS=1 {BY_HAND}", "", "slurm ddp 3 2 0 0 a 5"),
    (f"{BATCH} RANK=0 WORLD_SIZE=1", "", "slurm ddp 3 0 0 0"),
    (f"{BATCH} WORLD_SIZE=3", "--devices=2", "slurm ddp 2 0 0 0"),
    (f"{STEP} PMI_SIZE=3 PMI_RANK=2", "", "slurm ddp 3 2 1 0"),
    (PER_NODE, "", "slurm ddp 2 1 0 1 r1n3 15007"),
    (PER_NODE, "--devices=4 --num-nodes=2", "slurm ddp 8 4 0 1"),
    (BATCH, "", "slurm ddp 3 0 0 0"),
    (f"{BATCH} SLURM_STEP_ID=4294967290", "--devices=2", "slurm ddp 2 0 0 0"),
    (BATCH, "--strategy=ddp_spawn", "slurm ddp 3 0 0 0"),
    (f"{BATCH} SLURM_NNODES=2", "--strategy=single_device", "slurm single_device 1 0 0 0"),
    ("SLURM_JOB_ID=7 SLURM_JOB_NAME=interactive", "", "slurm single_device 1 0 0 0"),
    ("SLURM_NTASKS=2 SLURM_PROCID=1 SLURM_LOCALID=1", "", "slurm ddp 2 1 1 0 127.0.0.1 12910"),
    (TORCHRUN, "--devices=2 --num-nodes=2", "torchelastic ddp 4 3 1 1 head 29400"),
    (f"{TORCHRUN} {PER_NODE} {OPEN_MPI} {POD}", "--strategy=ddp_spawn", "torchelastic ddp 4 3 1 1"),
    ("RANK=1 WORLD_SIZE=2 GROUP_RANK=0 LOCAL_RANK=1 LOCAL_WORLD_SIZE=2", "", "torchelastic ddp 2 1 1 0"),
    (f"{POD} WORLD_SIZE=20 RANK=1", "--strategy=ddp_spawn", "kubeflow ddp 20 1 0 1 job-master-0 23456"),
    (f"{POD} WORLD_SIZE=8 RANK=1 PET_NPROC_PER_NODE=4 PET_NNODES=2 PET_NODE_RANK=1", "", "kubeflow ddp 8 4 0 1"),
    (f"{POD} WORLD_SIZE=1 RANK=0", "--devices=8", "kubeflow ddp 8 0 0 0"),
    (f"{POD} WORLD_SIZE=2 RANK=1 LOCAL_RANK=1", "", "local ddp 2 1 1 0"),
    (f"{TRAIN_JOB} PET_NPROC_PER_NODE=auto", "", "kubeflow ddp 3 2 0 2 job-node-0 29500"),
    (f"{TRAIN_JOB} PET_NPROC_PER_NODE=2", "", "kubeflow ddp 6 4 0 2"),
    (f"{OPEN_MPI} {PER_NODE}", "", "mpi ddp 4 3 1 0"),
    (f"PMI_SIZE=4 PMI_RANK=2 MPI_LOCALRANKID=2 MPI_LOCALNRANKS=4 {PER_NODE}", "", "mpi ddp 4 2 2 0"),
    ("PMI_SIZE=4 PMI_RANK=3 PMI_LOCAL_RANK=1 PMI_LOCAL_SIZE=2 PALS_RANKID=3", "", "mpi ddp 4 3 1 0"),
    (f"{PALS} PALS_APINFO=apinfo", "", "mpi ddp 6 3 1 0"),
    (f"{PALS} PALS_APINFO=apinfo {BY_HAND}", "", "local ddp 3 2 0 0 a 5"),
    ("MV2_COMM_WORLD_SIZE=4 MV2_COMM_WORLD_RANK=3 MV2_COMM_WORLD_LOCAL_RANK=1", "", "mpi ddp 4 3 1 0"),
    (LSF, "", "lsf ddp 4 3 1 1 elsewhere 10234"),
    (f"{LSF} LSB_JOBINDEX=2", "", "lsf ddp 4 3 1 1 elsewhere 12234"),
    (f"{LSF} {OPEN_MPI}", "", "lsf ddp 4 3 1 0 None None"),
    ("WORLD_SIZE=4 NODE_RANK=0", "--devices=4", "local ddp 4 0 0 0"),
    ("PET_NNODES=1:1 PMIX_RANK=0 PALS_RANKID=0 PALS_LOCAL_SIZE=1", "", "local single_device 1 0 0 0"),
]
KEYS = ["environment", "strategy", "world_size", "global_rank", "local_rank", "node_rank", "main_address", "main_port"]

REFUSALS = [
    (STEP, "--devices=4", ["--devices=4", "2 tasks"]),
    (STEP, "--devices=2", ["--devices=2", "3 tasks"]),
    (STEP, "--num-nodes=3", ["--num-nodes=3", "2 nodes"]),
    (f"{STEP} SLURM_PROCID=two", "", ["SLURM_PROCID=two"]),
    (f"{STEP} SLURM_PROCID=3", "", ["SLURM_PROCID=3", "SLURM_STEP_NUM_TASKS=3"]),
    (f"{STEP} SLURM_NODEID=1", "", ["SLURM_STEP_TASKS_PER_NODE=2,1", "SLURM_LOCALID=1"]),
    (f"{STEP} SLURM_STEP_NODELIST=n[3-", "", ["SLURM_STEP_NODELIST=n[3-"]),
    (STEP, "--devices=1", ["Drop --devices, or start 1 task on each node."]),
    (STEP, "--collective=shm", ["several machines"]),
    (STEP, "--collective=mpi", ["mpi"]),
    (f"{BATCH} RANK=0 WORLD_SIZE=2", "", ["MASTER_ADDR is not set"]),
    (f"{BATCH} SLURM_NNODES=2", "--default-root-dir=it's", ["2 nodes", "srun ", "plan '--default-root-dir=it'\\''s'"]),
    (f"{TORCHRUN} MASTER_PORT=70000", "", ["MASTER_PORT=70000"]),
    (f"{TORCHRUN} LOCAL_RANK=2", "", ["LOCAL_RANK=2", "LOCAL_WORLD_SIZE=2"]),
    (f"{TORCHRUN} WORLD_SIZE=", "", ["WORLD_SIZE is not set"]),
    (f"{POD} WORLD_SIZE=3 RANK=0 PET_NPROC_PER_NODE=2", "", ["WORLD_SIZE=3", "PET_NPROC_PER_NODE=2"]),
    (f"{POD} WORLD_SIZE=3 RANK=0 {TRAIN_JOB}", "", ["RANK=0", "PET_NODE_RANK=2"]),
    (f"{TRAIN_JOB} PET_NNODES=1:4", "", ["PET_NNODES=1:4"]),
    (f"{OPEN_MPI} OMPI_COMM_WORLD_RANK=-1", "", ["OMPI_COMM_WORLD_RANK=-1"]),
    (f"{LSF} LSB_DJOB_RANKFILE=missing", "", ["LSB_DJOB_RANKFILE", "missing"]),
    ("RANK=0 WORLD_SIZE=2", "", ["MASTER_ADDR is not set"]),
    ("", "--devices=0", ["--devices=0"]),
]


@pytest.mark.parametrize(("given", "options", "expected"), PLANS, ids=[row[2] for row in PLANS])
@pytest.mark.usefixtures("needs_gloo")
def test_plan_places_the_task(levin, given, options, expected):
    # The start of pals_header_t: the version, and then the size, offset and count of each table. The third lists tasks.
    (levin.folder / "apinfo").write_bytes(struct.pack("@iN" + "NNi" * 3, 5, 0, *[0, 0, 1] * 2, 0, 0, 6))
    (levin.folder / "ranks").write_text(f"batch1\nelsewhere\nelsewhere\n{socket.gethostname()}\n")
    plan = levin.json("plan", "--accelerator=cpu", *options.split(), env=variables(given))
    assert [str(plan[key]) for key in KEYS[: len(expected.split())]] == expected.split()


@pytest.mark.parametrize(("given", "options", "words"), REFUSALS, ids=[row[2][0] for row in REFUSALS])
def test_a_contradiction_is_refused_by_name(levin, given, options, words):
    message = levin.refusal("plan", *options.split(), env=variables(given))
    assert all(word in message for word in words), message


@pytest.mark.usefixtures("needs_gloo")
def test_several_nodes_need_a_launcher_to_fit_but_not_to_plan(levin):
    message = levin.refusal("fit", "--num-nodes=2")
    assert "--num-nodes=2" in message and "NODE_RANK" in message
    assert levin.json("plan", "--num-nodes=2", "--devices=3")["world_size"] == 6


# Launches of several tasks that no environment can join, and the variable that shows it.
UNKNOWN = [
    ("KUBERNETES_PORT=tcp://cluster:443 PET_NNODES=1:3 PET_RDZV_ENDPOINT=job-worker-0:23456", "PET_NNODES=1:3"),
    ("KUBERNETES_PORT=tcp://cluster:443 PET_NNODES=2", "PET_NNODES=2"),
    ("PALS_RANKID=0 PMIX_RANK=0 PALS_LOCAL_SIZE=2 PALS_APINFO=missing", "PALS_LOCAL_SIZE=2"),
    ("PALS_RANKID=1 PMIX_RANK=1 PALS_LOCAL_SIZE=1", "PALS_RANKID=1"),
    ("PMIX_RANK=1", "PMIX_RANK=1"),
    ("FLUX_JOB_SIZE=2 FLUX_TASK_RANK=0", "FLUX_JOB_SIZE=2"),
    ("WORLD_SIZE=8 NODE_RANK=0 MASTER_ADDR=a MASTER_PORT=5", "WORLD_SIZE=8"),
    ("NODE_RANK=1 MASTER_ADDR=a MASTER_PORT=5", "NODE_RANK=1"),
    ("LOCAL_RANK=1", "LOCAL_RANK=1"),
    (f"OMPI_COMM_WORLD_SIZE=1 OMPI_COMM_WORLD_RANK=0 {BY_HAND}", "WORLD_SIZE=3"),
    (f"TORCHELASTIC_RUN_ID=a RANK=0 WORLD_SIZE=1 {ONE_NODE} SLURM_PROCID=0", "SLURM_STEP_NUM_TASKS=2"),
]


@pytest.mark.parametrize(("given", "sign"), UNKNOWN, ids=[row[1] for row in UNKNOWN])
def test_several_tasks_never_become_lone_runs_unless_that_is_asked_for(levin, given, sign):
    env = variables(given)
    for options in ([], ["--strategy=ddp", "--devices=2"]):
        message = levin.refusal("fit", *options, env=env)
        assert f"{sign} shows that this is one of several tasks" in message
        assert "--strategy=single_device" in message
    assert not (levin.folder / "levin_logs").exists()
    assert "several tasks" not in levin.run("plan", "--strategy=single_device", env=env).stderr


def test_naming_an_environment_that_ignores_the_other_tasks_gets_a_warning(levin):
    stderr = levin.run("plan", "--environment=local", env=variables(STEP)).stderr
    assert "warning: SLURM_STEP_NUM_TASKS=3 shows that this is one of several tasks" in stderr


@pytest.mark.usefixtures("needs_gloo")
def test_a_standalone_torchrun_in_each_task_of_a_step_gets_a_warning(levin):
    env = variables(f"{PER_NODE} SLURM_STEP_NUM_TASKS=2 {TORCHRUN} RANK=0 LOCAL_RANK=0 GROUP_RANK=0")
    assert "warning" not in levin.run("plan", env=env).stderr
    stderr = levin.run("plan", env=env | {"WORLD_SIZE": 2, "GROUP_WORLD_SIZE": 1}).stderr
    assert "SLURM_STEP_NUM_TASKS=2, but this torchrun has joined no other" in stderr


@pytest.mark.parametrize("seed", range(3))
def test_a_steps_tasks_meet_in_any_distribution(levin, require, seed):
    """They do only if exactly one of them serves the store."""
    require(has_plugin("collective_gloo"), "Levin was built without Gloo")
    chance = random.Random(seed)
    nodes = [0, 1, 2, chance.randrange(3)]
    chance.shuffle(nodes)
    step = variables("SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=4 SLURM_STEP_NUM_NODES=3")
    step |= {"SLURM_STEP_NODELIST": "127.0.0.[1-3]", "MASTER_PORT": free_port()}
    tasks = []
    for rank, node in enumerate(nodes):
        local = [str(other) for other, its_node in enumerate(nodes) if its_node == node]
        place = f"SLURM_PROCID={rank} SLURM_NODEID={node} SLURM_LOCALID={local.index(str(rank))}"
        place += f" SLURM_GTIDS={','.join(local)} SLURMD_NODENAME=127.0.0.{node + 1}"
        tasks.append(levin.start("fit", *TINY, "--timeout=20", "--json", env=step | variables(place)))
    outputs = [levin.finish(task).stdout for task in tasks]
    assert json.loads(outputs[0])["world_size"] == 4


@pytest.mark.usefixtures("needs_gloo")
def test_the_first_steps_of_neighbouring_jobs_have_different_ports(levin):
    steps = [f"{PER_NODE} SLURM_JOB_ID={job} SLURM_STEP_ID={step}" for job in range(9998, 10002) for step in range(4)]
    assert len({levin.json("plan", env=variables(step))["main_port"] for step in steps}) == len(steps)


@pytest.mark.parametrize("added", ["PMI_RANK=1 PMI_SIZE=2", "PALS_RANKID=1"])
def test_under_sruns_other_mpi_plugins_mpi_is_used_when_asked_for(levin, require, added):
    require(has_plugin("collective_mpi") and has_plugin("collective_gloo"), "Levin was built without MPI or Gloo")
    env = variables(f"{PER_NODE} {added}")
    assert levin.json("plan", env=env)["collective"] == "gloo"
    assert levin.json("plan", "--collective=mpi", env=env)["collective"] == "mpi"


def test_a_plan_for_two_nodes_fails_in_a_build_with_no_collective_for_them(levin):
    ignored = shutil.ignore_patterns("*.l*", "*.o", "collective_gloo*", "collective_mpi*")
    shutil.copytree(PLUGINS, levin.folder / "lib/levin/plugins", ignore=ignored, copy_function=os.symlink)
    (levin.folder / "bin").mkdir()
    program = shutil.copy(PROGRAM, levin.folder / "bin")
    assert "no collective plugin will do" in levin.refusal("plan", program=program, env=variables(PER_NODE))
    assert levin.json("plan", program=program, env=variables(BY_HAND))["collective"] == "shm"


def test_slurms_second_task_gets_the_second_gpu(levin):
    if not has_plugin("accelerator_cuda"):
        pytest.skip("Levin was built without CUDA")
    given = (
        "CUDA_VISIBLE_DEVICES=0,1 SLURM_NTASKS=2 SLURM_JOB_NAME=SOME_NAME SLURM_NODEID=0 SLURM_PROCID=1 SLURM_LOCALID=1"
    )
    plan = levin.json("plan", "--gpus=2", "--strategy=ddp", env=variables(given))
    assert (plan["environment"], plan["accelerator"], plan["local_rank"]) == ("slurm", "cuda", 1)


@pytest.mark.parametrize(
    ("given", "options", "sent", "expected"),
    [
        ("", [], "SIGUSR1", ["saved requeue 7"]),
        ("SLURM_ARRAY_JOB_ID=5 SLURM_ARRAY_TASK_ID=2", [], "SIGUSR1", ["saved requeue 5_2"]),
        ("", [], "SIGTERM", []),
        ("", ["--environment.requeue-signal=TERM"], "SIGTERM", ["saved requeue 7"]),
    ],
)
def test_only_the_chosen_signal_requeues_once_and_after_saving(levin, given, options, sent, expected):
    scontrol = levin.folder / "scontrol"
    scontrol.write_text('#!/bin/sh\ntest -f levin_logs/*/checkpoints/last.safetensors && echo saved "$@" >>asked\n')
    scontrol.chmod(0o755)
    (levin.folder / "asked").touch()
    env = variables(f"{BATCH} {given}") | {"PATH": levin.folder}
    process = levin.start("fit", *ENDLESS, "--data.samples=1000000", *options, env=env)
    os.kill(pids(levin, 3)[2], signal.Signals[sent])
    levin.finish(process, status=128 + signal.Signals[sent])
    assert (levin.folder / "asked").read_text().splitlines() == expected
