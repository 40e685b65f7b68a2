"""Seeded random graphs: tangles of shared values, tied and frozen weights, and units."""

from math import prod

from ops.layer_cases import ACTIVATIONS
from support.graphs import BATCH, Window, axes


class Chooser:
    def __init__(self, g):
        self.g, self.weights = g, {}

    def one_of(self, items):
        return items[self.g.random.randint(len(items))]

    def recent(self, items):
        return items[-min(self.g.random.geometric(0.5), len(items))]

    def chance(self, probability):
        return bool(self.g.random.rand() < probability)

    def weight(self, *shape):
        if shape not in self.weights or self.chance(0.6):
            self.weights[shape] = self.g.parameter(*shape, scale=0.3, frozen=self.chance(0.2))
        return self.weights[shape]


def layers(g, length):
    """Every node is both an image and rows."""
    g.unit()
    choose, layer, shape = Chooser(g), g.layer, (3, 4, 4)
    nodes, weight = [g.source(*shape)], choose.weight

    def pick():
        return choose.recent(nodes)

    moves = [
        lambda: layer.linear(pick(), weight(4, 4), weight(4), choose.one_of([0, 1])),
        lambda: layer.convolution(pick(), weight(3, 3, 3, 3), weight(3), 1, 1),
        lambda: layer.convolution(layer.concatenate(pick(), pick(), 0), weight(3, 6, 1, 1), None, 1, 0),
        lambda: layer.average_pool(pick(), 3, 1, 1),
        lambda: layer.layer_norm(pick(), weight(4), weight(4), 0.1),
        lambda: getattr(layer, choose.one_of(ACTIVATIONS[1:]))(pick()),
        lambda: layer.reshape(layer.reshape(pick(), (-1,)), shape),
        lambda: layer.add(pick(), weight(4, 4)),
        # Squashed, since a chain of products would outgrow single precision, in PyTorch too.
        lambda: layer.tanh(layer.multiply(pick(), pick())),
        *[lambda: layer.add(pick(), pick())] * 4,
    ]
    for _ in range(length):
        if choose.chance(0.3):
            g.unit()
        nodes.append(choose.one_of(moves)())
    return layer.add(nodes[-1], choose.one_of(nodes))


