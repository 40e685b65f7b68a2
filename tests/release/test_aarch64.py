"""A cross-build for aarch64, against Debian's libraries, trains under qemu as PyTorch does."""

import platform
import shutil

import pytest
from support.conda import CACHE
from support.installed import call
from support.parity import MODELS, assert_parity
from support.release import make, unpack

pytestmark = pytest.mark.release

TARGET = "aarch64-linux-gnu"
PACKAGES = (
    "base-files,libc6-dev,libdnnl-dev,libjansson-dev,libyaml-dev,libxxhash-dev,libutf8proc-dev,libzip-dev,zlib1g-dev"
    ",libpcre2-dev,libjpeg-dev,libpng-dev,libwebp-dev"
)


@pytest.fixture
def sysroot(require):
    """The packages of this machine's Debian release for arm64, unpacked once."""
    tools = [f"{TARGET}-gcc", "qemu-aarch64", "mmdebstrap"]
    require(all(map(shutil.which, tools)), "run build-aux/install-packages --cross")
    folder = CACHE / "arm64"
    record = folder / "levin-packages"
    if not record.exists() or record.read_text() != PACKAGES:
        shutil.rmtree(folder, ignore_errors=True)
        CACHE.mkdir(parents=True, exist_ok=True)
        suite = platform.freedesktop_os_release()["VERSION_CODENAME"]
        call("mmdebstrap", "--arch=arm64", "--variant=extract", f"--include={PACKAGES}", suite, folder)
        record.write_text(PACKAGES)
    return folder


def test_a_cross_build_matches_pytorch(levin, tarball, sysroot):
    source = unpack(tarball, levin.folder)
    compiler = f"CC={TARGET}-gcc --sysroot={sysroot} -B{sysroot}/usr/lib/{TARGET}"
    options = [f"--host={TARGET}", "--enable-werror", "--without-cuda", "--without-mpi", "--without-gloo"]
    call("./configure", "-q", *options, compiler, cwd=source)
    make(source)
    emulated = {"prefix": ["qemu-aarch64", "-L", sysroot], "program": source / "bin" / "levin"}
    assert "AArch64" in call("readelf", "-h", emulated["program"])
    # qemu cannot run the program again, so the ranks are forked or are threads.
    for model in MODELS:
        assert_parity(levin, model, "sgd", "--strategy=ddp_sharded_spawn", "--devices=2", **emulated)
        assert_parity(levin, model, "adamw", "--strategy=dp", "--devices=2", **emulated)
