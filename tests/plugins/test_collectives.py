"""The collectives in real processes. Their exchanges and failures on threads are in tests/unit/distributed."""

import json
import shutil

import pytest
from support import tensors
from support.command import BUILD
from support.mpich import build_with_mpich
from support.parity import Case, assert_parity
from support.ranks import free_port, has_plugin

UNDER_MPI = BUILD / "tests" / "unit" / "under_mpi_test"
MPI_VARIABLES = {
    "OMPI_ALLOW_RUN_AS_ROOT": 1,
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": 1,
    "OMPI_MCA_rmaps_base_oversubscribe": 1,
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "UCX_TLS": "self,sm",
    "LEVIN_BUILD": BUILD,
    "ASAN_OPTIONS": "detect_leaks=0",  # MPI keeps memory past its own end.
}


@pytest.fixture
def gloo(require):
    require(has_plugin("collective_gloo"), "Levin was built without Gloo")


@pytest.fixture
def mpirun(require):
    require(UNDER_MPI.exists() and shutil.which("mpirun"), "needs a build with MPI, and mpirun")
    return "mpirun"


def exchange_under(levin, launcher, machines, *extra, build=BUILD, status=0):
    rendezvous = levin.folder / "-".join((machines, *extra))
    rendezvous.mkdir()
    return levin.run(
        machines,
        rendezvous,
        *extra,
        program=UNDER_MPI,
        prefix=[*launcher, "-n", len(machines)],
        env=MPI_VARIABLES | {"LEVIN_BUILD": build},
        status=status,
        timeout=45,
    )


@pytest.mark.cluster
@pytest.mark.parametrize("machines", ["abc", "abab", "abb"])
def test_mpi_does_every_exchange_alone_and_above_shm(levin, mpirun, machines):
    exchange_under(levin, [mpirun], machines)


@pytest.mark.cluster
def test_an_exchange_through_mpi_times_out(levin, mpirun):
    result = exchange_under(levin, [mpirun], "ab", "stall", status=None)
    assert result.returncode != 0
    assert "an exchange through MPI did not end within 0.2 s" in result.stderr


@pytest.mark.parametrize(("nodes", "strategy"), [("0011", "ddp"), ("010", "ddp_fully_sharded")])
def test_ranks_that_share_machines_match_pytorch_through_two_tiers(levin, gloo, nodes, strategy):
    case = Case(levin.folder, "gpt")
    port = free_port()
    ranks = [
        levin.start(
            "fit",
            *case.arguments,
            f"--strategy={strategy}",
            "--json",
            env={
                "RANK": rank,
                "WORLD_SIZE": len(nodes),
                "NODE_RANK": node,
                "LOCAL_RANK": nodes[:rank].count(node),
                "LOCAL_WORLD_SIZE": nodes.count(node),
                "MASTER_ADDR": "127.0.0.1",
                "MASTER_PORT": port,
            },
        )
        for rank, node in enumerate(nodes)
    ]
    report = json.loads([levin.finish(rank) for rank in ranks][0].stdout)
    assert report["collective"] == "gloo"
    case.check(levin, report)


def test_gloo_gives_the_same_bits_every_time(levin, gloo):
    layout = ("--strategy=ddp", "--devices=3", "--collective=gloo")
    first, second = (assert_parity(levin, "mlp", "sgd", *layout) for _ in range(2))
    tensors.assert_same(*(tensors.load(levin.folder / report["checkpoint"]) for report in (first, second)))


def test_an_interface_that_does_not_exist_is_named(levin, gloo):
    message = levin.refusal("fit", "--devices=2", "--collective=gloo", "--collective.interface=absent0")
    assert "Gloo cannot listen on absent0" in message


def test_gloo_takes_its_interface_from_the_usual_variable_unless_the_option_names_one(levin, gloo):
    run = ["fit", "--devices=2", "--collective=gloo", "--max-steps=1"]
    message = levin.refusal(*run, env={"GLOO_SOCKET_IFNAME": "absent0,lo"})
    assert "Gloo cannot listen on absent0:" in message
    assert "GLOO_SOCKET_IFNAME" in message
    env = {"GLOO_SOCKET_IFNAME": "absent0", "GLOO_DEVICE_TRANSPORT": "TCP_TLS"}
    assert "TCP_TLS is ignored" in levin.run(*run, "--collective.interface=lo", env=env).stderr


def test_mpi_without_its_launcher_is_refused(levin, require):
    require(has_plugin("collective_mpi"), "Levin was built without MPI")
    message = levin.refusal("fit", "--devices=2", "--collective=mpi", env=MPI_VARIABLES)
    assert "needs each rank to be a task of mpirun" in message


@pytest.mark.release
def test_the_plugins_build_and_train_with_mpich(levin, require, tmp_path):
    require(UNDER_MPI.exists(), "needs a build with MPI")
    mpich, tree = build_with_mpich(require, tmp_path)
    launcher = [mpich / "bin" / "mpiexec", "-launcher", "fork", "-hosts", "127.0.0.1", "-iface", "lo"]
    for machines in ("abc", "abab"):
        exchange_under(levin, launcher, machines, build=tree)
    options = (f"--plugin-dir={tree / 'plugins' / '.libs'}", "--collective=mpi", "--strategy=ddp_sharded")
    report = assert_parity(levin, "gpt", "sgd", *options, prefix=[*launcher, "-n", 3], env=MPI_VARIABLES)
    assert (report["environment"], report["collective"], report["world_size"]) == ("mpi", "mpi", 3)
