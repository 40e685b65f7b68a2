"""The real NVRTC compiles the generated kernels. (The build itself checks nvcc's kernels for spills.)"""

import re

import numpy as np
import pytest
from gpu.generated_cases import CHECKS, functions_match
from gpu.test_real_libraries import MODELS
from support import nvrtc
from support.runner import Runner

pytestmark = pytest.mark.peers

UNCOMPUTED = {"STANDIN_QUIRKS": "no_arithmetic", "STANDIN_CAPABILITY": 90, "STANDIN_MEMORY": 80 << 30}
ONE_STEP = [
    "fit",
    "--gpus=1",
    "--max-steps=1",
    "--data.val-samples=0",
    "--logger=false",
    "--enable-checkpointing=false",
]


def test_every_kernel_of_three_real_models_compiles_without_spills_and_moves_vectors(levin, standin):
    for options in MODELS.values():
        for precision in ("32", "bf16-mixed"):
            levin.run(*ONE_STEP, *options.split(), f"--precision={precision}", env=UNCOMPUTED, timeout=300)
    sources = nvrtc.cached_sources(levin)
    assert {source.name for source in sources} >= {"map", "reduce", "gather", "merge", "scatter"}
    for source in sources:
        for architecture in (80, 90):
            ptx, stack, spills = nvrtc.compile_for(architecture, source)
            # A sine reduces a huge argument in a local array.
            assert spills == 0 and (stack == 0 or re.search("sinf|cosf", source.macros)), source.macros
            if re.search("WIDTH [48]", source.macros) and not re.search("INPUTS.X.(?!.*DENSE)", source.macros):
                assert re.search(r"ld\.global\.v[24]\.", ptx), source.macros


def features(source):
    """Its template's options, each with the vector width; and a program's views and expressions."""
    width = re.search("WIDTH .*", source.macros)[0]
    options = re.findall(r"#define ((?!VIEWS|SCALARS|AXES)\w+ \w+)\n", source.macros)
    views = re.findall(r"X\(\d+, (\w+, \w+)\)", source.macros)
    expressions = re.findall(r"(?:r\d+|\]) = (?!r\d)([^;]*);", source.macros)
    return {
        *((source.name, width, re.sub(r"TYPE_\d+|_AXES \d", "", option)) for option in options),
        *views,
        *(re.sub(r"\d+", "", expression) for expression in expressions),
    }


def test_every_function_and_every_form_of_each_template_compiles(levin, standin, cpu):
    with Runner("cuda", env=levin.env) as runner:
        functions_match(runner, cpu)
        for check in CHECKS.values():
            check(runner, np.random.RandomState(0), rounds=24)
    covered, templates = set(), set()
    for source in sorted(nvrtc.cached_sources(levin), key=lambda source: -len(features(source))):
        if not features(source) <= covered:
            covered |= features(source)
            nvrtc.compile_for(90, source)
        if source.name not in templates:
            templates.add(source.name)
            nvrtc.compile_for(75, source._replace(text=source.text.replace("WIDE 0", "WIDE 1")))
    assert templates == {"map", "reduce", "cumsum", "merge", "gather", "scatter"}


@pytest.mark.parametrize(("capability", "start"), [(90, b"\x7fELF"), (990, b"//")])
def test_the_plugin_finds_the_real_nvrtc_and_gets_machine_code_or_ptx(capability, start, levin, standin):
    for link in (levin.folder / "standin").glob("libnvrtc*"):
        link.unlink()
    levin.run(*ONE_STEP, "--model=mlp", env=UNCOMPUTED | {"STANDIN_CAPABILITY": capability})
    images = [entry.read_bytes() for entry in (levin.folder / ".cache" / "kernels").iterdir()]
    assert images and all(image.startswith(start) and not image.startswith(b"// NVRTC") for image in images)
