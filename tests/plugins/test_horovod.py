"""Horovod's environment, store and strategy: against a stand-in for its server, and under the real horovodrun."""

import http.server
import json
import re
import threading

import pytest
from support import tensors
from support.command import PROGRAM
from support.conda import conda_prefix
from support.installed import call
from support.isolation import IsolatedHost
from support.parity import Case
from support.ranks import has_plugin


class Store(http.server.BaseHTTPRequestHandler):
    def reply(self, status, body=b""):
        self.send_response(self.server.forced_status or status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        assert self.path.count("/") == 2
        value = self.server.values.get(self.path)
        self.reply(404) if value is None else self.reply(200, value)

    def do_PUT(self):
        self.server.values[self.path] = self.rfile.read(int(self.headers["Content-Length"]))
        self.reply(200)

    def log_message(self, *_):
        pass


@pytest.fixture
def store():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Store) as server:
        server.values, server.forced_status = {}, None
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def task(rank, size, store=None, **more):
    values = {"RANK": rank, "SIZE": size, "LOCAL_RANK": rank, "LOCAL_SIZE": size, "CROSS_RANK": 0, "CROSS_SIZE": 1}
    if store:
        values |= {"GLOO_RENDEZVOUS_ADDR": "127.0.0.1", "GLOO_RENDEZVOUS_PORT": store.server_port}
    return {f"HOROVOD_{name}": value for name, value in (values | more).items()}


@pytest.mark.usefixtures("needs_gloo")
def test_horovodruns_variables_choose_the_environment_and_the_strategy(levin):
    variables = task(3, 4, LOCAL_RANK=1, LOCAL_SIZE=2, CROSS_RANK=1, CROSS_SIZE=2)
    plan = levin.json("plan", env=variables | {"SLURM_JOB_ID": 7, "SLURM_NTASKS": 1, "SLURM_PROCID": 0})
    expected = {"environment": "horovod", "strategy": "horovod", "world_size": 4}
    expected |= {"global_rank": 3, "local_rank": 1, "node_rank": 1}
    assert {key: plan[key] for key in expected} == expected


@pytest.mark.parametrize(
    ("name", "value"), [("RANK", 2), ("SIZE", "two"), ("LOCAL_SIZE", 3), ("ELASTIC", 1), ("FUSION_THRESHOLD", "64M")]
)
def test_a_wrong_variable_is_named(levin, name, value):
    assert f"HOROVOD_{name}" in levin.refusal("plan", env=task(0, 2) | {f"HOROVOD_{name}": value})


def test_ranks_meet_through_the_store_and_match_pytorch(levin, store):
    case = Case(levin.folder, "mlp")
    ranks = [levin.start("fit", *case.arguments, "--json", env=task(rank, 3, store)) for rank in (2, 1, 0)]
    report = json.loads([levin.finish(rank) for rank in ranks][-1].stdout)
    assert (report["strategy"], report["world_size"]) == ("horovod", 3)
    assert store.values
    case.check(levin, report)


def test_a_store_that_fails_is_reported_with_its_address(levin, store):
    store.forced_status = 500
    message = levin.run("fit", env=task(1, 2, store), status=1).stderr
    assert f"horovodrun's store at 127.0.0.1, port {store.server_port}" in message
    assert "HTTP status 500" in message


def test_scaling_multiplies_the_rate_by_the_number_of_ranks(levin):
    def weights(*options):
        common = ("--strategy=horovod", "--devices=2", "--optimizer=sgd", "--max-steps=3", "--model.hidden=8")
        return tensors.weights(levin.folder / levin.json("fit", *common, *options)["checkpoint"])

    tensors.assert_same(weights("--optimizer.lr=0.0625", "--strategy.scale-lr"), weights("--optimizer.lr=0.125"))


def test_the_fusion_threshold_decides_how_many_exchanges_a_step_has(levin):
    def exchanges(threshold, *options):
        common = ("--strategy=horovod", "--devices=2", "--max-steps=1", "--model.hidden=8,8,8", "--callbacks=profiler")
        report = levin.json("fit", *common, *options, env={"HOROVOD_FUSION_THRESHOLD": threshold})
        (trace,) = (levin.folder / report["run_dir"]).glob("*trace*.json")
        events = json.loads(trace.read_text())["traceEvents"]
        return sum(event.get("name") == "reduce_scatter" and event["pid"] == 0 for event in events)

    assert [exchanges(0), exchanges(1 << 26), exchanges(0, "--strategy.bucket-cap-mb=64")] == [4, 1, 1]


def build_horovod(prefix):
    """conda-forge's Horovod was built without Gloo, so its horovodrun has only the MPI mode."""
    parts = ("WITH_GLOO", "WITH_MPI", "WITH_PYTORCH", "WITHOUT_TENSORFLOW", "WITHOUT_MXNET")
    variables = {f"HOROVOD_{part}": 1 for part in parts} | {"HOROVOD_CMAKE": prefix / "bin" / "cmake"}
    call(prefix / "bin" / "pip", "install", "--no-build-isolation", "--no-deps", "horovod==0.28.1", env=variables)


@pytest.mark.release
@pytest.mark.parametrize(("mode", "environment"), [("gloo", "horovod"), ("mpi", "mpi")])
def test_the_real_horovodrun_matches_pytorch(levin, require, mode, environment):
    require(has_plugin(f"collective_{mode}"), f"Levin was built without {mode}")
    # horovodrun asks a framework which controllers it was built with, and it compiles against this one.
    needs = (
        "python=3.9 pytorch-cpu=2.0 numpy<2 cmake<4 pip setuptools<70 wheel packaging pyyaml psutil cloudpickle cffi"
    )
    prefix = conda_prefix(require, "horovod-built", *needs.split(), then=build_horovod)
    case = Case(levin.folder, "gpt")
    variables = {"HOME": levin.folder, "ASAN_OPTIONS": "detect_leaks=0"}
    variables |= {"OMPI_MCA_rmaps_base_oversubscribe": 1, "OMPI_MCA_oob_tcp_if_include": "lo"}
    # horovodrun listens on every interface.
    with IsolatedHost(require) as isolated:
        launcher = [*isolated.prefix, prefix / "bin" / "horovodrun", f"--{mode}", "-np", 3, "--fusion-threshold-mb", 1]
        result = levin.run("fit", *case.arguments, f"--collective={mode}", "--json", prefix=launcher, env=variables)
        assert not [command for command in isolated.processes().values() if command[0] == str(PROGRAM)]
    report = json.loads("".join(re.findall(r"^\[(?:\d+,)?0\]<stdout>:(.*)", result.stdout, re.MULTILINE)))
    chosen = [report[key] for key in ("environment", "strategy", "collective", "world_size")]
    assert chosen == [environment, "horovod", mode, 3]
    case.check(levin, report)
