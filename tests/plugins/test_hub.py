"""`hf:ORG/NAME`, against a hub on loopback."""

import fcntl
import json
import signal
import subprocess
import sys
import threading

import pytest
from support import tensors
from support.command import wait_until
from support.hub import NAME, Hub, etag_of
from support.llamas import Case

MODEL = f"--model=hf:{NAME}"
WEIGHTS = "model.safetensors"
OFFLINE = {"HF_HUB_OFFLINE": 1}


@pytest.fixture
def hub(levin):
    """Serves a small model, with the recorded run `hub.case`, to a Levin that can reach no other hub."""
    server = Hub()
    levin.env = {name: value for name, value in levin.env.items() if not name.startswith(("HF_", "TRANSFORMERS_"))}
    levin.env |= {"HF_ENDPOINT": server.url, "HF_HOME": str(levin.folder / "home"), "no_proxy": "*", "NO_PROXY": "*"}
    server.case = Case(levin.folder, "llama3")
    server.case.model()
    (levin.folder / "base" / "pytorch_model.bin").write_text("not needed")
    server.commit = server.publish(levin.folder / "base")
    server.cache = levin.folder / "home" / "hub" / "models--org--tiny"
    server.weights = server.commits[server.commit][WEIGHTS]
    server.etag = etag_of(WEIGHTS, server.weights)
    server.test = ("test", MODEL, server.case.data)
    yield server
    server.close()


def publish_another(hub, ref="main", shards=1):
    hub.case.model(weights=hub.case.weights, name="other", shards=shards)
    return hub.publish(hub.case.folder / "other", ref)


def on_weights(hub, change):
    hub.meddle = lambda request: request.on_storage and change(request)


def test_a_model_is_downloaded_once_for_all_ranks_into_the_standard_cache(levin, hub):
    hub.case.check(levin, levin.json("fit", MODEL, *hub.case.arguments, "--strategy=ddp", "--devices=2"))
    assert hub.downloads() == ["config.json", WEIGHTS]
    assert (hub.cache / "refs" / "main").read_text() == hub.commit
    link = hub.cache / "snapshots" / hub.commit / WEIGHTS
    assert str(link.readlink()) == f"../../blobs/{hub.etag}" and link.read_bytes() == hub.weights

    hub.requests.clear()
    levin.run(*hub.test)
    assert {(request.method, request.file) for request in hub.requests} == {("HEAD", "config.json")}
    hub.requests.clear()
    levin.run("test", f"{MODEL}@{hub.commit}", hub.case.data)
    levin.run(*hub.test, env=OFFLINE)
    assert not hub.requests


def test_initial_weights_come_in_shards_from_a_named_revision(levin, hub):
    publish_another(hub, "refs/pr/1", shards=2)
    command = ["test", hub.case.data, "--batch-size=4"]
    from_hub = levin.json(*command, "--model=llama", f"--init-weights=hf:{NAME}@refs/pr/1")
    assert from_hub["metrics"] == levin.json(*command, "--model=other")["metrics"]
    assert (hub.cache / "refs" / "refs" / "pr" / "1").is_file()


def test_an_adapter_names_its_base_model_as_peft_does(levin, hub):
    def base_of(model):
        levin.run("fit", model, hub.case.data, "--lora.rank=2", "--max-steps=1")
        levin.run("export", "--ckpt-path=last", "--adapter", "--output=peft")
        config = json.loads((levin.folder / "peft" / "adapter_config.json").read_text())
        return config["base_model_name_or_path"], config.get("revision")

    assert base_of(MODEL) == (NAME, hub.commit)
    assert base_of("--model=base") == (str(levin.folder / "base"), None)


def test_a_tokenizer_comes_without_the_weights(levin, hub):
    vocabulary = {"[UNK]": 0, "a": 1, "##b": 2}
    model = {"type": "WordPiece", "unk_token": "[UNK]", "continuing_subword_prefix": "##", "vocab": vocabulary}
    model["max_input_chars_per_word"] = 100
    hub.commits[hub.commit]["tokenizer.json"] = json.dumps({"model": model}).encode()
    report = levin.json("fit", "--model=base", f"--tokenizer=hf:{NAME}", hub.case.data, "--max-steps=1")
    notes = tensors.metadata(levin.folder / report["checkpoint"])
    assert "levin.tokenizer" in notes and json.loads(notes["levin.options"])["tokenizer"] == f"hf:{NAME}@{hub.commit}"
    assert hub.downloads() == ["config.json", "tokenizer.json"]


def test_weights_wait_until_they_are_needed_and_the_options_are_sound(levin, hub):
    levin.run("plan", MODEL, hub.case.data)
    assert "--max-epochs" in levin.refusal("fit", MODEL, "--max-epoch=1")
    assert hub.downloads() == ["config.json"]
    assert "--hub.download" in levin.refusal(*hub.test, env=OFFLINE)
    levin.run("plan", MODEL, hub.case.data, "--hub.download")
    levin.run(*hub.test, env=OFFLINE)


