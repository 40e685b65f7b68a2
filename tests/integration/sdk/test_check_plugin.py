"""`levin check-plugin` passes the built-in plugins, and says what is wrong with broken ones."""

import json
import re
import signal
from pathlib import Path

import numpy as np
import pytest
from support import datasets, pictures, tensors, tokenizer_files
from support.command import PLUGINS, SOURCE, wait_until
from support.installed import SANITIZERS, build_plugin
from support.ranks import await_end
from support.recordings import FIXTURES
from support.runs import state

# The mlflow logger needs a server, so its own tests check it.
BUILT_IN = sorted(path.stem for path in PLUGINS.glob("*.so") if path.stem != "logger_mlflow")
# The quick suite has the templates for the checks themselves, and one of each family that trains.
QUICK = ("strategy_ddp_fully_sharded", "optimizer_adamw", "store_tcp", "logger_csv")
SMALL = {
    "model_gpt": ["--model.layers=2", "--model.heads=2", "--model.width=16", "--model.context=8"],
    "model_bert": ["--model.layers=2", "--model.heads=2", "--model.width=8", "--model.vocab=7"],
    "model_llama": ["--model.layers=2", "--model.heads=2", "--model.width=16", "--model.context=8"],
    "model_cnn": ["--model.channels=3,5", "--model.hidden=7"],
    "model_mlp": ["--model.hidden=17,9"],
    "model_pt2": [f"--model={FIXTURES / 'llama' / 'model.pt2'}", f"--data={FIXTURES / 'llama' / 'data.npz'}"],
}
NOTHING_SKIPPED = (*QUICK, "accelerator_cpu", "collective_shm", "collective_gloo", "strategy_ddp", *SMALL)


def sample_file(folder, plugin):
    x, y = np.arange(24 * 4, dtype="u1").reshape(24, 2, 2), np.arange(24, dtype="u1") % 3
    if plugin == "data_idx":
        return datasets.save_idx(folder / "idx", "train", x, y)
    if plugin == "data_images":
        return pictures.save_files(folder / "images/a", pictures.variants(np.random.default_rng(0), 9, 7)).parent
    if plugin == "data_arrays":
        return tensors.save(folder / "data.safetensors", {"x": x, "y": y})
    if plugin == "data_jsonl":
        (folder / "data.jsonl").write_text('{"prompt": "a", "completion": "b"}\n{"text": "the end"}\n')
        return folder / "data.jsonl"
    path = folder / {"data_csv": "data.csv", "data_text": "data.txt", "data_tokens": "data.bin"}[plugin]
    path.write_text("width,kind\n" + "1.5,a\n2.5,b\n" * 20 + "\n")
    return path


@pytest.mark.parametrize(
    "plugin",
    [
        name
        if name in QUICK or name.startswith(("data", "environment", "model"))
        else pytest.param(name, marks=pytest.mark.release)
        for name in BUILT_IN
    ],
)
def test_a_built_in_plugin_passes(levin, prefix, plugin):
    reads_files = plugin.startswith("data") and plugin != "data_synthetic"
    options = [f"--data={sample_file(levin.folder, plugin)}"] if reads_files else []
    if plugin == "data_jsonl":
        options += [f"--tokenizer={tokenizer_files.write(levin.folder, 'gpt2')}"]
    if plugin == "model_bert":
        np.savez(levin.folder / "tokens.npz", input_ids=np.arange(120).reshape(24, 5) % 7, labels=np.arange(24) % 3)
        options += ["--data=tokens.npz", "--data.classes=3"]
    if plugin == "model_resnet":  # Batch norm couples its samples, so one check is skipped.
        options += ["--model.channels=3,3,3,3", "--model.blocks=1,1,1,1", "--data.shape=1,40,40"]
    options += SMALL.get(plugin, [])
    run = levin.run("check-plugin", prefix.plugins / f"{plugin}.so", *options, "--json", status=None, timeout=600)
    statuses = {result["status"] for result in json.loads(run.stdout) if "no `defer`" not in str(result["reason"])}
    assert statuses <= ({"ok"} if reads_files or plugin in NOTHING_SKIPPED else {"ok", "skipped"}), run.stdout
    assert run.returncode == 0


