"""The table of cases on the cpu accelerator. tests/gpu/test_cuda_operations.py runs it on CUDA."""

import contextlib
import itertools

import numpy as np
import pytest
from ops import comparing, vector_checks
from ops.table import RECORDED, make_case, random_names
from ops.tensor_cases import CLASSES
from support import graphs
from support.graphs import Graph
from support.runner import EVALUATE, PREDICT, TRAIN, Refusal, Runner
from support.runner import INSTRUCTION_SETS as SETS

# Each is an instruction set, a thread count and the kernels that the accelerator offers.
EVERY_WAY = list(itertools.product(SETS, (1, 3), ("all", "layers", "primitives")))
# The instructions for which the CPU has layers instead.
ONLY_LAYERS = ("norm", "pool")
USUAL_WAYS = [*((name, 3, "all") for name in SETS), (SETS[-1], 3, "layers"), (SETS[-1], 3, "primitives")]


@pytest.fixture(scope="module")
def runners():
    with contextlib.ExitStack() as stack:
        yield {way: stack.enter_context(Runner("cpu", way[0], way[1], kernels=way[2])) for way in EVERY_WAY}


@pytest.fixture
def cpu(runners):
    return runners[SETS[-1], 1, "all"]


def assert_all_agree(case, runners, ways, expected):
    for way in ways:
        if way[2] != "layers" or case.graph.is_layers:
            comparing.assert_runner_agrees(case, runners[way], expected)


@pytest.mark.parametrize("name", RECORDED)
def test_results_match_pytorchs_recorded_ones_and_finite_differences(name, cpu, runners):
    case = make_case(name)
    results = comparing.results_of(cpu, case)
    comparing.assert_matches_fixture(name, case, results)
    assert_all_agree(case, runners, USUAL_WAYS, results)
    if case.trains and case.graph.smooth:
        comparing.assert_matches_finite_differences(case, cpu)


@pytest.mark.peers
@pytest.mark.parametrize("name", RECORDED + random_names(range(100, 200)))
def test_every_element_matches_pytorchs_in_every_way(name, runners):
    from ops.torch_reference import Torch

    case = make_case(name)
    assert_all_agree(case, runners, EVERY_WAY, comparing.results_of(Torch(), case))


@pytest.mark.parametrize("name", [name for name in RECORDED if "threaded" in name and "convolution" not in name])
def test_primitives_give_the_same_bits_on_any_number_of_threads(name, runners):
    one, three = (comparing.results_of(runners[SETS[-1], threads, "primitives"], make_case(name)) for threads in (1, 3))
    for key, values in one.items():
        np.testing.assert_array_equal(three[key], values, err_msg=key)


@pytest.mark.parametrize("rows", [5, 29, 64])
def test_a_linear_layer_gives_a_row_the_same_bits_among_few_rows_as_among_many(rows, runners):
    def outputs(runner, count):
        g = Graph(samples=count)
        weight, bias, x = g.parameter(803, 275), g.parameter(803), g.field(g.draw((70, 275))[:count])
        return runner.run(g.predicting(g.layer.relu(g.layer.linear(x, weight, bias))), PREDICT, checks=False)["y"]

    for way in itertools.product(SETS, (1, 3), ["all"]):
        np.testing.assert_array_equal(outputs(runners[way], rows), outputs(runners[way], 70)[:rows])


@pytest.mark.parametrize("name", vector_checks.CHECKS)
def test_vector_operations_follow_their_formulas(name, runners):
    for way in itertools.product(SETS, (1, 3), ["all"]):
        vector_checks.CHECKS[name](runners[way], 75001)


def test_the_table_reaches_every_operation_instruction_and_function():
    with Runner() as every, Runner(kernels="layers") as layers:
        for name in [name for name in RECORDED if "threaded" not in name]:
            case = make_case(name)
            comparing.results_of(layers if case.graph.is_layers else every, case)
        every.run(random_case("uniform"), PREDICT)
    expected = {
        "OP": {name: code for name, code in graphs.LAYERS.items() if code < 100 and name != "dropout"},
        "INSTRUCTION": {name: code for name, code in graphs.INSTRUCTIONS.items() if not name.startswith(ONLY_LAYERS)},
        "FN": graphs.FUNCTIONS,
        "REDUCE": graphs.REDUCTIONS,
    }
    used = every.used | layers.used
    assert not [
        name for kind, codes in expected.items() for name, code in codes.items() if f"{kind} {code}" not in used
    ]


def random_case(name):
    g = Graph()
    return g.predicting(getattr(g, name)(g.field(np.zeros((g.samples, 20000), np.float32))))


