/* cuDNN's operations, by their formulas: a convolution of channels-last tensors alone in its graph,
 * or the products, reductions and element-wise operations that make up attention. */
#include "cudnn_descriptors.h"

#include <algorithm>
#include <cmath>
#include <set>

namespace standin::cudnn
{
namespace
{

/* The elements of a tensor, in row-major order. */
using elements = std::vector<float>;

enum role { IMAGE, FILTER, RESULT };

struct direction {
    role result;
    cudnnBackendAttributeName_t alpha, beta, window, tensors[3];
};

#define NAME(suffix) CUDNN_ATTR_OPERATION_CONVOLUTION_##suffix
const std::map<cudnnBackendDescriptorType_t, direction> directions = {
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
     {RESULT,
      NAME(FORWARD_ALPHA),
      NAME(FORWARD_BETA),
      NAME(FORWARD_CONV_DESC),
      {NAME(FORWARD_X), NAME(FORWARD_W), NAME(FORWARD_Y)}}},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
     {IMAGE,
      NAME(BWD_DATA_ALPHA),
      NAME(BWD_DATA_BETA),
      NAME(BWD_DATA_CONV_DESC),
      {NAME(BWD_DATA_DX), NAME(BWD_DATA_W), NAME(BWD_DATA_DY)}}},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
     {FILTER,
      NAME(BWD_FILTER_ALPHA),
      NAME(BWD_FILTER_BETA),
      NAME(BWD_FILTER_CONV_DESC),
      {NAME(BWD_FILTER_X), NAME(BWD_FILTER_DW), NAME(BWD_FILTER_DY)}}},
};

tensor tensor_at(const descriptor &owner, cudnnBackendAttributeName_t name)
{
    return tensor(owner.link(name, CUDNN_BACKEND_TENSOR_DESCRIPTOR));
}

/* The strides of a row-major tensor, with 0 for an axis of size 1 so that it broadcasts. */
sizes dense_strides(const sizes &shape)
{
    sizes strides(shape.size());
    int64_t stride = 1;
    for (size_t axis = shape.size(); axis--; stride *= shape[axis])
        strides[axis] = shape[axis] > 1 ? stride : 0;
    return strides;
}

/* The offset under `strides` of the element that is number `index` in row-major order. */
int64_t offset_of(size_t number, const sizes &shape, const sizes &strides)
{
    int64_t offset = 0, index = (int64_t)number;
    for (size_t axis = shape.size(); axis--; index /= shape[axis])
        offset += index % shape[axis] * strides[axis];
    return offset;
}

bool broadcasts(const tensor &from, const tensor &to)
{
    return std::equal(from.shape.begin(), from.shape.end(), to.shape.begin(), to.shape.end(),
                      [](int64_t part, int64_t whole) { return part == 1 || part == whole; });
}

struct convolution {
    role result;
    std::vector<tensor> tensors;
    sizes stride, padding, dilation;

