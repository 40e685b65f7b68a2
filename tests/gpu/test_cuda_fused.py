"""The fused kernels, an instruction at a time, against their formulas in double precision. The table of
operations cannot choose a view's type, or which views are absent; here each is drawn at random."""

import numpy as np
import pytest
from gpu.generated_cases import BF16, stored
from support.graphs import FUNCTIONS, REDUCTIONS
from support.runner import Refusal, Runner

F32 = np.dtype("f4")
EPSILON = 1e-3
# Within one pack, ragged, of a team within a warp and of several warps, and longer than a block holds.
WIDTHS = [1, 7, 8, 50, 768, 1027, 4200]


def widened(x):
    return (x.astype("u4") << 16).view("f4").astype(float) if x.dtype == BF16 else x.astype(float)


def value_of(x, absent=0.0):
    return absent if x is None else widened(x)


def assert_near(actual, expected, scale=None):
    """Within the result's own rounding, and that of fp32 sums of terms of that size."""
    scale = np.abs(expected).max() if scale is None else scale
    np.testing.assert_allclose(widened(actual), expected, rtol=2**-8 * (actual.dtype == BF16), atol=1e-5 * scale)


def assert_all_near(results, outputs, expected, scale=None):
    wanted = [each for each, output in zip(expected, outputs, strict=True) if output is not None]
    for actual, each in zip(results, wanted, strict=True):
        assert_near(actual, each, scale and max(scale, np.abs(each).max()))


class Draw:
    def __init__(self, seed):
        self.random = np.random.RandomState(seed)

    def type(self):
        return (F32, BF16)[self.random.randint(2)]

    def normal(self, *shape, dtype=None, shift=0.0):
        return stored(self.random.standard_normal(shape) + shift, dtype or self.type())

    def maybe(self, x):
        return x if self.random.randint(3) else None


