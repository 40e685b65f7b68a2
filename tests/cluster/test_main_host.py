"""Two hosts in network namespaces, where task 0 is not on the first host of the scheduler's list."""

import json

import pytest
from support.parity import Case
from support.ranks import CALLER, CALLER_ENV, TINY, calls, has_plugin, two_hosts, with_names

pytestmark = pytest.mark.cluster
# Each task's host and local rank, as under `srun -m arbitrary -w second,first,second`.
PLACES = [(1, 0), (0, 0), (1, 1)]


def slurm(rank, host, local_rank):
    return {
        "SLURM_JOB_ID": 5,
        "SLURM_STEP_ID": 0,
        "SLURM_STEP_NODELIST": "first,second",
        "SLURM_STEP_NUM_NODES": 2,
        "SLURM_STEP_NUM_TASKS": 3,
        "SLURM_STEP_TASKS_PER_NODE": "1,2",
        "SLURM_PROCID": rank,
        "SLURM_NODEID": host,
        "SLURM_LOCALID": local_rank,
        "SLURMD_NODENAME": ["first", "second"][host],
    }


def slurm_with_master(*place):
    return slurm(*place) | {"MASTER_ADDR": "first", "MASTER_PORT": 29500}


def lsf(rank, _, local_rank):
    return {
        "LSB_JOBID": 5,
        "LSB_DJOB_RANKFILE": "ranks",
        "JSM_NAMESPACE_SIZE": 3,
        "JSM_NAMESPACE_RANK": rank,
        "JSM_NAMESPACE_LOCAL_RANK": local_rank,
    }


@pytest.fixture
def launch(levin, require):
    require(has_plugin("collective_gloo"), "Levin was built without Gloo")
    (levin.folder / "hosts").write_text("192.0.2.1 first\n192.0.2.2 second\n")
    (levin.folder / "ranks").write_text("launch\nfirst\nsecond\nsecond\n")
    with two_hosts(require) as hosts:

        def run(variables, *words, env=None, **start):
            tasks = []
            for rank, (host, local_rank) in enumerate(PLACES):
                prefix = [*hosts[host].prefix, *with_names("hosts")]
                own = variables(rank, host, local_rank) | (env or {})
                tasks.append(levin.start(*words, prefix=prefix, env=own, **start))
            return [levin.finish(task).stdout for task in tasks]

        yield run


@pytest.mark.parametrize("variables", [slurm, slurm_with_master, lsf])
def test_the_tasks_meet(levin, launch, variables):
    case = Case(levin.folder, "mlp")
    report = json.loads(launch(variables, "fit", *case.arguments, "--json")[0])
    assert report["world_size"] == 3
    case.check(levin, report)


def test_a_program_makes_several_calls(launch):
    made = calls("".join(launch(slurm, *TINY, "fit", *["gather"] * 5, program=CALLER, env=CALLER_ENV)))
    assert [(call.status, call.world_size) for call in made] == [(0, 3)] * 18