@pytest.mark.parametrize("repeated", [[], [MODEL]])
def test_a_resumed_run_keeps_its_commit_even_with_another_cache(levin, hub, repeated):
    report = levin.json("fit", MODEL, *hub.case.arguments, "--max-steps=3")
    assert f"hf:{NAME}@{hub.commit}" in (levin.folder / report["run_dir"] / "hparams.yaml").read_text()
    publish_another(hub)
    hub.requests.clear()
    resume = ["fit", "--ckpt-path=last", "--max-epochs=2", "--log-every-n-steps=1", *repeated]
    report = levin.json(*resume, env={"HF_HUB_CACHE": levin.folder / "elsewhere"})
    hub.case.check(levin, report)
    assert hub.requests and all(hub.commit in request.path for request in hub.requests)
    saved = json.loads(tensors.metadata(levin.folder / report["checkpoint"])["levin.options"])
    assert saved["model"] == f"hf:{NAME}@{hub.commit}"


def test_the_token_goes_to_the_hub_and_to_no_other_server(levin, hub):
    (levin.folder / "home").mkdir()
    (levin.folder / "home" / "token").write_text("hf_stored\n")
    levin.run(*hub.test)
    assert {(each.on_storage, each.token) for each in hub.requests} == {(False, "Bearer hf_stored"), (True, None)}
    assert "hf_secret" not in levin.refusal("plan", "--model=hf:org/other", env={"HF_TOKEN": "hf_secret"})
    assert hub.requests[-1].token == "Bearer hf_secret"
    assert "HF_TOKEN" in levin.refusal(*hub.test, env={"HF_TOKEN": "a\r\nHost: b"})


@pytest.mark.parametrize("honours_ranges", [True, False])
def test_a_broken_download_continues_in_the_next_run(levin, hub, honours_ranges):
    def cut(request):
        request.answer[1]["Content-Length"] = len(request.answer[2])
        request.answer[2] = request.answer[2][:100]

    def ignore_range(request):
        request.answer[0], request.answer[2] = 200, hub.weights

    on_weights(hub, cut)
    assert f"cannot download {NAME}/{WEIGHTS}" in levin.run(*hub.test, status=1).stderr
    assert not (hub.cache / "snapshots" / hub.commit / WEIGHTS).is_symlink()
    on_weights(hub, ignore_range if not honours_ranges else lambda _: None)
    levin.run(*hub.test)
    assert [each.range for each in hub.requests if each.on_storage] == [None, "bytes=100-", "bytes=200-", "bytes=300-"]
    assert (hub.cache / "blobs" / hub.etag).read_bytes() == hub.weights


@pytest.mark.parametrize(
    ("file", "damage", "message"),
    [
        (WEIGHTS, lambda data: data[:-1] + bytes([data[-1] ^ 1]), "does not have the checksum"),
        ("config.json", lambda data: data.replace(b"100.0", b"200.0"), "does not have the checksum"),
        (WEIGHTS, lambda data: data + b"?", "more than the size"),
    ],
)
def test_a_damaged_download_never_enters_the_cache(levin, hub, file, damage, message):
    def meddle(request):
        if (request.method, request.file, request.answer[0]) == ("GET", file, 200):
            request.answer[2] = damage(request.answer[2])

    hub.meddle = meddle
    assert message in levin.run(*hub.test, status=1).stderr
    assert not (hub.cache / "blobs" / etag_of(file, hub.commits[hub.commit][file])).exists()
    hub.meddle = lambda _: None
    levin.run(*hub.test)


def test_a_damaged_start_from_an_earlier_run_is_downloaded_again(levin, hub):
    (hub.cache / "blobs").mkdir(parents=True)
    (hub.cache / "blobs" / f"{hub.etag}.incomplete").write_bytes(bytes(500))
    levin.run(*hub.test)
    assert (hub.cache / "blobs" / hub.etag).read_bytes() == hub.weights


def test_processes_that_start_together_download_once(levin, hub):
    def lookups():
        return sum(request.method == "HEAD" and request.file == WEIGHTS for request in hub.requests)

    on_weights(hub, lambda _: wait_until(lambda: lookups() == 3))
    for process in [levin.start(*hub.test) for _ in range(3)]:
        levin.finish(process)
    assert hub.downloads() == ["config.json", WEIGHTS]