@pytest.mark.parametrize("seed", range(3 * len(WIDTHS)))
def test_norm_and_its_gradient(seed, gpu):
    draw, width, centres = Draw(seed), WIDTHS[seed % len(WIDTHS)], seed % 2
    shape = (2, draw.random.randint(1, 3 + 900 // width), width)
    x, addend = draw.normal(*shape, shift=3), draw.maybe(draw.normal(*shape))
    weight, bias = (draw.maybe(draw.normal(width, dtype=F32)) for _ in range(2))
    total = widened(x) + value_of(addend)
    mean = total.mean(-1, keepdims=True) * centres
    scale = (((total - mean) ** 2).mean(-1, keepdims=True) + EPSILON) ** -0.5
    xhat = (total - mean) * scale
    y = xhat * value_of(weight, 1) + value_of(bias)
    statistics = [np.float32(scale), np.float32(mean) if centres else None]
    outputs = [draw.normal(*shape), *(each if each is None else 0 * each for each in statistics)]
    outputs += [draw.maybe(draw.normal(*shape, dtype=BF16)), addend if addend is None else np.zeros(shape, F32)]
    results = gpu().execute("norm", [x, weight, bias, addend], outputs, epsilon=EPSILON)
    assert_all_near(results, outputs, [y, scale, mean, y, total], scale=1)

    dy, before = draw.normal(*shape), draw.maybe(draw.normal(*shape))
    x = x if addend is None else np.float32(total)
    g = widened(dy) * value_of(weight, 1)
    dx = scale * (g - centres * g.mean(-1, keepdims=True) - xhat * (g * xhat).mean(-1, keepdims=True))
    dx += value_of(before)
    outputs = [draw.maybe(each) for each in (draw.normal(*shape), np.zeros(width, F32), np.zeros(width, F32))]
    outputs.append(np.zeros(shape, BF16) if outputs[0] is not None else None)
    results = gpu().execute("norm_gradient", [dy, x, weight, *statistics, before], outputs)
    assert_all_near(results, outputs, [dx, (widened(dy) * xhat).sum((0, 1)), widened(dy).sum((0, 1)), dx], scale.max())


@pytest.mark.peers
def test_a_norms_parameter_sums_are_right_when_each_block_has_several_long_rows(gpu):
    draw, shape = Draw(0), (515, 4104)
    x, dy = draw.normal(*shape, dtype=BF16), draw.normal(*shape, dtype=BF16)
    outputs = [None, np.zeros(shape[1], F32), np.zeros(shape[1], F32)]
    results = gpu().execute("norm_gradient", [dy, x, None, np.ones((shape[0], 1), F32)], outputs)
    assert_all_near(results, outputs, [None, (widened(dy) * widened(x)).sum(0), widened(dy).sum(0)])


@pytest.mark.parametrize("seed", range(18))
def test_batch_norm_and_its_gradient_alone_with_a_relu_and_with_a_residual(seed, gpu):
    draw, channels, form = Draw(seed), [1, 11, 64, 264][seed % 4], seed % 3
    dtype, pixels, over = draw.type(), draw.random.randint(2, 6 + 2000 // channels), (0, 2)

    def image(shift=0.0):
        return draw.normal(3, pixels, channels, dtype=dtype, shift=shift).transpose(0, 2, 1)

    def vectors():
        return [draw.normal(channels, dtype=F32) for _ in range(2)]

    x, (weight, bias), addend = image(shift=8), vectors(), image() if form == 2 else None
    mean, variance = widened(x).mean(over), widened(x).var(over)
    scale = (variance[:, None] + EPSILON) ** -0.5
    xhat = (widened(x) - mean[:, None]) * scale
    y = xhat * weight[:, None] + bias[:, None] + value_of(addend)
    how = {"epsilon": EPSILON, "activation": FUNCTIONS["relu"] if form else 0}
    outputs = [image(), *vectors()]
    results = gpu().execute("batch_norm", [x, weight, bias, addend], outputs, **how)
    assert_all_near(results, outputs, [np.maximum(y, 0) if form else y, mean, variance])

    dy, second = image(), draw.maybe(image()) if form == 2 else None
    g = (widened(dy) + value_of(second)) * (widened(results[0]) > 0 if form else 1)
    dweight, dbias = (g * xhat).sum(over), g.sum(over)
    outputs[0][...] = results[0]
    inputs = [dy, x, weight, *(each.copy() for each in results[1:]), bias if form else None]
    inputs += [outputs[0], second] if form == 2 else []
    outputs = [image(), *vectors(), image() if form == 2 else None]
    results = gpu().execute("batch_norm_gradient", inputs, outputs, **how)
    rounded = widened(results[3]) if form == 2 else g
    dx = scale * weight[:, None] * (rounded - (dbias[:, None] + xhat * dweight[:, None]) / (3 * pixels))
    assert_all_near(results, outputs, [dx, dweight, dbias, g], scale=np.sqrt(pixels))


def test_a_batch_norms_variance_survives_a_large_mean_and_an_outlier(gpu):
    x = Draw(0).normal(3000, 2, dtype=F32, shift=1000)
    x[0, 0] = 1100
    ones, outputs = np.ones(2, F32), [np.zeros_like(x), np.zeros(2, F32), np.zeros(2, F32)]
    np.testing.assert_allclose(gpu().execute("batch_norm", [x, ones, ones], outputs)[2], widened(x).var(0), rtol=1e-4)


@pytest.mark.parametrize("reduction", ["max", "sum"])
@pytest.mark.parametrize(("channels", "size", "stride", "padding"), [(16, 3, 2, 1), (5, 2, 3, 0), (8, 16, 1, 3)])
def test_pools_of_bf16_images_and_their_gradients(reduction, channels, size, stride, padding, gpu):
    draw, side = Draw(size), 12
    count = (side + 2 * padding - size) // stride + 1

    def image(length, values=None):
        values = draw.random.randint(-40, 0, (2, length, length, channels)) / 4 if values is None else values
        return stored(values, BF16).transpose(0, 3, 1, 2)

    x, dy = image(side), image(count)
    edges = [(0, 0), (0, 0), (padding, padding), (padding, padding)]
    padded = np.pad(widened(x), edges, constant_values=-np.inf if reduction == "max" else 0)
    y, dx = np.zeros(dy.shape), np.zeros(padded.shape)
    for i, j in np.ndindex(count, count):
        window = np.s_[:, :, i * stride : i * stride + size, j * stride : j * stride + size]
        flat = padded[window].reshape(2, channels, -1)
        shares = np.eye(size**2)[flat.argmax(-1)] if reduction == "max" else np.full(flat.shape, size**-2.0)
        y[:, :, i, j] = flat.max(-1) if reduction == "max" else flat.mean(-1)
        dx[window] += (shares * widened(dy)[:, :, i, j, None]).reshape(2, channels, size, size)

    how = {"reduction": REDUCTIONS[reduction], "size": size, "stride": stride, "padding": padding}
    places = image(count) if reduction == "max" else None
    results = gpu().execute("pool", [x], [image(count), places], **how)
    assert_near(results[0], y)
    if places is not None:
        places[...] = results[1]
    (actual,) = gpu().execute("pool_gradient", [dy, places], [image(side)], **how)
    assert_near(actual, dx[:, :, padding : padding + side, padding : padding + side])


@pytest.mark.parametrize("seed", range(2 * len(WIDTHS)))
def test_softmax(seed, gpu):
    draw, shape = Draw(seed), (5, WIDTHS[seed % len(WIDTHS)])
    x = draw.normal(*shape, shift=100)
    x[1, 1:] = stored(-np.inf, x.dtype)
    powers = np.exp(widened(x) - 100)
    (y,) = gpu().execute("softmax", [x], [draw.normal(*shape)])
    np.testing.assert_allclose(widened(y), powers / powers.sum(1)[:, None], rtol=2**-8 if y.dtype == BF16 else 1e-5)


def check_classifier(runner, dtype, rows, classes, seed=0):
    """Small integers keep the logits exact in bf16, and make many of them equal."""
    draw, width = Draw(seed), 8
    x, weight = (stored(draw.random.randint(-2, 3, (count, width)) / 2, dtype) for count in (rows, classes))
    bias = draw.maybe(np.float32(draw.random.randint(-2, 3, classes)))
    labels, factors = draw.random.randint(classes, size=rows), np.float32(draw.random.uniform(1, 2, rows))
    labels[:3] = classes - 1, -1, 0
    counted = labels >= 0
    logits = widened(x) @ widened(weight).T + value_of(bias)
    sums = np.exp(logits).sum(1)
    losses = counted * (np.log(sums) - logits[range(rows), labels])
    gradient = np.exp(logits) / sums[:, None]
    gradient[range(rows), labels] -= 1
    gradient *= (counted * factors)[:, None]

    dweight, dbias = draw.normal(classes, width, dtype=F32), draw.normal(classes, dtype=F32)
    outputs = [np.zeros(rows, F32), np.zeros(rows, np.int64), np.zeros((rows, width), F32), dweight, dbias]
    results = runner.execute("classifier", [x, weight, bias, labels, factors], outputs)
    assert_near(results[0], losses)
    np.testing.assert_array_equal(results[1], np.where(counted, logits.argmax(1), -1))
    # Each term of these sums has a factor that was rounded to the logits' type, and each addition rounds to fp32.
    rounding = 2**-8 if dtype == BF16 else 1e-5
    ones = np.ones((rows, 1))
    for actual, before, left, right in [
        (results[2], 0, gradient, widened(weight)),
        (results[3], dweight, gradient.T, widened(x)),
        (results[4][:, None], dbias[:, None], gradient.T, ones),
    ]:
        bound = (rounding + len(right) * 2**-24) * np.abs(left) @ np.abs(right) + 1e-6
        assert (np.abs(actual - (before + left @ right)) <= bound).all()
    evaluated = runner.execute("classifier", [x, weight, bias, labels], outputs[:2])
    np.testing.assert_array_equal(evaluated, results[:2])


# Unpadded, padded, in shared memory, and partly so.
@pytest.mark.parametrize("classes", [10, 259, 4101, pytest.param(50313, marks=pytest.mark.peers)])
@pytest.mark.parametrize(("precision", "dtype"), [("32", F32), ("bf16-mixed", BF16)])
def test_the_classifier(precision, dtype, classes, gpu):
    check_classifier(gpu(precision), dtype, rows=4, classes=classes, seed=classes)


def test_the_classifier_takes_blocks_of_rows_on_a_small_card(levin, standin):
    trace = levin.folder / "trace.txt"
    env = levin.env | {"STANDIN_MEMORY": str(36 << 20), "STANDIN_TRACE": str(trace)}
    with Runner("cuda", env=env) as runner:
        check_classifier(runner, F32, rows=75, classes=4101)
    passes = [int(line.split()[1]) for line in trace.read_text().splitlines() if line.startswith("softmax")]
    assert len(set(passes)) > 1 and max(passes) < 0.6 * 75 * 4101 * 4


def test_a_label_past_the_classes_is_an_error_that_names_it(gpu):
    x, weight, losses = np.ones((2, 8), F32), np.ones((7, 8), F32), np.zeros(2, F32)
    with pytest.raises(Refusal, match=f" {2**32 + 1}\\b.* 0 to 6"):
        gpu().execute("classifier", [x, weight, None, np.int64([0, 2**32 + 1])], [losses])
