"""Fixtures that every test may use."""

import os
import signal

import pytest
from support.command import Levin
from support.installed import install
from support.ranks import has_plugin


def pytest_configure():
    """Commands inherit an ignored signal, as under nohup or in a script's background, but not a handler."""
    for number in (signal.SIGHUP, signal.SIGINT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Tests of real launchers use fixed ports, so pytest-xdist must run them in one process."""
    if config.pluginmanager.has_plugin("xdist"):
        for item in items:
            if item.get_closest_marker("cluster"):
                item.add_marker(pytest.mark.xdist_group("cluster"))


@pytest.fixture(autouse=True)
def reseed(request):
    """Restarts a module's generator RANDOM, so that a test's data does not depend on the tests before it."""
    if generator := getattr(request.module, "RANDOM", None):
        generator.bit_generator.state = type(generator.bit_generator)(0).state


@pytest.fixture
def levin(tmp_path):
    """The built command, run in a fresh folder. Whatever it leaves running is ended."""
    command = Levin(tmp_path)
    yield command
    command.close()


@pytest.fixture(scope="session")
def prefix(tmp_path_factory):
    """The build, installed once for all tests. None may change it."""
    return install(tmp_path_factory.mktemp("staging"))


@pytest.fixture
def require():
    """Skips a test that lacks something, with the reason. In CI that is a failure instead."""

    def check(present, reason):
        if not present:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)

    return check


@pytest.fixture
def needs_gloo(require):
    """Even a plan for several machines is refused by a build with no collective for them."""
    require(has_plugin("collective_gloo"), "Levin was built without Gloo")


@pytest.fixture
def torch(require):
    """PyTorch, imported only by the tests that need it."""
    import importlib.util

    require(importlib.util.find_spec("torch"), "PyTorch is missing; see build-aux/install-peers")
    import torch

    torch.set_num_threads(1)
    torch.manual_seed(0)
    return torch