    explicit convolution(const descriptor &given)
    {
        const direction &names = directions.at(given.kind);
        result = names.result;
        for (const auto name : names.tensors)
            tensors.push_back(tensor_at(given, name));
        const descriptor &window = given.link(names.window, CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
        stride = window.list(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES);
        padding = window.list(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS);
        dilation = window.list(CUDNN_ATTR_CONVOLUTION_DILATIONS);
        const size_t axes = window.integer(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS);
        require((axes == 2 || axes == 3) && stride.size() == axes && padding.size() == axes &&
                    dilation.size() == axes &&
                    window.list(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS) == padding &&
                    window.integer(CUDNN_ATTR_CONVOLUTION_CONV_MODE) == CUDNN_CROSS_CORRELATION &&
                    window.integer(CUDNN_ATTR_CONVOLUTION_COMP_TYPE) == CUDNN_DATA_FLOAT &&
                    given.reals.at(names.alpha) == 1 && given.reals.at(names.beta) == 0,
                "an unknown kind of convolution");
        for (const tensor &each : tensors)
            check_layout(each);
        check_shapes();
    }

    void check_layout(const tensor &each) const
    {
        require(each.shape.size() == stride.size() + 2 && each.type == tensors[0].type &&
                    !each.is_virtual && !each.by_value,
                "a convolution's tensors differ in rank or type");
        sizes strides(each.shape.size(), 1);
        int64_t step = each.shape[1];
        for (size_t axis = strides.size(); --axis > 1; step *= each.shape[axis])
            strides[axis] = step;
        strides[0] = step;
        require(each.strides == strides, "a convolution's tensor is not dense and channels-last");
    }

    void check_shapes() const
    {
        const sizes &x = tensors[IMAGE].shape, &w = tensors[FILTER].shape,
                    &y = tensors[RESULT].shape;
        bool fits = x[0] == y[0] && y[1] == w[0] && x[1] % w[1] == 0 && w[0] % (x[1] / w[1]) == 0;
        for (size_t axis = 0; axis < stride.size(); axis++) {
            const int64_t room =
                x[2 + axis] + 2 * padding[axis] - dilation[axis] * (w[2 + axis] - 1) - 1;
            fits = fits && room >= 0 && y[2 + axis] == room / stride[axis] + 1;
        }
        require(fits, "the shapes of a convolution disagree");
    }

    /* The image's pixel under a tap of the window at a pixel of the result, or -1 in the padding.
     */
    int64_t pixel_under(int64_t pixel, int64_t tap) const
    {
        const sizes &x = tensors[IMAGE].shape, &w = tensors[FILTER].shape,
                    &y = tensors[RESULT].shape;
        int64_t found = 0, step = 1;
        for (size_t axis = stride.size(); axis--; step *= x[2 + axis]) {
            const int64_t place = pixel % y[2 + axis] * stride[axis] - padding[axis] +
                                  tap % w[2 + axis] * dilation[axis];
            if (place < 0 || place >= x[2 + axis])
                return -1;
            found += place * step;
            pixel /= y[2 + axis];
            tap /= w[2 + axis];
        }
        return found;
    }

    /* Forward and both backward directions sum the same products of two operands into the third. */
    void run(const elements &first, const elements &second, elements &sums) const
    {
        const sizes &x = tensors[IMAGE].shape, &w = tensors[FILTER].shape,
                    &y = tensors[RESULT].shape;
        const int64_t area = tensors[IMAGE].count() / x[0] / x[1];
        const int64_t taps = tensors[FILTER].count() / w[0] / w[1];
        const int64_t pixels = tensors[RESULT].count() / y[0] / y[1];
        const int64_t group_outputs = w[0] / (x[1] / w[1]);
        for (int64_t place = 0; place < pixels * taps; place++) {
            const int64_t pixel = place / taps, tap = place % taps, under = pixel_under(pixel, tap);
            for (int64_t plane = 0; plane < y[0] * y[1] && under >= 0; plane++) {
                const int64_t output = plane % y[1];
                const int64_t first_plane = plane / y[1] * x[1] + output / group_outputs * w[1];
                for (int64_t channel = 0; channel < w[1]; channel++) {
                    const int64_t at[3] = {(first_plane + channel) * area + under,
                                           (output * w[1] + channel) * taps + tap,
                                           plane * pixels + pixel};
                    sums[at[result]] += first[at[(result + 1) % 3]] * second[at[(result + 2) % 3]];
                }
            }
        }
    }
};

float apply(int64_t mode, float x, float second, float condition)
{
    switch (mode) {
    case CUDNN_POINTWISE_ADD:
        return x + second;
    case CUDNN_POINTWISE_SUB:
        return x - second;
    case CUDNN_POINTWISE_MUL:
        return x * second;
    case CUDNN_POINTWISE_DIV:
        return x / second;
    case CUDNN_POINTWISE_EXP:
        return std::exp(x);
    case CUDNN_POINTWISE_LOG:
        return std::log(x);
    case CUDNN_POINTWISE_CMP_GE:
        return x >= second ? 1 : 0;
    case CUDNN_POINTWISE_BINARY_SELECT:
        return condition != 0 ? x : second;
    default:
        violation("an unknown element-wise operation");
    }
}

void map(const operation &self, const std::vector<const elements *> &inputs, elements &results)
{
    const descriptor &how = self.described.link(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR,
                                                CUDNN_BACKEND_POINTWISE_DESCRIPTOR);
    const int64_t mode = how.integer(CUDNN_ATTR_POINTWISE_MODE);
    const sizes &shape = self.output[0].shape;
    std::vector<sizes> strides;
    for (const tensor &input : self.inputs)
        strides.push_back(dense_strides(input.shape));
    sizes along(shape.size());
    if (mode == CUDNN_POINTWISE_GEN_INDEX)
        along.at(how.integer(CUDNN_ATTR_POINTWISE_AXIS)) = 1;
    for (size_t i = 0; i < results.size(); i++) {
        float values[3] = {NAN, NAN, NAN};
        for (size_t input = 0; input < inputs.size(); input++)
            values[input] = (*inputs[input])[offset_of(i, shape, strides[input])];
        results[i] = mode == CUDNN_POINTWISE_GEN_INDEX
                         ? (float)offset_of(i, shape, along)
                         : apply(mode, values[0], values[1], values[2]);
    }
}

/* Along an axis that shrinks but not to 1, neighbours are reduced together, as a group's heads. */
void reduce(const operation &self, const elements &input, elements &results)
{
    const int64_t reduction =
        self.described.link(CUDNN_ATTR_OPERATION_REDUCTION_DESC, CUDNN_BACKEND_REDUCTION_DESCRIPTOR)
            .integer(CUDNN_ATTR_REDUCTION_OPERATOR);
    const bool sums = reduction == CUDNN_REDUCE_TENSOR_ADD;
    require(sums || reduction == CUDNN_REDUCE_TENSOR_MAX, "an unknown reduction");
    if (!sums)
        std::fill(results.begin(), results.end(), -INFINITY);
    const sizes &from = self.inputs[0].shape, &to = self.output[0].shape,
                strides = dense_strides(to);
    for (size_t i = 0; i < input.size(); i++) {
        int64_t offset = 0, rest = (int64_t)i;
        for (size_t axis = from.size(); axis--; rest /= from[axis])
            offset += rest % from[axis] / (from[axis] / to[axis]) * strides[axis];
        results[offset] = sums ? results[offset] + input[i] : std::max(results[offset], input[i]);
    }
}

float to_bf16(float value)
{
    return from_bits(round_bits(value, 16));
}

/* On tensor cores. The right operand may have one head for each group of the left one's. */
void multiply(const operation &self, elements a, elements b, elements &results)
{
    for (elements *operand : {&a, &b})
        std::transform(operand->begin(), operand->end(), operand->begin(), to_bf16);
    const sizes &left = self.inputs[0].shape, &right = self.inputs[1].shape;
    const int64_t rows = left[2], depth = left[3], columns = right[3];
    for (int64_t row = 0; row < left[0] * left[1] * rows; row++) {
        const float *matrix = &b[row / rows / (left[1] / right[1]) * depth * columns];
        for (int64_t k = 0; k < depth; k++)
            for (int64_t column = 0; column < columns; column++)
                results[row * columns + column] +=
                    a[row * depth + k] * matrix[k * columns + column];
    }
}

/* A reshape reads the same memory with other strides. */
void reshape(const operation &self, const elements &input, elements &results)
{
    const tensor &from = self.inputs[0], &to = self.output[0];
    elements memory(std::max(from.span(), to.span()) / 2, NAN);
    for (size_t i = 0; i < input.size(); i++)
        memory[offset_of(i, from.shape, from.strides)] = input[i];
    for (size_t i = 0; i < results.size(); i++)
        results[i] = memory[offset_of(i, to.shape, to.strides)];
}

elements compute(const operation &self, const std::vector<const elements *> &inputs)
{
    elements results(self.output[0].count());
    if (self.convolves())
        convolution(self.described).run(*inputs[0], *inputs[1], results);
    else if (self.described.kind == CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR)
        map(self, inputs, results);
    else if (self.described.kind == CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR)
        reduce(self, *inputs[0], results);
    else if (self.described.kind == CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR)
        multiply(self, *inputs[0], *inputs[1], results);
    else
        reshape(self, *inputs[0], results);
    if (self.output[0].type == CUDNN_DATA_BFLOAT16)
        std::transform(results.begin(), results.end(), results.begin(), to_bf16);
    return results;
}

elements load(const tensor &from, const void *data, bool tf32)
{
    elements values(from.count());
    for (size_t i = 0; i < values.size(); i++) {
        const int64_t at = offset_of(i, from.shape, from.strides);
        const float value = from.type == CUDNN_DATA_FLOAT
                                ? ((const float *)data)[at]
                                : from_bits((uint32_t)((const uint16_t *)data)[at] << 16);
        values[i] = tf32 ? to_tf32(value) : value;
    }
    return values;
}

void store(const tensor &to, void *data, const elements &values)
{
    for (size_t i = 0; i < values.size(); i++) {
        const int64_t at = offset_of(i, to.shape, to.strides);
        if (to.type == CUDNN_DATA_FLOAT)
            ((float *)data)[at] = values[i];
        else
            ((uint16_t *)data)[at] = round_bits(values[i], 16) >> 16;
    }
}

bool shapes_agree(const operation &self)
{
    const tensor &x = self.inputs[0], &y = self.output[0];
    switch (self.described.kind) {
    case CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR:
        return std::all_of(self.inputs.begin(), self.inputs.end(),
                           [&](const tensor &input) { return broadcasts(input, y); });
    case CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR:
        return std::equal(x.shape.begin(), x.shape.end(), y.shape.begin(), y.shape.end(),
                          [](int64_t from, int64_t to) { return from % to == 0; });
    case CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR: {
        const sizes &a = x.shape, &b = self.inputs[1].shape;
        return a.size() == 4 && b.size() == 4 && a[0] == b[0] && a[1] % b[1] == 0 && a[3] == b[2] &&
               y.shape == sizes{a[0], a[1], a[2], b[3]};
    }
    default:
        return x.count() == y.count();
    }
}

} // namespace

