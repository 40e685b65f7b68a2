"""Every option that holds a path takes it as a shell user means it, or refuses it, and keeps its bytes."""

import json
import os

import pytest
from support.runs import QUIET

TABLE = "\n".join(["x,y", *(f"{x},{'ab'[x % 2]}" for x in range(20))])
PATH_OPTIONS = [
    "config", "plugin-dir", "model", "init-weights", "data", "val-data", "test-data", "default-root-dir", "ckpt-path",
    "output", "profiler.trace", "strategy=deepspeed --strategy.config", "data=csv --data.path",
]  # fmt: skip


@pytest.fixture
def home(levin):
    folder = levin.folder / "home"
    (folder / "plugins").mkdir(parents=True)
    (folder / "table.csv").write_text(TABLE)
    levin.env["HOME"] = str(folder)
    return folder


def test_a_tilde_is_the_home_folder_on_the_command_line_and_in_yaml(levin, home):
    (home / "run.yaml").write_text("data: ~/table.csv\ndefault_root_dir: ~/runs\nprofiler.trace: ~/trace.json\n")
    report = levin.json("fit", "--config=~/run.yaml", "--plugin-dir=~,~/plugins", "--val-data=~/table.csv", *QUIET)
    assert report["run_dir"] == f"{home}/runs/levin_logs/version_0"
    last = "~/runs/levin_logs/version_0/checkpoints/last.safetensors"
    levin.run("export", f"--ckpt-path={last}", "--output=~/weights.safetensors")
    levin.run("predict", f"--ckpt-path={last}", "--data=csv", "--data.path=~/table.csv", "--output=~/out.csv")
    levin.run("fit", "--config=~/run.yaml", "--init-weights=~/weights.safetensors")
    assert (home / "out.csv").exists() and (home / "trace.json").exists()
    assert [path.name for path in levin.folder.iterdir()] == ["home"]


@pytest.mark.parametrize("option", PATH_OPTIONS)
def test_a_path_that_is_not_what_it_seems_is_refused(levin, option):
    causes = {"s3://bucket/runs": "is a URL", "/tmp/$USER/runs": "holds a variable", "~nobody-here/a": "no home folder"}
    for path, cause in causes.items():
        assert cause in levin.refusal("fit", *f"--{option}={path}".split())
    assert not list(levin.folder.iterdir())


def test_the_address_of_a_models_page_is_shown_the_hubs_spelling(levin):
    assert "hf:ORG/NAME" in levin.refusal("fit", "--model=https://huggingface.co/a/b", env={"HF_HUB_OFFLINE": 1})


def test_a_file_may_have_such_a_name(levin):
    for name in ("~table.csv", "$table.csv", "a$b.csv"):
        (levin.folder / name).write_text(TABLE)
        assert levin.json("fit", f"--data={name}", *QUIET)["samples"]["train"] == 20


def test_a_path_that_is_not_utf8_survives_the_checkpoint_the_options_file_and_json(levin):
    folder = levin.folder / os.fsdecode(b"caf\xe9 100%41")
    folder.mkdir()
    (folder / "table.csv").write_text(TABLE)
    data, root = f"--data={folder.name}/table.csv", f"--default-root-dir={folder.name}"
    start = levin.json("fit", data, root, *QUIET)["checkpoint"]
    assert start.startswith("file:///") and "/caf%E9%20100%2541/" in start
    levin.run("fit", data, root, f"--init-weights={start}", *QUIET)
    resumed = levin.run("fit", root, "--ckpt-path=last", "--max-epochs=2", "--json", *QUIET)
    assert "warning" not in resumed.stderr
    repeated = levin.json("fit", f"--config={folder}/levin_logs/version_1/hparams.yaml")
    assert repeated["metrics"] == json.loads(resumed.stdout)["metrics"]
    assert (folder / "levin_logs/version_2").is_dir()
