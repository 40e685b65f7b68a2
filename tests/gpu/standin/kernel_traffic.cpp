/* What each of the plugin's own and generated kernels moves. The rules are in traffic.h. */
#include "generated.h"

#include "plugins/accelerators/cuda/kernels/arguments.h"

#include <levin/instruction.h>

namespace standin
{
namespace
{

template <typename T> int64_t bytes(const T *data, int64_t count)
{
    return data ? count * (int64_t)sizeof(T) : 0;
}

int64_t bytes(const matrix &m, int64_t count)
{
    return m.data ? count * (m.bf16 ? 2 : 4) : 0;
}

int64_t bytes(const head_tensor &x, int64_t samples)
{
    return bytes(x.data, samples * x.heads * x.tokens * x.width);
}

template <typename... Operands> int64_t total(int64_t count, const Operands &...operands)
{
    return (bytes(operands, count) + ...);
}

int64_t partials(int64_t splits, int64_t columns, int64_t pack_bytes)
{
    return splits * ((columns + PACK - 1) / PACK) * pack_bytes;
}

/* The columns that a team cannot hold, and so reads again in each sweep over a row. */
int64_t unheld(const row_teams &shape, int64_t held = 0)
{
    return std::max<int64_t>(0, shape.columns - (held ? held : shape.team * HELD * PACK));
}

void count(traffic &t, const norm_arguments &a, coordinates grid)
{
    const int64_t rows = a.shape.rows, columns = a.shape.columns, again = rows * unheld(a.shape);
    const int64_t statistics = total(rows, a.scales, a.means);
    t.read = total(rows * columns, a.x, a.gradient, a.addend) + total(columns, a.weight, a.bias);
    t.written = total(rows * columns, a.to, a.copy, a.sum);
    if (t.name == "norm_forward") {
        t.read += total(again * (a.centres ? 2 : 1), a.x, a.addend);
        t.written += statistics;
        return;
    }
    t.read += statistics + total(again, a.x, a.gradient);
    if (a.partials) {
        const int64_t updates = partials(rows - grid.x, unheld(a.shape), PARAMETER_SUMS_BYTES);
        t.read += updates;
        t.written += updates + partials(grid.x, columns, PARAMETER_SUMS_BYTES);
    }
}

void count(traffic &t, const parameter_gradients_arguments &a, coordinates /*grid*/)
{
    t.read = partials(a.splits, a.columns, PARAMETER_SUMS_BYTES) +
             bytes(a.weight, a.adds_to_weight ? a.columns : 0) +
             bytes(a.bias, a.adds_to_bias ? a.columns : 0);
    t.written = total(a.columns, a.weight, a.bias);
}

void count(traffic &t, const batch_norm_arguments &a, coordinates /*grid*/)
{
    const int64_t columns = a.shape.columns, count = a.shape.rows * columns;
    const int64_t vectors = total(columns, a.mean, a.variance, a.weight, a.bias);
    if (t.name == "batch_norm_moments") {
        t.read = bytes(a.x, count);
        t.written = partials(a.splits, columns, MOMENTS_BYTES);
    } else if (t.name == "batch_norm_statistics") {
        t.read = partials(a.splits, columns, MOMENTS_BYTES);
        t.written = total(columns, a.mean, a.variance);
    } else if (t.name == "batch_norm_backward") {
        t.read = total(count, a.x, a.gradient) + vectors +
                 total(columns, a.weight_gradient, a.bias_gradient);
        t.written = bytes(a.to, count);
    } else {
        t.read = total(count, a.x, a.gradient, a.addend, a.result) + vectors;
        t.written = bytes(a.to, count) +
                    (a.gradient.data ? partials(a.splits, columns, PARAMETER_SUMS_BYTES) : 0);
    }
}

void count(traffic &t, const pool_arguments &a, coordinates /*grid*/)
{
    const int64_t image = bytes(a.image, a.samples * a.height * a.width * a.channels);
    const int64_t pooled =
        total(a.samples * a.pooled_height * a.pooled_width * a.channels, a.pooled, a.places);
    t.read = t.name == "pool_forward" ? image : pooled + (a.accumulate ? image : 0);
    t.written = t.name == "pool_forward" ? pooled : image;
}

void count(traffic &t, const softmax_arguments &a, coordinates /*grid*/)
{
    const int64_t rows = a.shape.rows, columns = a.shape.columns;
    const int64_t results = total(rows, a.losses, a.positions);
    t.read = total(rows, a.labels, a.layer_labels, a.factors);
    if (t.name == "cross_entropy_totals") {
        t.written = bytes(a.totals, 1);
        t.read += results + t.written;
        return;
    }
    const int64_t again = unheld(a.shape, t.name == "softmax_staged" ? STAGED : 0);
    t.read += bytes(a.x, rows * (columns + again)) + bytes(a.bias, columns) +
              bytes(a.to, a.accumulate ? rows * columns : 0);
    t.written = bytes(a.to, rows * columns) + results;
}

void count(traffic &t, const flash_arguments &a, coordinates grid)
{
    const bool by_keys = t.name.find("keys") != std::string::npos;
    const head_tensor &tiled = by_keys ? a.k : a.q;
    const int64_t samples = grid.x / tiled.heads / ((tiled.tokens + FLASH_TILE - 1) / FLASH_TILE);
    const int64_t queries = samples * a.q.heads * a.q.tokens;
    const int64_t scores[] = {samples, a.q.heads, a.q.tokens, a.k.tokens};
    t.read = total(samples, a.q, a.k, a.v, a.dy) + bytes(a.mask, distinct(scores, a.mask_strides));
    if (by_keys) {
        t.read += bytes(a.query_terms, 2 * queries);
        t.written = total(samples, a.dk, a.dv);
    } else if (a.dy.data) {
        t.read += bytes(a.y, samples) + bytes(a.log_sums, queries);
        t.written = bytes(a.dq, samples) + bytes(a.query_terms, 2 * queries);
    } else {
        t.written = bytes(a.y, samples) + bytes(a.log_sums, queries);
    }
}

/* Three sweeps over the products, and two more over both them and their gradients. */
void count(traffic &t, const attention_weights_arguments &a, coordinates /*grid*/)
{
    const int64_t count = a.rows * a.keys;
    const int64_t scores[] = {a.rows / a.queries / a.heads, a.heads, a.queries, a.keys};
    t.read = 3 * (bytes(a.products, count) + bytes(a.mask, distinct(scores, a.mask_strides))) +
             4 * bytes(a.gradients, count);
    t.written = total(count, a.products, a.gradients) + bytes(a.log_sums, a.rows);
}

void count(traffic &t, const thin_product_arguments &a, coordinates /*grid*/)
{
    const int64_t shape[] = {a.rows, a.columns};
    t.read = bytes(a.a, a.rows * a.depth) + bytes(a.b, a.columns * a.depth) +
             bytes(a.c, distinct(shape, a.c_strides));
    t.written = bytes(a.y, a.rows * a.columns);
}

void count(traffic &t, const gradient_scale_arguments &a, coordinates /*grid*/)
{
    t.read = total(1, a.weight, a.squares);
    t.written = bytes(a.to, 1);
}

void count(traffic &t, const total_arguments &a, coordinates /*grid*/)
{
    t.written = bytes(a.to, 1);
    t.read = bytes(a.sums, a.count) + t.written;
}

void count(traffic &t, const vectors_arguments &a, coordinates grid)
{
    t.written = bytes(a.sums, grid.x);
    for (const vector_operands *v = a.vectors; v < a.vectors + a.count; v++) {
        const bool reads_from = t.name != "scale_add" || v->scale != 0;
        t.read += total(v->count, v->first, v->second) + bytes(v->from, reads_from ? v->count : 0) +
                  bytes(v->to, v->keep != 0 ? v->count : 0);
        t.written += total(v->count, v->to, v->first, v->second, v->rounded);
    }
}

} // namespace

counter kernel_counter(const std::string &name)
{
    return [=](const void *arguments, coordinates grid) {
        traffic moved = {name};
#define COUNT(kernel, kind, threads, shared)                                                       \
    if (name == #kernel)                                                                           \
        count(moved, *(const kind##_arguments *)arguments, grid);
        KERNELS(COUNT)
        return moved;
    };
}

std::string generated_kernel::definition(const std::string &name) const
{
    const std::string start = "#define " + name;
    const size_t at = source.find(start) + start.size();
    return source.substr(at, source.find('\n', at) - at);
}

traffic generated_kernel::count(const void *arguments, coordinates grid) const
{
    static const std::map<std::string, int64_t> type_sizes = {
        {" u8", 1},  {" boolean", 1}, {" bf16", 2},       {" f32", 4},
        {" i32", 4}, {" f64", 8},     {" sort_item", 16}, {" i64", 8}};
    const int64_t *data = (const int64_t *)arguments, *scalars = data + views + 1;
    const int64_t *axes = scalars + macro("SCALARS");
    traffic t = {name()};
    const bool reduces = t.name == "reduce", tiled = t.name == "map" && macro("TILED");
    /* An item of this axis is a vector. */
    const size_t inner = reduces && !macro("ALONG_ROWS") ? macro("REDUCED_AXES") : 0;

    /* The bytes of a view's distinct elements; or of as many as the axes count. */
    const auto size = [&](size_t view, bool repeats = false) {
        const std::string type = definition("TYPE_" + std::to_string(view));
        int64_t bytes = type != " partial"                          ? type_sizes.at(type)
                        : macro("REDUCTION") >= LEVIN_REDUCE_ARGMAX ? 16
                        : macro("REDUCTION") == LEVIN_REDUCE_LOGSUMEXP || macro("INTEGERS") ? 8
                                                                                            : 4;
        for (size_t axis = 0; axis < macro("AXES"); axis++) {
            const int64_t *along = axes + axis * (2 + views);
            if (along[2 + view] || repeats)
                bytes *= tiled && axis < 2 ? scalars[axis]
                         : axis == inner   ? along[0] * (int64_t)macro("WIDTH")
                                           : along[0];
        }
        return bytes;
    };

    if (t.name == "map") {
        for (size_t view = 0; view < views; view++) {
            const std::string listed = "X(" + std::to_string(view) + ",";
            const bool stores = definition("OUTPUTS(X)").find(listed) != std::string::npos;
            (stores ? t.written : t.read) += data[view] ? size(view) : 0;
        }
    } else if (t.name == "gather") { /* Its views are the values, the index and the table. */
        t.written = size(0);
        t.read = size(1) + t.written;
    } else if (t.name == "scatter") { /* Each value is read by only one of its two launches. */
        const bool chunks = macro("SUMS_CHUNKS");
        const int64_t values = size(0, true),
                      sums = macro("SORTED") ? values / (int64_t)macro("CHUNK") : 0;
        t.written = chunks ? sums : values;
        t.read = size(1) + (chunks ? 0 : size(0) + values + sums);
    } else {
        t.read = size(0) * (t.name == "cumsum" ? 2 : 1);
        t.written = size(1) * (reduces ? grid.y : 1);
    }
    return t;
}

} // namespace standin