tensor::tensor(const descriptor &described)
    : id(described.integer(CUDNN_ATTR_TENSOR_UNIQUE_ID)),
      alignment(described.integer(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT)),
      type(described.integer(CUDNN_ATTR_TENSOR_DATA_TYPE)),
      shape(described.list(CUDNN_ATTR_TENSOR_DIMENSIONS)),
      strides(described.list(CUDNN_ATTR_TENSOR_STRIDES)),
      is_virtual(described.integer(CUDNN_ATTR_TENSOR_IS_VIRTUAL)),
      by_value(described.integer(CUDNN_ATTR_TENSOR_IS_BY_VALUE))
{
    require(shape.size() == strides.size() && *std::min_element(shape.begin(), shape.end()) > 0 &&
                *std::min_element(strides.begin(), strides.end()) > 0,
            "a tensor's sizes and strides must be positive");
    require(is_virtual || type == CUDNN_DATA_FLOAT ||
                (type == CUDNN_DATA_BFLOAT16 && !by_value && capability() >= 80),
            "an unknown type of tensor");
    require(!by_value || (count() == 1 && !is_virtual), "only a scalar is passed by value");
}

int64_t tensor::count() const
{
    int64_t product = 1;
    for (const int64_t size : shape)
        product *= size;
    return product;
}

