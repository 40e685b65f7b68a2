"""The generated kernels, one instruction at a time, on strided and misaligned views. The runner also runs each on
aligned copies of its views, and requires the same bits."""

import numpy as np
import pytest
from gpu.generated_cases import CHECKS, copy_steps, functions_match
from support.graphs import FUNCTIONS, I64
from support.runner import Refusal, Runner


@pytest.mark.parametrize("name", CHECKS)
def test_an_instruction_matches_numpy(name, gpu):
    CHECKS[name](gpu(), np.random.RandomState(0), rounds=12)


@pytest.mark.peers
@pytest.mark.parametrize("quirk", ["", "wide_counters"])
@pytest.mark.parametrize("name", CHECKS)
def test_an_instruction_matches_numpy_on_more_layouts(name, quirk, gpu):
    CHECKS[name](gpu(quirk=quirk), np.random.RandomState(1), rounds=12 if quirk else 60)


def test_every_function_matches_the_cpus_on_special_values(cpu, gpu):
    functions_match(gpu(), cpu)


@pytest.mark.parametrize("wrong", [-1, 7, 2**32 + 1, -(2**63)])
@pytest.mark.parametrize(("name", "count"), [("gather", 9), ("scatter_add", 9), ("scatter_add", 200)])
def test_an_index_out_of_range_is_an_error_that_names_it(name, count, wrong, gpu):
    index = np.ones((count, 1), np.int64)
    index[count // 2 :] = wrong
    table, rows = np.zeros((7, 8), np.float32), np.zeros((count, 8), np.float32)
    source, target = (table, rows) if name == "gather" else (rows, table)
    with pytest.raises(Refusal, match=f" {wrong}\\b.* 0 to 6"):
        gpu().execute(name, [source, np.broadcast_to(index, rows.shape)], [target])


@pytest.mark.parametrize("name", ["floor_divide", "remainder"])
def test_dividing_an_integer_by_zero_is_an_error_but_not_past_the_last_element(name, gpu):
    steps = [("load", I64, [], 0), ("load", I64, [], 1), (name, I64, [0, 1], 0), ("store", I64, [2], 0)]
    x = np.int64([7, 8, 9, 10, 11])
    gpu().execute("map", [x, x], [x.copy()], steps)
    with pytest.raises(Refusal, match="divided an integer by zero"):
        gpu().execute("map", [x, x - 11], [x.copy()], steps)


def test_an_unknown_function_is_declined(gpu, monkeypatch):
    monkeypatch.setitem(FUNCTIONS, "unknown", 1000)
    x = np.int64([1])
    with pytest.raises(Refusal, match="lacks instruction"):
        gpu().execute("map", [x], [x.copy()], [("load", I64, [], 0), ("unknown", I64, [0], 0), ("store", I64, [1], 0)])


def copies(levin, *shapes, **env):
    """Copies a matrix of each shape to longer rows, in a new process."""
    with Runner("cuda", env={name: value for name, value in (levin.env | env).items() if value is not None}) as runner:
        for rows, columns in shapes:
            x = np.arange(rows * columns, dtype=np.float32).reshape(rows, columns)
            y = np.zeros((rows, 2 * columns), np.float32)[:, :columns]
            np.testing.assert_array_equal(runner.execute("map", [x], [y], copy_steps(x, y))[0], x)


def entries(levin):
    return sorted((levin.folder / ".cache" / "kernels").iterdir())


def test_other_sizes_share_a_kernel_and_a_later_run_compiles_nothing(levin, standin):
    copies(levin, (3, 8), (16, 64), (5, 12))
    assert len(entries(levin)) == 1
    copies(levin, (9, 4), STANDIN_QUIRKS="nvrtc_error")
    with pytest.raises(Refusal, match="NVRTC could not compile .* the log"):
        copies(levin, (9, 5), STANDIN_QUIRKS="nvrtc_error")


def test_each_kind_of_card_has_its_own_entry_and_an_unknown_one_gets_ptx(levin, standin):
    for capability in ("80", "86", "87"):
        copies(levin, (3, 8), STANDIN_CAPABILITY=capability)
    targets = {entry.read_bytes().split()[2].partition(b"=")[2] for entry in entries(levin)}
    assert targets == {b"sm_80", b"sm_86", b"compute_86"}


@pytest.mark.parametrize("damage", ["emptied", "cut", "changed", "swapped"])
def test_a_damaged_entry_is_replaced(damage, levin, standin):
    copies(levin, (3, 8), (3, 5))
    entry, other = entries(levin)
    sound = entry.read_bytes()
    changed = sound.replace(b"BLOCK 256", b"BLOCK 128")
    entry.write_bytes({"emptied": b"", "cut": sound[:-1], "changed": changed, "swapped": other.read_bytes()}[damage])
    copies(levin, (3, 8), (3, 5))
    assert entry.read_bytes() == sound


@pytest.mark.parametrize("cache", [None, "/dev/null/cache", "/proc"])
def test_kernels_need_no_cache(cache, levin, standin):
    copies(levin, (3, 8), LEVIN_CACHE=cache, XDG_CACHE_HOME=None, HOME=None)
