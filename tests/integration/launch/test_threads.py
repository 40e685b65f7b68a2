"""How many threads a rank gets, and on which cores."""

import os
from pathlib import Path

import pytest
from support.ranks import CALLER, CALLER_ENV, ENDLESS, TINY, TROUBLE, free_port, places

CORES = sorted(os.sched_getaffinity(0))[:2]
ON_TWO_CORES = ["taskset", "-c", ",".join(map(str, CORES))]
BATCH = {"SLURM_JOB_ID": 7, "SLURM_NNODES": 1, "SLURM_PROCID": 0}
BINDINGS = [{"OMP_PROC_BIND": "true"}, {"OMP_PLACES": "threads"}, {"GOMP_CPU_AFFINITY": " ".join(map(str, CORES))}]
pytestmark = pytest.mark.skipif(len(CORES) < 2, reason="this machine has one core")


def with_default_threads(options):
    return [word for word in options if not word.startswith("--threads")]


def masks(levin, ranks):
    return [sorted(os.sched_getaffinity(place["pid"])) for place in places(levin, ranks)]


@pytest.mark.parametrize(
    ("env", "options", "expected"),
    [
        ({}, [], 2),
        ({"OMP_NUM_THREADS": 1}, [], 1),
        ({"OMP_NUM_THREADS": "3,1"}, [], 3),
        ({"OMP_NUM_THREADS": ""}, [], 2),
        ({"OMP_NUM_THREADS": 1}, ["--threads=2"], 2),
        ({"OMP_THREAD_LIMIT": 1}, [], 1),
        (BATCH | {"SLURM_CPUS_PER_TASK": 1}, [], 1),
        (BATCH | {"SLURM_CPUS_PER_TASK": 64}, [], 2),
        (BATCH | {"SLURM_CPUS_PER_TASK": 1, "SLURM_NTASKS": 2}, ["--devices=1"], 2),
        *[(binding, [], 2) for binding in BINDINGS],
    ],
)
def test_threads_follow_the_usual_variables(levin, env, options, expected):
    levin.run("fit", *with_default_threads(TINY), *TROUBLE, *options, env=env, prefix=ON_TWO_CORES)
    assert places(levin, 1)[0]["threads"] == expected


@pytest.mark.parametrize(("strategy", "env"), [("ddp_spawn", BINDINGS[0]), *[("ddp", env) for env in BINDINGS]])
def test_openmps_binding_gives_each_rank_its_own_core(levin, strategy, env):
    levin.start("fit", *ENDLESS, f"--strategy={strategy}", env=env, prefix=ON_TWO_CORES)
    assert sorted(masks(levin, 2)) == [[core] for core in CORES]


def test_openmps_binding_gives_a_launchers_tasks_their_own_cores(levin):
    env = BINDINGS[0] | {"WORLD_SIZE": 2, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    for rank in range(2):
        levin.start("fit", *ENDLESS, env=env | {"RANK": rank}, prefix=ON_TWO_CORES)
    assert sorted(masks(levin, 2)) == [[core] for core in CORES]


def test_a_program_that_its_own_openmp_has_pinned_still_spreads_its_ranks(levin):
    env = CALLER_ENV | BINDINGS[0] | {"LD_PRELOAD": "libgomp.so.1", "ASAN_OPTIONS": "verify_asan_link_order=0"}
    words = [f"{name}={value}" for name, value in env.items()]
    levin.start(*ENDLESS, "--devices=2", "fit", program=CALLER, prefix=[*ON_TWO_CORES, "env", *words])
    assert sorted(masks(levin, 2)) == [[core] for core in CORES]


def test_no_thread_of_a_lone_rank_is_left_on_one_core(levin):
    levin.start("fit", *with_default_threads(ENDLESS), "--num-workers=1", env=BINDINGS[0], prefix=ON_TWO_CORES)
    threads = [int(task.name) for task in Path(f"/proc/{places(levin, 1)[0]['pid']}/task").iterdir()]
    assert [sorted(os.sched_getaffinity(thread)) for thread in threads] == [CORES] * len(threads)


@pytest.mark.parametrize("env", [{}, {"OMP_PROC_BIND": "false", "OMP_PLACES": "cores"}])
def test_ranks_are_not_bound_unless_that_is_asked_for(levin, env):
    levin.start("fit", *ENDLESS, "--devices=2", env=env, prefix=ON_TWO_CORES)
    assert masks(levin, 2) == [CORES, CORES]