size_t tensor::span() const
{
    return (offset_of(count() - 1, shape, strides) + 1) * (type == CUDNN_DATA_BFLOAT16 ? 2 : 4);
}

bool operation::convolves() const
{
    return directions.count(described.kind);
}

operation::operation(const descriptor &given) : described(given)
{
    if (convolves()) {
        const convolution whole(given);
        inputs = {whole.tensors[(whole.result + 1) % 3], whole.tensors[(whole.result + 2) % 3]};
        output = {whole.tensors[whole.result]};
        return;
    }
    /* Each kind's result, and then its operands. */
    static const std::map<cudnnBackendDescriptorType_t, std::vector<cudnnBackendAttributeName_t>>
        ports = {{CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR,
                  {CUDNN_ATTR_OPERATION_POINTWISE_YDESC, CUDNN_ATTR_OPERATION_POINTWISE_XDESC,
                   CUDNN_ATTR_OPERATION_POINTWISE_BDESC, CUDNN_ATTR_OPERATION_POINTWISE_TDESC}},
                 {CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR,
                  {CUDNN_ATTR_OPERATION_REDUCTION_YDESC, CUDNN_ATTR_OPERATION_REDUCTION_XDESC}},
                 {CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR,
                  {CUDNN_ATTR_OPERATION_MATMUL_CDESC, CUDNN_ATTR_OPERATION_MATMUL_ADESC,
                   CUDNN_ATTR_OPERATION_MATMUL_BDESC}},
                 {CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR,
                  {CUDNN_ATTR_OPERATION_RESHAPE_YDESC, CUDNN_ATTR_OPERATION_RESHAPE_XDESC}}};
    require(ports.count(given.kind), "an unknown operation");
    for (const auto name : ports.at(given.kind))
        if (given.links.count(name) || (name != CUDNN_ATTR_OPERATION_POINTWISE_BDESC &&
                                        name != CUDNN_ATTR_OPERATION_POINTWISE_TDESC))
            (output.empty() ? output : inputs).push_back(tensor_at(given, name));
    for (const auto &[name, factor] : given.reals)
        require(factor == 1, "an unknown factor of an operation");
    require(shapes_agree(*this), "the shapes of an operation disagree");
}

