"""The MPI plugins, built against conda-forge's MPICH."""

import shutil
import subprocess

from support.command import SOURCE
from support.conda import conda_prefix


def build_with_mpich(require, folder):
    """Returns MPICH's prefix and the build tree."""
    mpich = conda_prefix(require, "mpich", "mpich")
    # A copy, since a tree that was configured in place cannot be configured again elsewhere.
    tree = folder / "tree"
    built = shutil.ignore_patterns(".*", "build", "*.o", "*.l[ao]", "*_test", "autom4te.cache", "config.status")
    shutil.copytree(SOURCE, tree, ignore=built)
    # This MPICH's pkg-config file asks for libraries that its package does not bring.
    flags = [f"MPI_CFLAGS=-I{mpich}/include", f"MPI_LIBS=-L{mpich}/lib -Wl,-rpath,{mpich}/lib -lmpi"]
    configure = ["./configure", *flags, "--without-cuda", "--without-gloo", "--enable-werror"]
    assert "yes (from MPI_LIBS)" in subprocess.check_output(configure, cwd=tree, text=True)
    plugins = [f"plugins/{name}.la" for name in ("collective_mpi", "store_mpi", "collective_shm")]
    subprocess.run(["make", "-s", "-j2", *plugins], cwd=tree, check=True)
    return mpich, tree