class Tensors(Chooser):
    """Each move takes a node and one sample's shape, of three axes, and returns another such pair."""

    def like(self, shape):
        """An earlier node that broadcasts to the shape, or else a weight."""
        fitting = [x for x, other in self.nodes if all(a in (1, b) for a, b in zip(other, shape, strict=True))]
        if fitting and self.chance(0.8):
            return self.recent(fitting)
        return self.weight(*(self.one_of([1, size]) for size in shape[self.one_of(range(3)) :]))

    def resized(self, shape, axis, size):
        return (*shape[:axis], size, *shape[axis + 1 :])

    def move_unary(self, x, shape, axis):
        return getattr(self.g, self.one_of(["tanh", "sin", "gelu", "silu", "sigmoid", "negate", "erf"]))(x), shape

    def move_add(self, x, shape, axis):
        return self.one_of([x.__add__, x.__sub__])(self.like(shape) * 0.75), shape

    move_residual = move_add

    def move_multiply(self, x, shape, axis):
        return self.g.tanh(self.like(shape) * x), shape

    def move_where(self, x, shape, axis):
        return self.g.where(self.g.indices(2, *self.resized(shape, axis, 1), dtype=bool), x, self.like(shape)), shape

    def move_permute(self, x, shape, axis):
        order = [int(each) for each in self.g.random.permutation(3)]
        return self.g.permute(x, 0, *(each + 1 for each in order)), tuple(shape[each] for each in order)

    def move_reshape(self, x, shape, axis):
        first = self.one_of([size for size in range(1, 9) if prod(shape) % size == 0])
        second = self.one_of([size for size in range(1, 9) if prod(shape) // first % size == 0])
        shape = (first, second, prod(shape) // first // second)
        return self.g.reshape(x, (BATCH, *shape)), shape

    def part(self, size):
        start, step = self.one_of(range(1 + size // 3)), self.one_of([1, 1, 2])
        return start, self.one_of(range(max(1, size // 4), (size - start - 1) // step + 2)), step

    def move_slice(self, x, shape, axis):
        start, count, step = self.part(shape[axis])
        return self.g.slice(x, axis + 1, start, count, step), self.resized(shape, axis, count)

    def move_slice_scatter(self, x, shape, axis):
        start, count, step = self.part(shape[axis])
        return self.g.slice_scatter(x, self.like(self.resized(shape, axis, count)), axis + 1, start, count, step), shape

    def move_concatenate(self, x, shape, axis):
        other = self.g.expand(self.like(shape), (BATCH, *shape))
        return self.g.concatenate(x, other, axis + 1), self.resized(shape, axis, 2 * shape[axis])

    def move_reduce(self, x, shape, axis):
        reduced, kept = (
            getattr(self.g, self.one_of(["mean", "logsumexp"]))(x, axes(axis + 1)),
            self.resized(shape, axis, 1),
        )
        return x - self.g.reshape(reduced, (BATCH, *kept)) * 0.5, shape

    def move_scan(self, x, shape, axis):
        return self.g.softmax(x, axis + 1) if self.chance(0.5) else self.g.cumsum(x, axis + 1) * 0.5, shape

    def move_gather(self, x, shape, axis):
        count = self.one_of(range(2, 6))
        index = self.g.indices(shape[axis], *self.resized([self.one_of([1, size]) for size in shape], axis, count))
        return self.g.gather(x, axis + 1, index), self.resized(shape, axis, count)

    def move_linear(self, x, shape, axis):
        width = self.one_of([3, 4, shape[2]])
        return self.g.linear(x, self.weight(width, shape[2]), self.weight(width)), (*shape[:2], width)

    def move_matmul(self, x, shape, axis):
        other = self.g.permute(self.g.expand(self.like(shape), (BATCH, *shape)), 0, 1, 3, 2)
        return self.g.tanh(self.g.matmul(x, other) * 0.25), (*shape[:2], shape[1])

    def move_convolution(self, x, shape, axis):
        groups = self.one_of([1, shape[0]])
        window = Window.of(2, padding=(1, axis), dilation=(1, max(axis, 1)))
        weight = self.weight(shape[0], shape[0] // groups, 3, 3 if axis else 1)
        return self.g.tanh(self.g.convolution(x, weight, self.weight(shape[0]), window, groups)), shape

    def move_norm(self, x, shape, axis):
        if axis == 0:
            return self.g.batch_norm(x, self.weight(shape[0]), self.weight(shape[0]), None, None, 0, 0.1, 0.1), shape
        return self.g.layer_norm(x, self.weight(shape[2]), self.weight(shape[2]) if axis == 1 else None, 0.1) + x, shape

    def move_attention(self, x, shape, axis):
        k, v = (self.g.expand(self.like(shape), (BATCH, *shape)) for _ in range(2))
        return self.g.attention(x, k, v, None, axis % 2, 0.0, 0.0) + x, shape


def tensors(g, length):
    """Shapes and strides change from node to node."""
    g.unit()
    choose = Tensors(g)
    choose.nodes = [(g.source(3, 4, 6), (3, 4, 6))]
    moves = [getattr(choose, name) for name in vars(Tensors) if name.startswith("move_")]
    for _ in range(length):
        if choose.chance(0.2):
            g.unit()
        small = [pair for pair in choose.nodes if prod(pair[1]) <= 600]
        choose.nodes.append(choose.one_of(moves)(*choose.recent(small), choose.one_of(range(3))))
    ends = [choose.nodes[-1], choose.nodes[-2], choose.one_of(choose.nodes)]
    return g.concatenate(*(g.reshape(x, (BATCH, -1)) for x, _ in ends), 1)
