"""These tests import the package from the checkout, and let it load the built library."""

import importlib.util
import os
import sys

import pytest
from support.command import BUILD, LAUNCHER_PREFIXES, SOURCE

PACKAGE = SOURCE / "sdk" / "python" / "src"
sys.path.append(str(PACKAGE))
if not importlib.util.find_spec("pytorch_lightning"):
    collect_ignore_glob = ["test_*.py"]


@pytest.fixture(autouse=True)
def environment(tmp_path):
    """Lightning and the package both leave variables behind."""
    before, folder = dict(os.environ), os.getcwd()
    for name in [name for name in before if name.startswith((*LAUNCHER_PREFIXES, "PL_"))]:
        del os.environ[name]
    os.environ.update(
        PATH=f"{BUILD / 'bin'}{os.pathsep}{before['PATH']}",
        PYTHONPATH=f"{PACKAGE}{os.pathsep}{SOURCE / 'tests' / 'python'}",
        LEVIN_CACHE=str(tmp_path / ".cache"),
        GLOO_SOCKET_IFNAME="lo",
    )
    os.chdir(tmp_path)
    yield
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(before)