graph::graph(const descriptor &given)
{
    std::set<int64_t> made;
    for (const auto &each : given.links.at(CUDNN_ATTR_OPERATIONGRAPH_OPS)) {
        const operation &added = operations.emplace_back(*each);
        for (const tensor &input : added.inputs)
            require(!input.is_virtual || made.count(input.id), "a virtual tensor has no source");
        require(made.insert(added.output[0].id).second, "two results have one id");
        for (const auto &tensors : {added.inputs, added.output})
            for (const tensor &used : tensors)
                if (!used.is_virtual)
                    arguments.emplace(used.id, used);
    }
    for (const operation &each : operations)
        require(each.convolves() == (operations.size() == 1), "an unknown kind of graph");
    for (const auto &[id, used] : arguments)
        for (const int64_t stride : used.strides)
            require(operations.size() == 1 || used.type == CUDNN_DATA_FLOAT || stride == 1 ||
                        stride % 8 == 0,
                    "attention needs rows that are aligned to 16 bytes");
}

static int64_t bytes_of(const tensor &x)
{
    return distinct(x.shape, x.strides) * (x.type == CUDNN_DATA_BFLOAT16 ? 2 : 4);
}

/* Attention's backward pass is several kernels. They read dY and K twice, and pass dS through the
 * workspace as bfloat16: of a causal one, the tiles up to the diagonal. So they do each head's
 * terms of its group's dK and dV. */
static void count_attention_gradient(const graph &whole, traffic &moved)
{
    constexpr int64_t TILE = 128;
    const tensor &dscores = whole.operations.back().inputs[0];
    const int64_t tiles = dscores.shape[2] / TILE;
    int64_t passed = 2 * dscores.count();
    for (const operation &each : whole.operations)
        if (each.inputs.size() == 3 && tiles) /* The mask's select. */
            passed = passed / tiles * (tiles + 1) / 2;
    for (const operation &each : whole.operations)
        if (each.described.kind == CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR &&
            each.inputs[0].shape[1] != each.output[0].shape[1])
            passed += 2 * each.inputs[0].count();
    moved.name = "cudnn_attention_gradient";
    moved.read += passed + bytes_of(whole.operations.front().inputs[0]) +
                  bytes_of(whole.operations.back().inputs[1]);
    moved.written += passed;
}

traffic graph::count() const
{
    traffic moved = {operations[0].convolves() ? "cudnn_convolution" : "cudnn_attention"};
    std::set<int64_t> results;
    int products = 0;
    for (const operation &each : operations) {
        results.insert(each.output[0].id);
        products += each.described.kind == CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR;
    }
    for (const auto &[id, each] : arguments)
        (results.count(id) ? moved.written : moved.read) += each.by_value ? 0 : bytes_of(each);
    if (products > 2)
        count_attention_gradient(*this, moved);
    return moved;
}

void graph::run(const std::map<int64_t, void *> &data, const std::map<int64_t, float> &values,
                bool tf32) const
{
    std::map<int64_t, elements> known;
    for (const auto &[id, value] : values)
        known[id] = {value};
    for (const operation &each : operations) {
        std::vector<const elements *> inputs;
        for (const tensor &input : each.inputs) {
            if (!known.count(input.id))
                known[input.id] = load(input, data.at(input.id), tf32 && each.convolves());
            inputs.push_back(&known[input.id]);
        }
        const tensor &result = each.output[0];
        known[result.id] = compute(each, inputs);
        if (!result.is_virtual)
            store(result, data.at(result.id), known[result.id]);
    }
}

} // namespace standin::cudnn
