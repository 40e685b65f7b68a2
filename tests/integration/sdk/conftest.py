"""These tests are outsiders: they see only an installed Levin."""

import functools
import shlex

import pytest
from support.installed import CFLAGS, MAKE_VARIABLES


@pytest.fixture
def levin(levin, prefix):
    """The installed command, with a compiler that forgives no warning."""
    for name in MAKE_VARIABLES:
        levin.env.pop(name, None)
    levin.env |= {"PATH": prefix.env["PATH"], "CFLAGS": shlex.join(CFLAGS)}
    levin.start = functools.partial(levin.start, program=prefix.program)
    return levin
