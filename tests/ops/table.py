"""The table of cases. Each is a function that builds a graph, and returns the node to check unless the graph
has a loss. After adding or changing one, record PyTorch's results with torch_reference.py."""

from ops import layer_cases, random_graphs, tensor_cases
from ops.comparing import Case
from support.graphs import Graph

CASES = {f"layers.{name}": build for name, build in layer_cases.CASES.items()} | tensor_cases.CASES
RANDOM_KINDS = {"random_layers": random_graphs.layers, "random_tensors": random_graphs.tensors}


def random_names(seeds):
    return [f"{kind}.{seed}" for kind in RANDOM_KINDS for seed in seeds]


RECORDED = [*CASES, *random_names(range(16))]


def make_case(name):
    kind, _, seed = name.partition(".")
    if kind in RANDOM_KINDS:
        graph = Graph(int(seed))
        return Case(graph, RANDOM_KINDS[kind](graph, 14 if int(seed) < 16 else 24), 1e-4)
    graph = Graph()
    if kind == "large":
        return Case(graph, layer_cases.LARGE[seed](graph), 1e-4)
    return Case(graph, CASES[name](graph), 1e-5)
