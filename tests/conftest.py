"""Fixtures that every test may use."""

import os

import pytest
from support.command import Levin
from support.installed import install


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