def text_of(source):
    """A template or an example; or, as slots/KIND, that template with the slots that only save time."""
    folder, kind = source.split("/")
    if folder != "slots":
        return (SOURCE / "sdk" / f"{source}.c").read_text().replace("@NAME@", "mine").replace("@UPPER@", "MINE")
    slots = (Path(__file__).parent / "programs" / f"{kind}_slots.inc").read_text()
    table = re.compile(r"(static const levin_\w+ table = {.*?),?\s*};", re.S)
    return table.sub(lambda found: f"{slots}{found[1]}, SLOTS}};", text_of(f"templates/{kind}"))


def broken(levin, source, old, new):
    """Such a source, with one mistake put in."""
    text = text_of(source)
    assert old in text
    (levin.folder / "broken.c").write_text("#include <signal.h>\n#include <unistd.h>\n" + text.replace(old, new))
    return build_plugin(levin.folder / "broken.c", levin.folder / "broken.so", "-w", "-lm")


CREATE = "    (void)host;\n"
# AddressSanitizer would turn the usual signal into an exit status.
CRASH = "raise(SIGABRT);" if SANITIZERS else "*(volatile int *)0 = 1;"
TABLE = "static const levin_accelerator table = {"
ACCEPTS_ALL = (
    f"static int yes() {{ return 0; }} {TABLE} .accepts = (void *)yes, .compile = (void *)yes, .execute = (void *)yes,"
)

# The source and its mistake; words of the first check to fail, and of the reason.
MISTAKES = {
    "inexact": ("examples/local_sgd", "STRATEGY_APPROXIMATE", "STRATEGY_EXACT", "on three", "in one process"),
    "wrong gradient": ("examples/by_hand", "x[i] > 0 ? dx[i] : 0", "dx[i]", "finite differences", "layers.0.weight"),
    "mean for sum": ("examples/by_hand", "totals->loss +=", "totals->loss += 0.5 *", "finite differences", "loss sum"),
    "crash": ("templates/strategy", CREATE, CRASH, "created twice", "it crashed"),
    "exit": ("templates/strategy", CREATE, "exit(0);", "created twice", "Return an error instead"),
    "open file": ("templates/strategy", CREATE, "dup(0);", "created twice", "leaves a descriptor open"),
    "no slot": ("templates/strategy", ".step = step,", "", "required slots", "the required slot `step`"),
    "no size": ("templates/model", ".struct_size = sizeof table,", "", "required slots", "sizeof(levin_model)"),
    "wrong default": ("templates/model", '"128"', '"0"', "sound options", "at least 1"),
    "no scale": ("templates/optimizer", " * *update->gradient_scale", "", "scale", "`*gradient_scale`"),
    "no override": ("templates/optimizer", "decay ? *update->weight_decay", "decay ? 0", "overrides", "weight_decay"),
    "half a group": ("templates/accelerator", "copy,\n", "copy, .accepts = (void *)copy,", "slots", "`compile`"),
    "accepts all": ("templates/accelerator", TABLE, ACCEPTS_ALL, "declines instructions", "an unknown code"),
    "claims all": ("templates/model", "= build", "= build, .recognise = (void *)getpid", "no model", "claims ''"),
    "by position": ("templates/data", "batch->indices[i]", "i", "any batch", "samples change"),
    "wrong class": ("templates/data", "classes = 2", "classes = 1", "schema", "outside what the schema allows"),
    "greedy": ("templates/environment", "return getenv(", "return 1 || getenv(", "no launcher", "take over"),
    "past the end": ("templates/schedule", "point->position < point->length ?", "1 ?", "usable rate", "may be 0"),
    "prints": ("templates/callback", "event->kind == LEVIN_EVENT_LOG", 'puts("hi") < 0', "two ranks", "`say`"),
    "only 60": ("slots/accelerator", "i < count; i++", "i < count && i < 60; i++", "at once", "operation 61 of"),
    "truncates": ("slots/accelerator", " + 0x7FFF + (bits[at] >> 16 & 1)", "", "at once", "the nearest bf16"),
    "holds on": ("slots/accelerator", "submit(error); /* Before", "LEVIN_OK; /*", "defers", "before a `mark`"),
    "other rate": ("slots/optimizer", "reals[0] = update", "reals[0] = 2 * update", "describes", "what `update` does"),
    "no decay": ("slots/optimizer", "reals[1] = weight_decay(self, update)", "reals[1] = 0", "describes", "overrides"),
    "no output": ("slots/optimizer", "op->output =", "", "describes", "weights as its output"),
    "twice": ("slots/strategy", "workload->updates_early ? LEVIN_OK :", "", "may update early", "in one process"),
    "too early": ("slots/strategy", "workload->updates_early", "(workload->world_size == 1)", "may not", "ends as"),
    "cut copy": ("slots/strategy", " + 0x7FFF + (bits[i] >> 16 & 1)", "", "bf16 copies", "in --strategy=ddp"),
    "half revised": ("slots/strategy", "self->units, count,", "self->units, 1,", "`revise`", "the test loss is"),
}  # fmt: skip


