"""The mlflow logger: against a mock of the REST API, and in a release against MLflow's own server."""

import json
import signal
import socket
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest
from support import small
from support.command import PLUGINS, wait_until
from support.conda import conda_prefix
from support.isolation import IsolatedHost
from support.runs import meddle

RUN = [*small.RUN, "--enable-progress-bar=false"]


@pytest.fixture(autouse=True)
def offline(levin, require):
    """Leaves the command no server, credentials or proxy but the test's."""
    require((PLUGINS / "logger_mlflow.so").exists(), "Levin was built without libcurl")
    levin.env = {
        name: value for name, value in levin.env.items() if "MLFLOW" not in name and "PROXY" not in name.upper()
    }


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer({name: values[0] for name, values in parse_qs(urlsplit(self.path).query).items()})

    def do_POST(self):
        self.answer(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))

    def answer(self, body):
        mock = self.server
        endpoint = urlsplit(self.path).path.removeprefix("/api/2.0/mlflow/")
        mock.authorizations.add(self.headers["Authorization"])
        mock.is_awake.wait()
        status, reply = mock.serve(endpoint, body)
        if endpoint in mock.answers_to_lose:
            mock.answers_to_lose.remove(endpoint)
            status, reply = 503, {"message": "try \x1b[2Jlater"}
        text = json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text)

    def log_message(self, *_):
        pass


