import contextlib
import functools
import os

import pytest
from support.command import PLUGINS, Levin
from support.gpus import Gpus
from support.runner import Runner

REAL_GPUS = int(os.environ.get("LEVIN_REAL_GPUS", "0"))


def pytest_addoption(parser):
    parser.addoption("--shard", metavar="I/N", help="every Nth of the tests that a real GPU can run, for tests/gpu/run")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if shard := config.getoption("shard", None):
        index, count = map(int, shard.split("/"))
        runnable = [item for item in items if {"gpu", "gpus"} & set(item.fixturenames)]
        # The slow ones come last, in case the time runs out.
        runnable.sort(key=lambda item: any(map(item.get_closest_marker, ("exhaustive", "peers", "release"))))
        items[:] = runnable[index::count]


def pytest_sessionfinish(session, exitstatus):
    """Only the first shard must have a test."""
    shard = session.config.getoption("shard", None)
    if shard and not shard.startswith("0/") and exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
        session.exitstatus = pytest.ExitCode.OK


@pytest.fixture(autouse=True)
def built_with_cuda():
    if not (PLUGINS / "accelerator_cuda.so").exists():
        pytest.skip("this build has no CUDA")


def gpu_environment(levin, real):
    gpus = Gpus(levin, real)
    yield gpus
    gpus.assert_all_freed()


@pytest.fixture
def gpus(levin):
    """Real GPUs under tests/gpu/run, and otherwise the stand-in."""
    yield from gpu_environment(levin, REAL_GPUS)


@pytest.fixture
def standin(levin):
    yield from gpu_environment(levin, 0)


@pytest.fixture
def two_gpus(gpus):
    if gpus.count < 2:
        pytest.skip("it needs two GPUs")
    return gpus


@pytest.fixture(scope="module")
def cpu():
    with Runner() as runner:
        yield runner


@pytest.fixture(scope="module")
def gpu(request, tmp_path_factory):
    """Gives a runner for a precision and a quirk of the stand-in. In the end, each must have freed everything."""
    levin = Levin(tmp_path_factory.mktemp("gpu"))
    gpus = Gpus(levin, REAL_GPUS)
    failures = request.session.testsfailed
    with contextlib.ExitStack() as stack:

        @functools.cache
        def start(precision, quirk):
            return stack.enter_context(Runner("cuda", precision=precision, env=levin.env | {"STANDIN_QUIRKS": quirk}))

        def runner(precision="32", quirk=""):
            """A kernel's fault spoils its whole process, so the test after a failure gets a new one."""
            nonlocal failures
            if failures < request.session.testsfailed:
                failures = request.session.testsfailed
                start.cache_clear()
                with contextlib.suppress(Exception):
                    stack.close()
            return start(precision, quirk)

        yield runner
    gpus.assert_all_freed()
