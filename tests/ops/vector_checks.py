"""Checks of the operations that run outside graphs, against their formulas. Each takes a Runner."""

import functools

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal


def noise(seed, count):
    return np.random.RandomState(seed).uniform(-1, 1, count).astype(np.float32)


def updated(name, ints, reals, gradients, first, second, weights):
    """The optimizer's formulas, in double precision, with the gradients' factor at 0.25."""
    gradients, first, second, weights = (array.astype(float) for array in (0.25 * gradients, first, second, weights))
    rate, decay, beta1, beta2, epsilon = (*reals, 0, 0, 0)[:5]
    if name == "adam" and ints[1]:
        weights *= 1 - rate * decay
    else:
        gradients += decay * weights
    if name == "adam":
        first, second = beta1 * first + (1 - beta1) * gradients, beta2 * second + (1 - beta2) * gradients**2
        gradients = first / (1 - beta1 ** ints[0]) / (np.sqrt(second / (1 - beta2 ** ints[0])) + epsilon)
    elif beta1:
        first = beta1 * first + gradients
        gradients = gradients + beta1 * first if ints[0] else first
    return first, second, weights - rate * gradients


def update_follows_its_formula_wherever_the_vector_is_cut(name, ints, reals, runner, count):
    arrays = [noise(2, count), noise(3, count), noise(4, count) + np.float32(1.5), noise(1, count)]

    def update(cut):
        gradients, first, second, weights = (array[cut] for array in arrays)
        states = [first if len(reals) > 2 else None, second if name == "adam" else None]
        after = runner.apply(name, gradients, np.float32([0.25]), *states, weights, ints=ints, reals=reals)
        return np.stack(
            [old if new is None else new for new, old in zip(after[2:], (first, second, weights), strict=True)]
        )

    whole = update(slice(None))
    assert_allclose(whole, updated(name, ints, reals, *arrays), rtol=0, atol=5e-7)
    cuts = [0, 0, 3, 40, 1001, count]
    assert_array_equal(np.hstack([update(slice(*ends)) for ends in zip(cuts, cuts[1:], strict=False)]), whole)


def scale_add_ignores_a_term_whose_factor_is_zero(runner, count):
    x, y, unread = noise(2, count), noise(1, count), np.full(count, np.nan, np.float32)
    assert_allclose(runner.apply("scale_add", x, y, reals=[0.5, -2])[1], 0.5 * x - 2.0 * y, rtol=0, atol=5e-7)
    assert_array_equal(runner.apply("scale_add", x, unread, reals=[1, 0])[1], x)
    assert_array_equal(runner.apply("scale_add", None, unread[:5], reals=[0, 0])[1], 0)


def sum_of_squares_adds_to_its_output_and_does_not_overflow(runner, count):
    x = noise(2, count) * np.float32(1e30)
    assert_allclose(
        runner.apply("sum_squares", x, np.array([1e64]))[1], 1e64 + (x.astype(float) ** 2).sum(), rtol=1e-12
    )


def gradient_scale_averages_and_clips(runner, count):
    def scale(weight, squares, limit):
        return runner.apply("gradient_scale", *np.float64([[weight], [squares]]), np.float32([-1]), reals=[limit])[2][0]

    # A sum of norm 20 over 4 samples is a mean of norm 5.
    assert scale(4, 400, 0) == scale(4, 400, 6) == 0.25
    assert abs(scale(4, 400, 1) - 0.05) < 1e-7
    assert scale(0, 0, 1) == 0
    assert np.isnan(scale(4, np.nan, 1))


def squared_error_adds_to_its_totals_and_has_a_gradient_for_its_target(runner, count):
    x, target, unread = noise(1, count)[None], noise(2, count)[None], np.full((1, count), np.nan, np.float32)
    *_, totals, dx, dtarget = runner.apply("mean_squared_error", x, target, np.arange(4.0), gradients=[unread] * 2)
    assert_allclose(totals, [((x.astype(float) - target) ** 2).sum(), 1 + count, 2, 3], rtol=1e-6)
    assert_array_equal([dx, dtarget], [2 * (x - target), 2 * (target - x)])


def uniform(key, positions):
    """levin_random_uniform."""

    def mix(bits):
        bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
        return bits ^ bits >> np.uint64(31)

    bits = mix(mix(np.uint64([key])) + np.uint64(positions + 1) * np.uint64(0x9E3779B97F4A7C15))
    return np.float32(bits >> np.uint64(40)) / 2**24


def dropout_draws_by_position_in_the_global_batch(runner, count):
    x = noise(1, count // 5 * 5).reshape(5, -1)
    draws = uniform(7, 11 * x.shape[1] + np.arange(x.size)).reshape(x.shape)
    for chance in (0, 0.3, 1):
        y = runner.apply("dropout", x, np.full_like(x, np.nan), reals=[chance], random_key=7, first_sample=11)[1]
        assert_allclose(y, np.where(draws < np.float32(chance), 0, x / (1 - chance or 1)), rtol=1e-6)


UPDATES = {
    "adamw": ("adam", [1, 1], [0.1, 0.2, 0.9, 0.999, 1e-8]),
    "adam": ("adam", [7, 0], [0.1, 0.2, 0.8, 0.9, 0.1]),
    "sgd": ("sgd", [0], [0.1, 0.2]),
    "momentum": ("sgd", [0], [0.1, 0, 0.9]),
    "nesterov": ("sgd", [1], [0.1, 0.2, 0.9]),
}
CHECKS = {
    check.__name__: check
    for check in (
        scale_add_ignores_a_term_whose_factor_is_zero,
        sum_of_squares_adds_to_its_output_and_does_not_overflow,
        gradient_scale_averages_and_clips,
        squared_error_adds_to_its_totals_and_has_a_gradient_for_its_target,
        dropout_draws_by_position_in_the_global_batch,
    )
} | {
    name: functools.partial(update_follows_its_formula_wherever_the_vector_is_cut, *rule)
    for name, rule in UPDATES.items()
}
