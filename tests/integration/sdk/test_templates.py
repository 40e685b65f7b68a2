"""`levin new-plugin`: each kind's template builds, installs, passes its checks and does its job."""

import pytest
from support.by_numpy import Problem
from support.small import RUN
from support.templates import USES


def install(levin, kind, name="mine", edit=("", "")):
    levin.run("new-plugin", kind, name)
    source = levin.folder / name / f"{name}.c"
    source.write_text(source.read_text().replace(*edit))
    levin.run("-C", name, "install", program="make")


# The template has the operations of an MLP alone, makes its samples without a file, is given no model,
# or leaves out the slots that only save time.
SKIPS = {"accelerator": 7, "data": 1, "hub": 1, "optimizer": 1, "strategy": 2}


@pytest.mark.parametrize("kind", USES)
def test_a_new_plugin_installs_passes_its_checks_and_works(levin, kind):
    install(levin, kind)
    [entry] = [entry for entry in levin.json("plugins") if entry["name"] == "mine"]
    assert (entry["kind"], entry["path"]) == (kind, str(levin.folder / f"xdg/levin/plugins/{kind}_mine.so"))
    assert "mine" not in levin.json("plan", "--strategy=ddp").values()
    launcher = {"MINE_RANK": 1, "MINE_SIZE": 2} if kind == "environment" else {}
    report = levin.run("-s", "-C", "mine", "check", program="make", env=launcher).stdout
    assert report.endswith(f" passed, {SKIPS.get(kind, 0)} skipped, 0 failed\n"), report
    USES[kind](levin, Problem(levin.folder), install)


def test_a_new_optimizer_follows_a_groups_weight_decay(levin):
    install(levin, "optimizer")
    decays = ["--optimizer.weight-decay=0.5"], ["--param-groups.weight-decay=*=0.5"], []
    runs = [levin.json("fit", *Problem(levin.folder).options, "--optimizer=mine", *decay) for decay in decays]
    assert levin.losses(runs[0]) == levin.losses(runs[1]) != levin.losses(runs[2])


def test_a_plugin_can_be_taken_away_again(levin):
    install(levin, "callback")
    levin.run("-C", "mine", "uninstall", "clean", program="make")
    assert sorted(path.name for path in (levin.folder / "mine").iterdir()) == ["Makefile", "mine.c"]
    assert "there is no callback plugin 'mine'" in levin.refusal("fit", *RUN, "--callbacks=mine")


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        (["strategy"], "takes a kind and a name"),
        (["stratgy", "mine"], "Did you mean 'strategy'?"),
        (["model", "../mine"], "cannot name a plugin"),
        (["model", "m" * 32], "cannot name a plugin"),
        (["model", "taken"], "already exists"),
    ],
)
def test_a_wrong_request_writes_nothing(levin, words, reason):
    (levin.folder / "taken").mkdir()
    assert reason in levin.refusal("new-plugin", *words)
    assert [path.name for path in levin.folder.rglob("*")] == ["taken"]
