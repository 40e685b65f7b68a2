"""Seeded checks of single instructions against NumPy. Between them they reach every template of the generator in
each of its forms. Sums are of small integers, so that they are exact in any order."""

import itertools

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from support.graphs import BOOL, F32, F64, FUNCTIONS, I64, REDUCTIONS, TYPES, axes
from support.runner import Positions

BF16 = np.dtype("u2")
SIZES = (1, 2, 3, 8, 12, 17, 32, 40)


def to_bf16(values):
    bits = np.float32(values).view("u4")
    return ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(BF16)


def stored(values, dtype):
    return to_bf16(values) if dtype == BF16 else np.asarray(values).astype(dtype)


def draw_shape(random, most=3000):
    while np.prod(shape := tuple(random.choice(SIZES, random.randint(1, 5)).tolist())) > most:
        pass
    return shape


def scattered(random, values, broadcasts=False):
    """The values in a view that may be misaligned, and may have its axes permuted, padded or repeated."""
    if broadcasts and random.rand() < 0.3:
        some = values[tuple(slice(random.choice([1, size])) for size in values.shape)]
        return np.broadcast_to(scattered(random, some), values.shape)
    order = random.permutation(values.ndim) if random.rand() < 0.5 else np.arange(values.ndim)
    shape = [values.shape[axis] for axis in order]
    step, padding, offset = random.choice([1, 1, 1, 2]), random.choice([0, 0, 1, 8]), random.choice([0, 0, 1])
    padded = [*shape[:-1], shape[-1] * step + padding]
    memory = np.ones(offset + np.prod(padded), values.dtype)[offset:].reshape(padded)
    view = memory[..., : shape[-1] * step : step].transpose(np.argsort(order))
    view[...] = values
    return view


def value_type(array):
    return {"f4": F32, "u2": F32, "f8": F64, "b1": BOOL}.get(array.dtype.str[1:], I64)


def copy_steps(x, y):
    return [("load", value_type(x), [], 0), ("cast", value_type(y), [0], 0), ("store", value_type(y), [1], 0)]


def copies(runner, random, rounds):
    dtypes = itertools.cycle(TYPES)
    for shape in [(2051,), (3, 45, 70), *(draw_shape(random) for _ in range(rounds))]:
        source, target = next(dtypes), random.choice(list(TYPES))
        values = random.randint(2 if source == np.dtype(bool) else 100, size=shape)
        x, y = scattered(random, stored(values, source)), scattered(random, np.zeros(shape, target))
        assert_array_equal(runner.execute("map", [x], [y], copy_steps(x, y))[0], stored(values, target))


def rounding_to_bf16(runner, random, rounds):
    """Halves go to the even neighbour, and the largest reals to infinity."""
    high = np.r_[random.randint(0x7F80, size=rounds), 0, 1, 0x7F7F, 0xFF7F].astype("u4") << 16
    x = (high[:, None] | np.uint32([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF])).ravel().view("f4")
    x, y = np.append(x, np.uint32([0x7FFFFFFF, 0x7F800001]).view("f4")), np.zeros(x.size + 2, BF16)
    (y,) = runner.execute("map", [x], [y], copy_steps(x, y))
    assert_array_equal(y[:-2], to_bf16(x[:-2]))
    assert np.isnan((y[-2:].astype("u4") << 16).view("f4")).all()


def programs(runner, random, rounds):
    """x y + z and the positions, which start past 32 bits."""
    steps = [
        *(("load", F32, [], number) for number in range(3)), ("multiply", F32, [0, 1], 0), ("add", F32, [3, 2], 0),
        ("store", F32, [4], 0), ("position", I64, [], 3), ("store", I64, [6], 1),
    ]  # fmt: skip
    for shape in [(33, 2, 65), (64, 48), *(draw_shape(random) for _ in range(rounds))]:
        x, y, z = (scattered(random, np.float32(random.randint(9, size=shape)), broadcasts=True) for _ in range(3))
        positions = Positions(2**40, shape, random.choice([0, 1, 7, 2**33], len(shape)).tolist())
        outputs = [scattered(random, np.zeros(shape, dtype)) for dtype in ("f4", "i8")]
        total, places = runner.execute("map", [x, y, z, positions], outputs, steps)
        assert_array_equal(total, x * y + z)
        assert_array_equal(places, 2**40 + np.tensordot(positions.strides, np.indices(shape), 1))