def test_a_lock_whose_holder_makes_no_progress_is_given_up(levin, hub):
    locks = hub.cache.parent / ".locks" / hub.cache.name
    locks.mkdir(parents=True)
    with open(locks / f"{hub.etag}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert "another process holds" in levin.run(*hub.test, "--timeout=0.3", status=1).stderr


def test_a_silent_server_ends_in_a_timeout_or_at_a_signal(levin, hub):
    release = threading.Event()
    hub.meddle = lambda _: release.wait(60)
    stopped, timed = levin.start(*hub.test), levin.start(*hub.test, env={"HF_HUB_DOWNLOAD_TIMEOUT": 1})
    wait_until(lambda: len(hub.requests) == 2)
    stopped.send_signal(signal.SIGINT)
    levin.finish(stopped, status=128 + signal.SIGINT, timeout=20)
    assert "cannot reach the hub" in levin.finish(timed, status=1, timeout=20).stderr
    release.set()


def test_a_busy_hub_is_asked_again_and_one_that_stays_so_gives_way_to_the_cache(levin, hub):
    def busy(request):
        request.answer = [503, {}, b""]

    hub.meddle = lambda request: len(hub.requests) == 1 and busy(request)
    levin.run(*hub.test)
    hub.meddle = busy
    assert f"using the cache's hf:{NAME}@{hub.commit}" in levin.run(*hub.test).stderr


@pytest.mark.parametrize(
    ("name", "answer", "message"),
    [
        ("org/other", None, "the hub has no model org/other"),
        (f"{NAME}@v9", None, "has no revision v9"),
        (NAME, [403, {"X-Error-Code": "GatedRepo"}, b""], "is gated. Accept its terms"),
        (NAME, [404, {}, b""], "Check the name and the revision"),
        *((name, None, "is not a model on the hub") for name in ("../x", "a/b/c", "a/..", f"{NAME}@../../x", "")),
    ],
)
def test_a_gated_missing_or_misspelt_model_is_explained(levin, hub, name, answer, message):
    hub.meddle = lambda request: answer and setattr(request, "answer", answer)
    assert message in levin.refusal("fit", f"--model=hf:{name}")
    assert not (levin.folder / "home").exists()


def test_a_model_without_safetensors_is_explained(levin, hub):
    del hub.commits[hub.commit][WEIGHTS]
    assert "no safetensors weights" in levin.refusal(*hub.test)


@pytest.mark.parametrize("header", ["X-Repo-Commit", "ETag"])
def test_no_header_leads_out_of_the_cache(levin, hub, header):
    hub.meddle = lambda request: request.answer[1].update({header: "../../../../" + "a" * 28})
    assert "lacks a sound commit, checksum or size" in levin.run(*hub.test, status=1).stderr
    assert not (levin.folder / "home").exists()


@pytest.mark.parametrize("shard", ["../../../../../x.safetensors", "/x.safetensors", ".."])
def test_no_shard_leads_out_of_the_cache(levin, hub, shard):
    files = hub.commits[hub.commit]
    files["x.safetensors"] = files.pop(WEIGHTS)
    files["model.safetensors.index.json"] = json.dumps({"weight_map": {"a": shard}}).encode()
    assert "not the name of a safetensors file beside it" in levin.refusal(*hub.test)
    assert not any("x.safetensors" in request.path for request in hub.requests)


@pytest.mark.parametrize(
    ("location", "message"), [("{request.path}", "redirects"), ("file://{folder}/base/" + WEIGHTS, "302")]
)
def test_a_redirect_in_a_circle_or_to_a_local_file_is_not_followed(levin, hub, location, message):
    def redirect(request):
        request.answer = [302, {"Location": location.format(request=request, folder=levin.folder)}, b""]

    on_weights(hub, redirect)
    assert message in levin.run(*hub.test, status=1).stderr


def run_python(levin, code, **variables):
    return subprocess.run(
        [sys.executable, "-c", f"from huggingface_hub import *\n{code}"],
        env=levin.env | variables, capture_output=True, text=True, check=True, timeout=120,
    ).stdout  # fmt: skip


@pytest.mark.peers
def test_huggingface_hub_takes_levins_cache(levin, hub):
    levin.run(*hub.test)
    code = (
        f"print(hf_hub_download('{NAME}', '{WEIGHTS}'))\n"
        "cache = scan_cache_dir(); print(cache.warnings, [list(repo.refs) for repo in cache.repos])"
    )
    path, scan = run_python(levin, code, HF_HUB_OFFLINE="1").splitlines()
    assert (path, scan) == (str(hub.cache / "snapshots" / hub.commit / WEIGHTS), "[] [['main']]")


@pytest.mark.peers
def test_levin_takes_the_cache_of_huggingface_hub(levin, hub):
    run_python(levin, f"hf_hub_download('{NAME}', 'config.json'); hf_hub_download('{NAME}', '{WEIGHTS}')")
    hub.requests.clear()
    hub.case.check(levin, levin.json("fit", MODEL, *hub.case.arguments, env=OFFLINE))
    levin.run(*hub.test)
    assert not hub.downloads()
