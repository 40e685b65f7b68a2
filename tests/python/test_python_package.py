"""The package's copy of the ABI, its page in the manual, and its installation."""

import ctypes
import inspect
import re
import shutil
import sys
from pathlib import Path

import pytest
import pytorch_lightning as L
from levin import Trainer, _abi, _callbacks, _hooks
from support.command import BUILD, SOURCE
from support.installed import CC, call

pytestmark = pytest.mark.peers
PAGE = (SOURCE / "docs" / "reference/lightning.md").read_text()


def test_structs_and_constants_are_those_of_the_headers(tmp_path):
    headers = ("trainer", "data", "callback", "logger", "schedule")
    lines = [f"#include <levin/{header}.h>" for header in headers]
    for name, value in vars(_abi).items():
        if name.isupper() and isinstance(value, int):
            lines.append(f'_Static_assert(LEVIN_{name} == {value}, "{name}");')
        elif isinstance(value, type) and issubclass(value, ctypes.Structure) and value is not ctypes.Structure:
            struct = "levin" + re.sub("([A-Z])", r"_\1", name).lower()
            for field, _ in value._fields_:
                place = getattr(value, field)
                same = (
                    f"offsetof({struct}, {field}) == {place.offset} && sizeof (({struct} *)0)->{field} == {place.size}"
                )
                lines.append(f'_Static_assert({same}, "{name}.{field}");')
    assert len(lines) > 100
    (tmp_path / "abi.c").write_text("\n".join(lines))
    call(*CC, "-fsyntax-only", f"-I{SOURCE}/sdk/include", tmp_path / "abi.c")


def rows_under(heading):
    """Each name in a table's first column, with the rest of its row."""
    section = PAGE.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    rows = re.findall(r"^\| (`.*?) \| (.*)$", section, re.M)
    return {name: rest for first, rest in rows for name in re.findall(r"`(\w+)", first)}


def test_the_trainer_and_the_page_have_every_argument_of_lightnings():
    theirs, ours = (inspect.signature(trainer).parameters for trainer in (L.Trainer, Trainer))
    defaults = {name: parameter.default for name, parameter in theirs.items()}
    assert {name: ours[name].default for name in ours if name != "options"} == defaults
    assert rows_under("Trainer arguments").keys() == theirs.keys()


def test_the_page_says_of_every_hook_whether_it_is_refused():
    hooks = L.core.hooks
    classes = (hooks.ModelHooks, hooks.DataHooks, hooks.CheckpointHooks)
    names = {name for each in classes for name in vars(each) if not name.startswith("_")}
    names |= {name for name in vars(L.LightningModule) if re.search("_step$|^configure_|^backward$|_zero_grad$", name)}
    names |= {"state_dict", "load_state_dict", "on_exception"}
    rows = rows_under("Hooks")
    assert names - {"global_step"} <= rows.keys()
    for name in names - {"global_step"}:
        base = L.LightningDataModule if name in vars(L.LightningDataModule) else L.LightningModule
        overriding = type("Overriding", (base,), {name: lambda self: None})()
        refused = any(_hooks.check_hooks(overriding, command) for command in ("fit", "test", "predict"))
        assert refused == rows[name].startswith("Refused"), name


def test_the_page_says_of_every_callback_whether_it_is_refused():
    rows = rows_under("Callbacks")
    assert rows.keys() == set(L.callbacks.__all__)
    assert {name for name, row in rows.items() if not row.startswith("Refused")} == _callbacks._CALLBACKS.keys()


@pytest.mark.release
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_installs_outside_the_checkout_and_trains(tmp_path, prefix, source):
    copy = tmp_path / "checkout"
    shutil.copytree(SOURCE / "sdk" / "python", copy / "sdk" / "python")
    call(sys.executable, "-m", "venv", "--system-site-packages", "--without-pip", tmp_path / "venv")
    python, env = tmp_path / "venv" / "bin" / "python", prefix.env | {"PYTHONPATH": ""}
    offline = ["--no-index", "--no-deps", "--no-build-isolation"]
    if source == "wheel":
        call(python, "-m", "pip", "wheel", *offline, "-w", tmp_path, copy / "sdk" / "python", env=env)
        [target] = tmp_path.glob("levin-*-py3-none-any.whl")
    else:
        for words in (["init"], ["add", "."], ["-c", "user.name=test", "-c", "user.email=", "commit", "-m", "Add"]):
            call("git", *words, cwd=copy)
        target = f"git+file://{copy}#subdirectory=sdk/python"
    call(python, "-m", "pip", "install", *offline, target, env=env)
    shutil.rmtree(copy)
    assert list((tmp_path / "venv").glob("lib/*/site-packages/levin/py.typed"))

    manual = (SOURCE / "docs" / "guides/python.md").read_text()
    (tmp_path / "train.py").write_text(re.search(r"```python title=train.py\n(.*?)```", manual, re.S)[1])
    accuracy = re.search(r"val_acc ([\d.]+)", call(python, "train.py", env=env, cwd=tmp_path))
    assert float(accuracy[1]) > 0.9
    assert Path("levin_logs/version_0/checkpoints/last.safetensors").exists()


@pytest.mark.release
def test_modules_of_the_lightning_package_work_too(tmp_path):
    """It has the classes of pytorch_lightning under other names. This needs the network."""
    call(sys.executable, "-m", "pip", "install", "--no-deps", "--target", tmp_path, f"lightning=={L.__version__}")
    env = {"LIGHTNING_PACKAGE": "lightning.pytorch", "PYTHONPATH": tmp_path, "LEVIN_BUILD": BUILD}
    parity = Path(__file__).with_name("test_python_parity.py")
    call(sys.executable, "-m", "pytest", "-m", "not release", parity, env=env)