class Mock(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.option = f"--mlflow.uri=http://127.0.0.1:{self.server_port}"
        self.experiments, self.runs, self.authorizations, self.answers_to_lose = [], [], set(), []
        self.is_awake = threading.Event()
        self.is_awake.set()

    def handle_error(self, *_):
        """A client may hang up."""

    def describe(self, run):
        params = [{"key": key, "value": value} for key, value in run["params"].items()]
        return {"info": {"run_id": str(self.runs.index(run))}, "data": {"params": params}}

    def serve(self, endpoint, body):
        if endpoint == "experiments/get-by-name":
            if body["experiment_name"] not in self.experiments:
                return 404, {"error_code": "RESOURCE_DOES_NOT_EXIST"}
            return 200, {"experiment": {"experiment_id": body["experiment_name"]}}
        if endpoint == "experiments/create":
            self.experiments.append(body["name"])
            return 200, {"experiment_id": body["name"]}
        if endpoint == "runs/search":
            found = [run for run in self.runs if f"'{run['tags']['levin.key']}'" in body["filter"]]
            return 200, {"runs": [self.describe(run) for run in found]}
        if endpoint == "runs/create":
            self.runs.append(body | {"tags": pairs(body["tags"]), "params": {}, "metrics": []})
            return 200, {"run": self.describe(self.runs[-1])}
        run = self.runs[int(body["run_id"])]
        if endpoint == "runs/update":
            run["status"] = body["status"]
            return 200, {}
        params = pairs(body.get("params", []))
        if len(body.get("metrics", [])) > 1000 or any(
            run["params"].get(key, params[key]) != params[key] for key in params
        ):
            return 400, {"error_code": "INVALID_PARAMETER_VALUE"}
        run["params"] |= params
        run["tags"] |= pairs(body.get("tags", []))
        run["metrics"] += body.get("metrics", [])
        return 200, {}


def pairs(items):
    return {item["key"]: item["value"] for item in items}


@pytest.fixture
def mock():
    with Mock() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.is_awake.set()
        server.shutdown()


def history(run, name):
    return sorted((point["step"], point["value"]) for point in run["metrics"] if point["key"] == name)


def assert_has_the_log(levin, report, run):
    for name in ("train_loss", "val_loss", "test_acc"):
        expected = small.column(levin, report, name)
        assert [step for step, _ in history(run, name)] == list(expected) != []
        assert [value for _, value in history(run, name)] == pytest.approx(list(expected.values()), rel=1e-8)


def stop_and_resume(levin, *options, **start):
    """Returns the report of the resumed run, whose rate has changed."""
    options = ["fit", *RUN, *options, "--max-epochs=3", "--name=wide", "--mlflow.experiment=größe & co"]
    stopped = levin.run(*options, *meddle(step=6, signal=signal.SIGTERM), status=143, **start)
    assert "MLflow" not in stopped.stderr
    resumed = levin.run(*options, "--ckpt-path=last", "--optimizer.lr=0.5", "--strategy=ddp", "--json", **start)
    assert "MLflow" not in resumed.stderr
    return json.loads(resumed.stdout)


def test_a_resumed_run_continues_its_run(levin, mock):
    report = stop_and_resume(levin, mock.option, env={"MLFLOW_TRACKING_TOKEN": "secret"})
    (run,) = mock.runs
    assert (run["experiment_id"], run["run_name"], run["status"]) == ("größe & co", "wide", "FINISHED")
    assert run["params"].items() >= {("optimizer.lr", "0.001"), ("model.hidden", "5"), ("global-batch-size", "8")}
    assert run["tags"]["resumed.optimizer.lr"] == "0.5" and not {"mlflow.uri", "batch-size"} & run["params"].keys()
    assert_has_the_log(levin, report, run)
    assert mock.authorizations == {"Bearer secret"}


def test_a_run_ends_with_its_fate(levin, mock):
    variables = {"MLFLOW_TRACKING_URI": mock.option.partition("=")[2] + "/"}
    levin.run("fit", *RUN, "--logger=mlflow", "--strategy=ddp_spawn", env=variables)
    levin.run("fit", *RUN, mock.option, *meddle(step=2, signal=signal.SIGINT), status=130)
    levin.run("fit", *RUN, mock.option, "--optimizer=sgd", "--optimizer.lr=1e30", status=1)
    assert [run["status"] for run in mock.runs] == ["FINISHED", "KILLED", "FAILED"]


@pytest.mark.parametrize("endpoint", ["experiments/create", "runs/create", "runs/log-batch"])
def test_a_lost_answer_is_made_up_for_without_a_second_run(levin, mock, endpoint):
    mock.answers_to_lose.append(endpoint)
    done = levin.run("fit", *RUN, mock.option, "--json")
    (run,) = mock.runs
    assert_has_the_log(levin, json.loads(done.stdout), run)
    assert done.stderr.count("MLflow") == 1 and "HTTP status 503: try  [2Jlater" in done.stderr


@pytest.mark.parametrize("listens", [False, True], ids=["down", "hanging"])
def test_training_ends_as_usual_without_the_server(levin, listens):
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if listens:
            server.listen()
        options = [f"--mlflow.uri=http://me:secret@127.0.0.1:{server.getsockname()[1]}", "--mlflow.timeout=0.1"]
        done = levin.run("fit", *RUN, *options, "--json", timeout=25)  # A request alone may take 30 s.
    assert json.loads(done.stdout)["metrics"] == levin.json("fit", *RUN)["metrics"]
    assert "values did not reach MLflow" in done.stderr and "secret" not in done.stderr


def test_a_full_queue_loses_its_oldest_values_and_training_does_not_wait(levin, mock):
    mock.is_awake.clear()
    options = ["--max-steps=17000", "--data.samples=200000", "--mlflow.timeout=1h", "--json"]
    process = levin.start("fit", *RUN, *options, mock.option)
    wait_until(lambda: [run["state"] for run in levin.json("runs")] == ["finished"] or process.poll() is not None)
    mock.is_awake.set()
    done = levin.finish(process)
    # Every filled cell of a row but its step is a value.
    logged = sum(sum(map(bool, row.values())) - 1 for row in levin.rows(json.loads(done.stdout)))
    (run,) = mock.runs
    steps = [step for step, _ in history(run, "train_loss")]
    assert len(run["metrics"]) == 32768 and steps == list(range(steps[0], 17001))
    assert f"{logged - 32768} of {logged} values did not reach" in done.stderr


@pytest.mark.parametrize(
    ("option", "words"),
    [("--logger=mlflow", "needs a server"), ("--mlflow.uri=file:mlruns", "must start with http://")],
)
def test_there_is_no_default_server(levin, option, words):
    assert words in levin.refusal("fit", *RUN, option)
    assert not (levin.folder / "levin_logs").exists()


READ_BACK = """
import json, sys
from mlflow import MlflowClient

client = MlflowClient(sys.argv[1])
print(json.dumps({
    experiment.name: [
        {
            "name": run.info.run_name, "status": run.info.status, "params": run.data.params, "tags": run.data.tags,
            "metrics": [
                {"key": point.key, "step": point.step, "value": point.value}
                for key in run.data.metrics
                for point in client.get_metric_history(run.info.run_id, key)
            ],
        }
        for run in client.search_runs([experiment.experiment_id])
    ]
    for experiment in client.search_experiments()
}))
"""


@pytest.mark.release
def test_the_real_server_holds_what_was_logged(levin, require):
    def install(prefix):
        subprocess.run([prefix / "bin" / "pip", "install", "-q", "--no-compile", "mlflow==3.18.0"], check=True)

    programs = conda_prefix(require, "mlflow", "python=3.11", "pip", then=install) / "bin"
    uri = "http://127.0.0.1:5000"
    variables = {
        "HOME": str(levin.folder),
        "PATH": f"{programs}:{levin.env['PATH']}",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "DO_NOT_TRACK": "true",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "MLFLOW_MODEL_CATALOG_URI": "",
    }
    with IsolatedHost(require) as host, open(levin.folder / "server.log", "w") as log:
        words = ["server", "--backend-store-uri=sqlite:///mlflow.db", "--host=127.0.0.1", "--port=5000", "--workers=1"]
        server = subprocess.Popen(
            [*host.prefix, programs / "mlflow", *words], cwd=levin.folder, env=variables, stdout=log, stderr=log
        )
        wait_until(
            lambda: server.poll() is not None or "startup complete" in (levin.folder / "server.log").read_text(), 900
        )
        assert server.poll() is None, (levin.folder / "server.log").read_text()

        options = [f"--mlflow.uri={uri}", "--mlflow.timeout=2m"]
        report = stop_and_resume(levin, *options, prefix=host.prefix, timeout=600)
        long = levin.json("fit", *RUN, *options, "--max-epochs=300", prefix=host.prefix, timeout=600)
        # Among its checks are odd names, and values that are not finite.
        checks = [PLUGINS / "logger_mlflow.so", *options, "--mlflow.experiment=checks", "--timeout=600"]
        assert {check["status"] for check in levin.json("check-plugin", *checks, prefix=host.prefix, timeout=900)} == {
            "ok"
        }
        stored = json.loads(
            subprocess.check_output([*host.prefix, programs / "python", "-c", READ_BACK, uri], env=variables)
        )
    server.wait()

    (run,) = stored["größe & co"]
    assert (run["name"], run["status"], run["params"]["optimizer.lr"]) == ("wide", "FINISHED", "0.001")
    assert run["tags"]["resumed.optimizer.lr"] == "0.5"
    assert_has_the_log(levin, report, run)
    assert_has_the_log(levin, long, *stored["Default"])
    odd = [point for run in stored["checks"] for point in run["metrics"] if point["key"] == "_s_n_ _odd__"]
    assert len(odd) == 4 and all(point["value"] != point["value"] for point in odd)