@pytest.mark.peers
@pytest.mark.parametrize("kind", ["accelerator", "optimizer", "strategy"])
def test_sound_slots_that_save_time_pass(levin, kind):
    results = levin.json("check-plugin", broken(levin, f"slots/{kind}", "", ""))
    assert not [result for result in results if "is optional" in str(result["reason"])]


@pytest.mark.parametrize(
    "mistake",
    [pytest.param(name, marks=pytest.mark.peers) if "slots/" in each[0] else name for name, each in MISTAKES.items()],
)
def test_a_mistake_fails_its_check_with_the_reason(levin, mistake):
    *edit, check, reason = MISTAKES[mistake]
    results = levin.json("check-plugin", broken(levin, *edit), status=1)
    first = next(result for result in results if result["status"] == "failed")
    assert check in first["check"] and reason in first["reason"], first


@pytest.mark.peers
def test_an_accelerator_in_the_hosts_memory_is_never_asked_to_defer(levin):
    results = levin.json("check-plugin", broken(levin, "slots/accelerator", "LEVIN_ACCELERATOR_DEVICE", "0"))
    assert [result["status"] for result in results if "defers" in result["check"]] == ["skipped"]


@pytest.mark.peers
def test_an_optimizer_may_describe_operations_of_several_codes(levin):
    """Every other parameter is halved by a scale-add."""
    halves = "if (update->parameter % 2) op->code = LEVIN_OP_SCALE_ADD, op->reals[0] = 0, op->reals[1] = 0.5;"
    broken(levin, "slots/optimizer", "op->output =", f"{halves} op->output =").rename(levin.folder / "optimizer.so")
    broken(levin, "slots/accelerator", "", "")
    fit = ["fit", "--plugin-dir=.", "--optimizer=mine", "--model.hidden=5", "--data.samples=8", "--max-steps=2"]
    mine, cpu = (state(levin, levin.json(*fit, f"--accelerator={name}")) for name in ("mine", "cpu"))
    tensors.assert_same(mine, cpu, 1e-6)


def test_a_hang_fails_at_the_time_limit_and_leaves_nothing(levin):
    hang = 'FILE *file = fopen("pid", "w"); fprintf(file, "%d", getpid()); fclose(file); for (;;) pause();'
    plugin = broken(levin, "templates/strategy", CREATE, hang)
    (levin.folder / "tmp").mkdir()
    report = levin.run("check-plugin", plugin, "--timeout=1", status=1, env={"TMPDIR": levin.folder / "tmp"}).stdout
    assert "FAILED   can be created twice" in report and "did not finish within 1 seconds" in report
    assert not Path("/proc", (levin.folder / "pid").read_text()).exists()
    assert not list((levin.folder / "tmp").iterdir())


def test_an_interrupt_ends_the_ranks_of_a_check_and_leaves_nothing(levin):
    hang = 'FILE *file = fopen("pids", "a"); fprintf(file, "%d\\n", getpid()); fclose(file); for (;;) pause();'
    plugin = broken(levin, "templates/strategy", "    self->workload = workload;", hang)
    (levin.folder / "tmp").mkdir()
    pids = levin.folder / "pids"
    process = levin.start("check-plugin", plugin, env={"TMPDIR": levin.folder / "tmp"})
    wait_until(lambda: pids.exists() and pids.read_text().count("\n") == 2)
    process.send_signal(signal.SIGINT)
    levin.finish(process, status=128 + signal.SIGINT)
    await_end(pids.read_text().split(), 30)
    assert not list((levin.folder / "tmp").iterdir())


def test_what_is_no_plugin_fails_and_a_wrong_request_is_refused(levin, prefix):
    (levin.folder / "notes.so").write_text("notes")
    assert "not an ELF shared object" in levin.run("check-plugin", "notes.so", status=1).stdout
    assert "missing.so" in levin.refusal("check-plugin", "missing.so")
    assert "takes a file first" in levin.refusal("check-plugin")
    typo = levin.run("check-plugin", prefix.plugins / "model_mlp.so", "--model.hiden=3", status=1)
    assert "Did you mean --model.hidden?" in typo.stdout
