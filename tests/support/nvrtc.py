"""The real NVRTC, which needs no GPU, on the sources that a run on the stand-in left in its cache."""

import ctypes
import functools
import re
from pathlib import Path
from typing import NamedTuple

from support.command import BUILD


class Source(NamedTuple):
    options: list
    text: str

    @property
    def macros(self):
        """What specialises the template."""
        return self.text[: self.text.index("/*")]

    @property
    def name(self):
        return re.search(r"^KERNEL\((\w+)", self.text, re.MULTILINE)[1]


def cached_sources(levin):
    """An image of the stand-in's is a line of options and the source. A zero and a checksum follow it."""
    sources = []
    for entry in sorted((levin.folder / ".cache" / "kernels").iterdir()):
        line, text = entry.read_bytes()[:-9].decode().split("\n", 1)
        sources.append(Source([word for word in line.split()[2:] if "architecture" not in word], text))
    return sources


@functools.cache
def library():
    folder = Path(re.search(r'LEVIN_CUDA_LIBDIR "(.*)"', (BUILD / "build-aux/config.h").read_text())[1])
    ctypes.CDLL(folder / "libnvrtc-builtins.so")
    return ctypes.CDLL(folder / "libnvrtc.so")


def output(program, kind):
    size = ctypes.c_size_t()
    assert getattr(library(), f"nvrtcGet{kind}Size")(program, ctypes.byref(size)) == 0
    text = ctypes.create_string_buffer(size.value)
    assert getattr(library(), f"nvrtcGet{kind}")(program, text) == 0
    return text.value.decode()


def compile_for(architecture, source):
    """Returns the PTX, and the bytes that ptxas reports for the stack and for spills."""
    nvrtc, program = library(), ctypes.c_void_p()
    # Unused functions and results are the only expected warnings.
    words = [*source.options, f"--gpu-architecture=sm_{architecture}", "--ptxas-options=-v", "--diag-suppress=177,550"]
    assert nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.text.encode(), None, 0, None, None) == 0
    try:
        result = nvrtc.nvrtcCompileProgram(program, len(words), (ctypes.c_char_p * len(words))(*map(str.encode, words)))
        log = output(program, "ProgramLog")
        assert result == 0 and "warning" not in log, source.macros + log
        stack, spills = re.search(r"(\d+) bytes stack frame, (\d+) bytes spill stores", log).groups()
        return output(program, "PTX"), int(stack), int(spills)
    finally:
        nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
