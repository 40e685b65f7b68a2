import shutil
from pathlib import Path

import pytest
from support.command import BUILD, PROGRAM
from support.installed import call
from support.release import make


@pytest.fixture(scope="session")
def tarball(tmp_path_factory):
    make(BUILD, "dist")
    name = f"levin-{call(PROGRAM, '--version').split()[1]}.tar.gz"
    return Path(shutil.move(BUILD / name, tmp_path_factory.mktemp("tarball")))
