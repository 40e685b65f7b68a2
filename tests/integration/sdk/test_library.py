"""The installed library in a program of someone else's."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import by_numpy, tensors
from support.by_numpy import Problem
from support.command import SOURCE
from support.installed import CC, CFLAGS, SANITIZERS, call
from support.ranks import free_port
from support.small import RUN

PROGRAMS = Path(__file__).with_name("programs")
OK, INVALID, UNSUPPORTED, STOPPED = 0, 2, 3, 7


@pytest.fixture(scope="module")
def programs(prefix, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tenant")
    sources = [PROGRAMS / "tenant.c", PROGRAMS / "state.c"]
    call(*CC, *CFLAGS, "-D_GNU_SOURCE", *prefix.flags("--cflags", "levin"), "-c", *sources, cwd=folder)
    static = [word.replace("-llevin", "-l:liblevin.a") for word in prefix.flags("--static", "--libs", "levin")]
    for name, libraries in (("shared", prefix.flags("--libs", "levin")), ("static", static)):
        call(*CC, *CFLAGS, "tenant.o", "state.o", "-o", name, *libraries, cwd=folder)
    assert "liblevin" not in call("readelf", "--dynamic", folder / "static").replace(str(prefix.root), "")
    return folder


@pytest.fixture
def tenant(levin, prefix, programs):
    """Runs programs/tenant.c, and returns its reports. The library must print nothing."""

    def run(*words, linked="shared", **env):
        # The prefix is not the configured one, and a static program is not in it.
        env |= {"LEVIN_PLUGIN_PATH": prefix.plugins} if linked == "static" else {}
        done = levin.run(*words, program=programs / linked, env=env | {"LC_ALL": "C"})
        assert not done.stderr
        return [json.loads(line) for line in done.stdout.splitlines()]

    return run


@pytest.mark.parametrize("linked", ["shared", "static"])
@pytest.mark.parametrize(("strategy", "ranks"), [("single_device", 1), ("ddp", 2), ("ddp_spawn", 2), ("fsdp", 2)])
def test_a_program_trains_and_then_reads_and_uses_the_weights(levin, tenant, linked, strategy, ranks):
    problem = Problem(levin.folder)
    options = [*problem.options, f"--strategy={strategy}", "--accelerator=cpu", "--enable-checkpointing=false"]
    fit, weights, test, predict = tenant(*options, "fit", "weights", "test", "--output=y.npy", "predict", linked=linked)
    assert (fit["status"], fit["world_size"], fit["step"], fit["device"]) == (OK, ranks, by_numpy.STEPS, "cpu")
    assert fit["strategy"] == strategy.replace("fsdp", "ddp_fully_sharded")
    expected = problem.train()[0]
    tensors.assert_same(weights, {name: tensor.ravel() for name, tensor in expected.items()}, 1e-5)
    logits = by_numpy.forward(expected, problem.x)[1]
    assert test["loss"] == pytest.approx(by_numpy.cross_entropy(logits, problem.y), rel=1e-5)
    assert predict["status"] == OK and list(np.load(levin.folder / "y.npy").ravel()) == list(logits.argmax(1))


def test_naming_other_weights_replaces_those_that_a_call_left(levin, tenant):
    problem = Problem(levin.folder)
    tensors.save(levin.folder / "again.safetensors", problem.initial)
    _, test = tenant(*problem.options, "fit", "--init-weights=again.safetensors", "test")
    logits = by_numpy.forward(problem.initial, problem.x)[1]
    assert test["loss"] == pytest.approx(by_numpy.cross_entropy(logits, problem.y), rel=1e-5)


def test_gather_brings_each_ranks_bytes_and_keeps_the_weights(tenant):
    _, before, gathered, after = tenant(*RUN, "--strategy=ddp", "--devices=3", "fit", "weights", "gather", "weights")
    assert gathered["all"] == ["", "a", "ab"] and before == after != {}


def test_broadcast_brings_rank_zeros_bytes_to_every_rank(tenant):
    [sent] = tenant(*RUN, "--strategy=ddp", "--devices=3", "broadcast")
    assert (sent["status"], sent["world_size"]) == (OK, 3)


def test_a_failure_is_returned_and_the_trainer_goes_on(tenant):
    mistakes = ["--data=missing", "--strategy=ddp2", "--model.hidden=3000000,3000000", "--strategy=tpu_spawn"]
    words = [word for mistake in mistakes for word in (mistake, "fit", "--data=synthetic", "--strategy=auto", *RUN)]
    *failures, success, flags = tenant(*RUN, *words, "fit", "flags")
    assert [(each["status"] != OK, each["exit_status"], each["message"] != "") for each in failures] == [
        (True, 2, True)
    ] * len(mistakes)
    assert (success["status"], success["step"], flags["status"]) == (OK, 4, UNSUPPORTED)


def test_only_a_verbose_trainer_prints(levin, programs, tenant):
    tenant(*RUN, "--strategy=ddp_spawn", "--early-stopping.min-delta=9", "--max-epochs=9", "fit")
    assert "synthetic" in levin.run("verbose", *RUN, "fit", program=programs / "shared").stderr


def test_numbers_are_read_and_written_with_a_point_in_any_locale(levin, programs):
    if not Path("/usr/share/i18n/charmaps").exists():
        pytest.skip("localedef has no character maps (Debian: locales)")
    definition = 'LC_NUMERIC\ndecimal_point ","\nthousands_sep ""\ngrouping -1\nEND LC_NUMERIC\n'
    # It complains of the categories that are left out, and writes the one that is not.
    subprocess.run(["localedef", "-c", levin.folder / "comma"], input=definition.encode(), capture_output=True)
    problem = Problem(levin.folder)
    words = [*problem.options, "fit", "--output=y.csv", "--probabilities", "predict"]
    run = levin.run(*words, program=programs / "shared", env={"LOCPATH": levin.folder, "LC_ALL": "comma"})
    assert '"loss": 0,' in run.stdout
    weights, losses = problem.train()
    assert levin.losses({"run_dir": "levin_logs/version_0"}) == pytest.approx(losses, rel=1e-5)
    expected = by_numpy.softmax(by_numpy.forward(weights, problem.x)[1])
    np.testing.assert_allclose(
        np.loadtxt(levin.folder / "y.csv", delimiter=",", skiprows=1)[:, -3:], expected, atol=1e-4
    )


@pytest.mark.parametrize("times", [1, 2])
def test_an_interrupt_stops_the_call_and_a_second_one_reaches_the_program(tenant, times):
    stopped, resumed = tenant(*RUN, f"--press.times={times}", "fit", "--press.times=0", "--ckpt-path=last", "fit")
    assert (stopped["status"], stopped["exit_status"], stopped["interrupts"]) == (STOPPED, 130, times - 1)
    assert stopped["step"] < 4 and (resumed["status"], resumed["step"]) == (OK, 4)


LAYOUTS = {
    "threads": ["--threads=2", "--num-workers=2", "--logger=csv,tensorboard", "--callbacks=throughput"],
    "ddp": ["--strategy=ddp", "--devices=2"],
    "ddp_spawn": ["--strategy=ddp_sharded_spawn", "--devices=2"],
    "dp": ["--strategy=dp", "--devices=2"],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_repeated_runs_leave_the_process_as_it_was_and_use_nothing_up(levin, tenant, layout):
    (levin.folder / "tmp").mkdir()
    calls = ["plan", "fit", "test", "--output=w.safetensors", "export", "--freeze=none", "fit"]
    cycle = [*RUN, "--accelerator=cpu", *LAYOUTS[layout], *calls, "new", "state"]
    # One arena, and no per-thread cache of freed blocks, make the heap's size tell what is in use.
    tunables = "glibc.malloc.tcache_count=0:glibc.malloc.arena_max=1"
    before, *reports = tenant("state", *cycle * 6, GLIBC_TUNABLES=tunables, TMPDIR=levin.folder / "tmp")
    assert [each["status"] for each in reports if "status" in each] == [OK, OK, OK, OK, INVALID] * 6
    states = [each for each in reports if "heap" in each]
    # ddp keeps its other ranks, and a connection to each, for the program's next call.
    settings = ["signals", "cores", "denormals", "variables", *(["children", "descriptors"] if layout != "ddp" else [])]
    for state in states:
        assert {key: state[key] for key in settings} == {key: before[key] for key in settings}
    warm, last = states[1], states[-1]
    assert last["descriptors"] == warm["descriptors"]
    # A thread that has been joined may still be listed for a moment.
    assert min(state["threads"] for state in states[2:]) <= warm["threads"]
    assert not list((levin.folder / "tmp").iterdir())
    if not SANITIZERS:  # They have their own heap, and look for leaks at the exit.
        # Blocks are rounded differently from one cycle to the next, but no leak is below 32 bytes.
        assert last["heap"] - warm["heap"] < 32 * 4 and last["mapped"] <= warm["mapped"]


def test_plugins_of_all_kinds_can_be_part_of_the_program(levin, prefix):
    kinds = sorted(path.stem for path in (SOURCE / "sdk" / "templates").glob("*.c"))
    for kind in kinds:
        text = (SOURCE / "sdk" / "templates" / f"{kind}.c").read_text()
        text = text.replace("@NAME@", f"my_{kind}").replace("@UPPER@", "MY").replace('"tcp"', '"my_store"')
        head = f"#define levin_plugin_entry_v1 entry_of_{kind}\n#define AFTER_PLUGIN\n"
        (levin.folder / f"{kind}.c").write_text(f'{head}{text}#include "{PROGRAMS / "all_kinds.c"}"\n')
    sources = [PROGRAMS / "all_kinds.c", *(f"{kind}.c" for kind in kinds)]
    call(*CC, *CFLAGS, *sources, "-o", "all", *prefix.flags("--cflags", "--libs", "levin"), "-lm", cwd=levin.folder)

    chosen = [
        kind for kind in kinds if kind not in ("callback", "environment", "hub", "schedule", "store", "tokenizer")
    ]
    options = [f"--{kind}=my_{kind}" for kind in chosen]
    options += ["--lr-scheduler=my_schedule"]
    options += ["--callbacks=my_callback", "--model.width=16", "--optimizer.lr=0.03", "--max-epochs=4"]
    job = {"MY_SIZE": 2, "MASTER_PORT": free_port()}
    tasks = [levin.start(*options, program=levin.folder / "all", env=job | {"MY_RANK": rank}) for rank in range(2)]
    report = json.loads([levin.finish(task) for task in tasks][0].stdout)
    for kind in ("accelerator", "collective", "environment", "strategy"):
        assert report[kind] == f"my_{kind}"
    assert report["metrics"]["test_acc"] > 0.9 and "perplexity" in report["metrics"]
    assert "optimizer.square_avg.head.bias" in tensors.load(levin.folder / report["checkpoint"])
    assert (levin.folder / report["run_dir"] / "my_logger.log").exists() and (levin.folder / "levin_store").exists()