@pytest.mark.parametrize(("name", "moments"), [("uniform", [1 / 2, 1 / 3, 1 / 4]), ("normal", [0, 1, 0])])
def test_random_numbers_have_their_distribution_and_do_not_depend_on_the_kernels(name, moments, runners):
    first, *others = (runners[way].run(random_case(name), PREDICT)["y"] for way in USUAL_WAYS if way[2] != "layers")
    np.testing.assert_allclose([np.mean(first**power) for power in (1, 2, 3)], moments, atol=0.04)
    assert np.abs(np.corrcoef(first) - np.eye(len(first))).max() < 0.04
    for other in others:
        np.testing.assert_allclose(other, first, atol=1e-5)


@pytest.mark.parametrize("layer", [True, False])
def test_every_kernel_drops_the_same_elements(layer, cpu, runners):
    g = Graph()
    case = comparing.Case(g, (g.layer if layer else g).dropout(g.source(3, 345), 0.3), 1e-5)
    assert_all_agree(case, runners, USUAL_WAYS, comparing.results_of(cpu, case))


OUT_OF_RANGE = {
    "gather": lambda g, index: g.gather(g.source(4, 7), 2, index),
    "gather_rows": lambda g, index: g.gather(g.source(7, 19), 1, index),
    "scatter_add": lambda g, index: g.scatter_add(g.source(4, 7), 2, index, g.real(1.0)),
    "scatter_add_rows": lambda g, index: g.scatter_add(g.source(7, 19), 1, index, g.source(4, 19)),
    "embedding": lambda g, index: g.embedding(index, g.parameter(7, 19)),
    "cross_entropy": lambda g, index: g.cross_entropy(g.source(4, 1, 7), index, None, 2, -100, 0.0),
}


@pytest.mark.parametrize("name", OUT_OF_RANGE)
@pytest.mark.parametrize("wrong", [-1, 7, 2**32 + 1, -(2**63)])
def test_an_index_out_of_range_is_an_error_that_names_it(name, wrong, cpu):
    g = Graph()
    index = np.ones((g.samples, 4, 1), np.int64)
    index[-1, 2] = wrong
    with pytest.raises(Refusal, match=f" {wrong}\\b.* 0 to 6"):
        cpu.run(g.predicting(OUT_OF_RANGE[name](g, g.field(index))), PREDICT)


@pytest.mark.parametrize("wrong", [-1, CLASSES, -(2**63)])
def test_a_classifier_skips_only_the_ignored_label(wrong, cpu):
    g = Graph(samples=3)
    logits = g.linear(g.source(4), g.parameter(CLASSES, 4), None)
    g.output("loss", g.cross_entropy(logits, g.field(np.int64([-100, wrong, 5])), None, 0, -100, 0.0))
    with pytest.raises(Refusal, match=f" {wrong}\\b.* 0 to {CLASSES - 1}"):
        cpu.run(g, EVALUATE)


def test_a_classifiers_accuracy_counts_the_first_of_equal_logits(runners):
    g = Graph(samples=40)
    x, weight = g.draw((40, 3), coarse=True), g.draw((CLASSES, 3), coarse=True)
    logits = x @ weight.T
    labels = logits.argmax(1)
    labels[:10], labels[10:15] = CLASSES - 1 - logits[:10, ::-1].argmax(1), -100
    loss = g.cross_entropy(g.linear(g.field(x), g.weight(weight), None), g.field(labels), None, 0, -100, 0.0)
    g.output("loss", loss)
    for way, mode in itertools.product(USUAL_WAYS[:-2], (TRAIN, EVALUATE)):
        assert runners[way].run(g, mode)["accuracy"] == pytest.approx(25 / 35)


@pytest.mark.parametrize("name", ["floor_divide", "remainder"])
def test_dividing_an_integer_by_zero_is_an_error_and_by_minus_one_is_not(name, cpu):
    def divided(divisor):
        g = Graph(samples=1)
        quotient = getattr(g, name)(g.field(np.int64([[-(2**63), 5]])), g.field(np.int64([[divisor]])))
        return cpu.run(g.predicting(quotient), PREDICT)["y"].tolist()

    assert divided(-1) == ([[-(2.0**63), -5]] if name == "floor_divide" else [[0, 0]])
    with pytest.raises(Refusal, match="divided an integer by zero"):
        divided(0)


def test_accuracy_counts_the_first_of_equal_scores(runners):
    case = make_case("layers.cross_entropy_with_ties")
    scores, labels = case.graph.fields.values()
    for way in USUAL_WAYS:
        assert runners[way].run(case.graph, EVALUATE)["accuracy"] == pytest.approx(np.mean(scores.argmax(1) == labels))