def transposes(runner, random, rounds):
    """More transposed inputs than a tile has room for."""
    steps = [("load", I64, [], number) for number in range(6)]
    steps += [("add", I64, [number, 4 + number if number > 1 else 0], 0) for number in range(1, 6)]
    for shape in [(2, 70, 33), *(random.randint(16, 50, 2) for _ in range(rounds // 12))]:
        inputs = [random.randint(1000, size=shape).swapaxes(-1, -2) for _ in range(6)]
        y = np.zeros(inputs[0].shape, np.int64)
        assert_array_equal(runner.execute("map", inputs, [y], [*steps, ("store", I64, [10], 0)])[0], sum(inputs))


def reduced(name, values, over):
    if name == "logsumexp":
        with np.errstate(invalid="ignore"):
            return np.logaddexp.reduce(values, over, keepdims=True)
    function = np.prod if name == "product" else getattr(np, name)
    return function(values, over[0] if name.startswith("arg") else over, keepdims=True)


def check_reduction(runner, random, name, dtype, shape, over, lay_out):
    values = random.choice([-1, 1], shape) if name == "product" else random.randint(-99, 99, shape)
    if dtype != "i8" and name not in ("sum", "product"):
        values = values.astype(float)
        values.flat[random.randint(values.size, size=2)] = random.choice([np.nan, np.inf, -np.inf, 0, 0], 2)
    expected = reduced(name, values, over)
    y = scattered(random, np.ones(expected.shape, "i8" if name.startswith("arg") or dtype == "i8" else "f4"))
    x = lay_out(stored(values, np.dtype(dtype)))
    (y,) = runner.execute("reduce", [x], [y], reduction=REDUCTIONS[name], axes=axes(*over))
    assert_allclose(y, expected, rtol=1e-6 if name == "logsumexp" else 0, err_msg=f"{name} {shape} {over}")


KINDS = [pair for pair in itertools.product(("f4", "u2", "i8"), REDUCTIONS) if pair != ("i8", "logsumexp")]


def reductions(runner, random, rounds):
    for dtype, name in KINDS * (rounds // 12):
        shape = draw_shape(random)
        count = 1 if name.startswith("arg") else random.randint(1, len(shape) + 1)
        over = tuple(random.permutation(len(shape))[:count].tolist())
        check_reduction(runner, random, name, dtype, shape, over, lambda values: scattered(random, values))
    for name in ("sum", "product"):
        check_reduction(runner, random, name, "f4", (3, 0, 4), (1,), np.array)


def reductions_in_two_stages(runner, random, rounds):
    shapes = itertools.cycle([((1, 66000), 1), ((2, 8195), 1), ((1030, 64), 0), ((260, 33), 0)])
    for dtype, name in KINDS[:: 1 if rounds > 12 else 3]:
        shape, axis = next(shapes)
        check_reduction(runner, random, name, dtype, shape, (axis,), np.array)


def lines(random, rounds, long):
    """Shapes with an axis and a type."""
    drawn = [(shape := draw_shape(random), random.randint(len(shape))) for _ in range(rounds)]
    return [(*each, dtype) for each, dtype in zip([*long, *drawn], itertools.cycle(["f4", "i8"]))]


def running_sums(runner, random, rounds):
    for shape, axis, dtype in lines(random, rounds, [((5001,), 0), ((300, 3), 0)]):
        x = scattered(random, random.randint(-9, 9, shape).astype(dtype), broadcasts=True)
        y = scattered(random, np.zeros(shape, dtype))
        assert_array_equal(runner.execute("cumsum", [x], [y], axis=axis)[0], x.cumsum(axis))


def sorts(runner, random, rounds):
    choices = {"f4": [np.nan, -np.nan, np.inf, -np.inf, -0.0, 0.0, 1e-30], "i8": [2**63 - 1, -(2**63)]}
    for shape, axis, dtype in lines(random, rounds, [((2100,), 0), ((257, 2), 0)]):
        x = scattered(random, random.choice(np.array([*choices[dtype], *range(-9, 9)], dtype), shape), broadcasts=True)
        y = scattered(random, np.zeros(shape, np.int64))
        assert_array_equal(runner.execute("argsort", [x], [y], axis=axis)[0], x.argsort(axis, kind="stable"))


def draw_index(random, shape, limit, by_rows):
    """A few values are far more frequent than the rest, as tokens are."""
    index = np.minimum(random.zipf(1.5, shape) - 1, limit - 1)
    return np.broadcast_to(index[..., :1], shape) if by_rows else scattered(random, index, broadcasts=True)


def gathers(runner, random, rounds):
    for number, (shape, axis, _) in enumerate(lines(random, rounds, [((9, 32), 0)] * len(TYPES))):
        dtype, by_rows = list(TYPES)[number % len(TYPES)], number < len(TYPES)
        table = stored(random.randint(100, size=(*shape[:axis], 11, *shape[axis + 1 :])), dtype)
        x, index = table if by_rows else scattered(random, table), draw_index(random, shape, 11, by_rows)
        y = scattered(random, np.zeros(shape, dtype))
        assert_array_equal(runner.execute("gather", [x, index], [y], axis=axis)[0], np.take_along_axis(x, index, axis))


def scatters(runner, random, rounds):
    embeddings = [((700, 8), 0), ((2, 330, 4), 1), ((9, 12), 0), ((64, 3), 0)]
    for number, (shape, axis, dtype) in enumerate(lines(random, rounds, [*embeddings, ((3, 400), 1), ((0, 4), 0)])):
        by_rows = number < len(embeddings)
        x, index = random.randint(-9, 9, shape).astype(dtype), draw_index(random, shape, 11, by_rows)
        table = random.randint(9, size=(*shape[:axis], 11, *shape[axis + 1 :])).astype(dtype)
        if by_rows:  # Misaligned, so that the runner compares both kinds of access.
            x, y = (np.append(np.zeros(1, dtype), each)[1:].reshape(each.shape) for each in (x, table))
        else:
            x, y = scattered(random, x, broadcasts=x.size > 0), scattered(random, table)
        places = [*np.indices(shape)]
        places[axis] = index
        np.add.at(table, tuple(places), x)
        assert_array_equal(runner.execute("scatter_add", [x, index], [y], axis=axis)[0], table)


CHECKS = {
    check.__name__: check
    for check in (
        copies, rounding_to_bf16, programs, transposes, reductions, reductions_in_two_stages, running_sums, sorts,
        gathers, scatters,
    )
}  # fmt: skip

REALS = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-20, 0.5, -0.5, 1, -1, 1.5, 2.5, -3, 7, -9.25, 80, 1e10, -1e30]
SPECIAL = {
    F32: np.float32(REALS),
    F64: np.float64([*REALS, 1e-3, 2.0**63]),
    I64: np.int64([-(2**63), 2**63 - 1, 2**32 + 1, 1, -1, 2, 7, -7, 20]),
    BOOL: np.array([False, True]),
}
COMPARISONS = ["equal", "not_equal", "less", "less_equal"]
OF_NUMBERS = ["negate", "abs", "sign", "add", "subtract", "multiply", "floor_divide", "remainder", "maximum", "minimum"]
FUNCTIONS_OF = {
    F32: [name for name, code in FUNCTIONS.items() if code < FUNCTIONS["and"]],
    F64: ["add", "multiply", "divide"],
    I64: [*OF_NUMBERS, *COMPARISONS, "and", "or", "xor"],
    BOOL: ["equal", "not_equal", "and", "or", "xor"],
}


def functions_match(runner, reference):
    """Every function and cast, of every pair of special values. Steps 0 to 2 load x, y and a condition."""
    for kind, values in SPECIAL.items():
        x, y = (each.ravel() for each in np.meshgrid(values, values))
        inputs = [x, y, np.arange(x.size) % 3 == 0]
        start = [("load", kind, [], 0), ("load", kind, [], 1), ("load", BOOL, [], 2)]
        steps = [
            (name, BOOL if name in COMPARISONS else kind, [0] if FUNCTIONS[name] < FUNCTIONS["add"] else [0, 1], 0)
            for name in FUNCTIONS_OF[kind]
        ]
        steps += [("where", kind, [2, 0, 1], 0), *(("cast", other, [0], 0) for other in SPECIAL)]
        for constant in {F32: [1.0, 2.0, 3.0, 0.5, -1.0, -2.0, -0.5, 2.5], F64: [0.1], I64: [-(2**63)]}.get(kind, [1]):
            steps.append(({F32: "power", BOOL: "xor"}.get(kind, "add"), kind, [0, len(start)], 0))
            start.append(("constant", kind, [], constant))
        steps += [("uniform", F32, [0], 5)] if kind == I64 else []
        for first in range(0, len(steps), 16):
            some = steps[first : first + 16]
            stores = [("store", step[1], [len(start) + number], number) for number, step in enumerate(some)]
            outputs = [np.zeros(x.size, SPECIAL[step[1]].dtype) for step in some]
            program = "map", inputs, outputs, start + some + stores
            results = (each.execute(*program, random_key=3) for each in (runner, reference))
            for step, actual, expected in zip(some, *results, strict=True):
                if step[1] == F32:
                    assert_allclose(actual, expected, rtol=2e-5, atol=1e-30, err_msg=str(step))
                else:
                    assert_array_equal(actual, expected, str(step))
