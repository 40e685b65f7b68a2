#include "plugins/accelerators/cpu/onednn.h"

#include "sdk/support/shape.h"

#include <dnnl.h>
#include <omp.h>
#include <stdlib.h>
#include <string.h>

#define DNNL_TRY(call)                                                                             \
    do {                                                                                           \
        const dnnl_status_t tried = (call);                                                        \
        if (tried != dnnl_success)                                                                 \
            return tried;                                                                          \
    } while (0)

/* FILTERS are row-major, and a primitive works on a copy in the layout that it prefers. */
enum { PREFERRED_FILTERS = PRIMITIVE_ARGS, WORKSPACE, ARGS };

/* A shape as oneDNN describes it. Grouped filters have the groups as a further, first axis. */
typedef struct geometry {
    int rank, filter_rank;
    dnnl_dims_t src, filters, bias, dst;
    dnnl_dims_t strides, gaps, padding; /* A gap is a dilation less 1. */
} geometry;

struct onednn {
    dnnl_engine_t engine;
    dnnl_primitive_attr_t attributes;
    onednn_primitive *primitives;
};

/* Everything that differs between oneDNN 2 and 3. A backward direction's descriptor takes the
 * forward one's, `descs[FORWARD]`, as a hint. */
typedef dnnl_memory_desc_t layout;
#if DNNL_VERSION_MAJOR >= 3
typedef const_dnnl_memory_desc_t layout_view;
#define VIEW(layout) (layout)
#define layout_create dnnl_memory_desc_create_with_tag
#define layout_create_strided dnnl_memory_desc_create_with_strides
#define layout_destroy dnnl_memory_desc_destroy

static dnnl_status_t product_desc_create(const onednn *library, dnnl_primitive_desc_t *desc,
                                         const layout_view *of)
{
    return dnnl_matmul_primitive_desc_create(desc, library->engine, of[SRC], of[FILTERS], NULL,
                                             of[DST], library->attributes);
}

static dnnl_status_t desc_create(const onednn *library, dnnl_primitive_desc_t *descs,
                                 int64_t direction, const geometry *g, const layout_view *of)
{
    if (direction == FORWARD)
        return dnnl_convolution_forward_primitive_desc_create(
            &descs[direction], library->engine, dnnl_forward_training, dnnl_convolution_direct,
            of[SRC], of[PREFERRED_FILTERS], of[BIAS], of[DST], g->strides, g->gaps, g->padding,
            g->padding, library->attributes);
    if (direction == INPUT_GRADIENT)
        return dnnl_convolution_backward_data_primitive_desc_create(
            &descs[direction], library->engine, dnnl_convolution_direct, of[SRC],
            of[PREFERRED_FILTERS], of[DST], g->strides, g->gaps, g->padding, g->padding,
            descs[FORWARD], library->attributes);
    return dnnl_convolution_backward_weights_primitive_desc_create(
        &descs[direction], library->engine, dnnl_convolution_direct, of[SRC], of[PREFERRED_FILTERS],
        of[BIAS], of[DST], g->strides, g->gaps, g->padding, g->padding, descs[FORWARD],
        library->attributes);
}
#else
typedef const dnnl_memory_desc_t *layout_view;
#define VIEW(layout) (&(layout))
#define layout_create dnnl_memory_desc_init_by_tag
#define layout_create_strided dnnl_memory_desc_init_by_strides
#define layout_destroy(layout) (layout)

static dnnl_status_t product_desc_create(const onednn *library, dnnl_primitive_desc_t *desc,
                                         const layout_view *of)
{
    dnnl_matmul_desc_t op_desc;
    DNNL_TRY(dnnl_matmul_desc_init(&op_desc, of[SRC], of[FILTERS], NULL, of[DST]));
    return dnnl_primitive_desc_create(desc, &op_desc, library->attributes, library->engine, NULL);
}

static dnnl_status_t desc_create(const onednn *library, dnnl_primitive_desc_t *descs,
                                 int64_t direction, const geometry *g, const layout_view *of)
{
    dnnl_convolution_desc_t op_desc;
    if (direction == FORWARD)
        DNNL_TRY(dnnl_dilated_convolution_forward_desc_init(
            &op_desc, dnnl_forward_training, dnnl_convolution_direct, of[SRC],
            of[PREFERRED_FILTERS], of[BIAS], of[DST], g->strides, g->gaps, g->padding, g->padding));
    else if (direction == INPUT_GRADIENT)
        DNNL_TRY(dnnl_dilated_convolution_backward_data_desc_init(
            &op_desc, dnnl_convolution_direct, of[SRC], of[PREFERRED_FILTERS], of[DST], g->strides,
            g->gaps, g->padding, g->padding));
    else
        DNNL_TRY(dnnl_dilated_convolution_backward_weights_desc_init(
            &op_desc, dnnl_convolution_direct, of[SRC], of[PREFERRED_FILTERS], of[BIAS], of[DST],
            g->strides, g->gaps, g->padding, g->padding));
    return dnnl_primitive_desc_create(&descs[direction], &op_desc, library->attributes,
                                      library->engine, descs[FORWARD]);
}
#endif

struct onednn_primitive {
    onednn_primitive *next;
    const onednn *library;
    onednn_shape shape;
    layout layouts[ARGS];
    layout_view views[ARGS]; /* NULL for an argument that it lacks. */
    dnnl_primitive_desc_t descs[DIRECTIONS];
    dnnl_primitive_t compute, reorder; /* A convolution's `reorder` converts its filters. */
};

static geometry geometry_of(const convolution_shape *shape)
{
    const int grouped = shape->groups > 1, rank = 2 + (int)shape->spatial_axes;
    geometry g = {rank,
                  rank + grouped,
                  {shape->samples, shape->groups * shape->inputs},
                  {shape->groups},
                  {shape->groups * shape->outputs},
                  {shape->samples, shape->groups * shape->outputs}};
    g.filters[grouped] = shape->outputs;
    g.filters[grouped + 1] = shape->inputs;
    for (int axis = 0; axis < shape->spatial_axes; axis++) {
        g.src[2 + axis] = shape->src[axis];
        g.filters[grouped + 2 + axis] = shape->filter[axis];
        g.dst[2 + axis] = shape->dst[axis];
        g.strides[axis] = shape->window.stride[axis];
        g.gaps[axis] = shape->window.dilation[axis] - 1;
        g.padding[axis] = shape->window.padding[axis];
    }
    return g;
}

static dnnl_status_t layouts_create(onednn_primitive *self, const geometry *g)
{
    static const dnnl_format_tag_t channels_last[] = {[3] = dnnl_nwc, dnnl_nhwc, dnnl_ndhwc};
    static const dnnl_format_tag_t row_major[] = {
        [3] = dnnl_abc, dnnl_abcd, dnnl_abcde, dnnl_abcdef};
    const struct {
        const dnnl_dim_t *sizes;
        int rank;
        dnnl_format_tag_t tag;
    } wanted[] = {
        [SRC] = {g->src, g->rank, channels_last[g->rank]},
        [FILTERS] = {g->filters, g->filter_rank, row_major[g->filter_rank]},
        [BIAS] = {g->bias, 1, dnnl_x},
        [DST] = {g->dst, g->rank, channels_last[g->rank]},
        [PREFERRED_FILTERS] = {g->filters, g->filter_rank, dnnl_format_tag_any},
    };
    for (size_t arg = 0; arg < LEVIN_COUNT(wanted); arg++) {
        DNNL_TRY(layout_create(&self->layouts[arg], wanted[arg].rank, wanted[arg].sizes, dnnl_f32,
                               wanted[arg].tag));
        self->views[arg] =
            arg != BIAS || self->shape.convolution.has_bias ? VIEW(self->layouts[arg]) : NULL;
    }
    return dnnl_success;
}

static dnnl_status_t convolution_create(onednn_primitive *self)
{
    const geometry g = geometry_of(&self->shape.convolution);
    const int64_t direction = self->shape.convolution.direction;
    layout_view *views = self->views;
    DNNL_TRY(layouts_create(self, &g));
    DNNL_TRY(desc_create(self->library, self->descs, FORWARD, &g, views));
    if (direction != FORWARD)
        DNNL_TRY(desc_create(self->library, self->descs, direction, &g, views));
    DNNL_TRY(dnnl_primitive_create(&self->compute, self->descs[direction]));

    const int writes = direction == WEIGHT_GRADIENT;
    views[PREFERRED_FILTERS] = dnnl_primitive_desc_query_md(
        self->descs[direction], writes ? dnnl_query_diff_weights_md : dnnl_query_weights_md, 0);
    views[WORKSPACE] =
        dnnl_primitive_desc_query_md(self->descs[direction], dnnl_query_scratchpad_md, 0);
    dnnl_engine_t engine = self->library->engine;
    dnnl_primitive_desc_t desc = NULL;
    DNNL_TRY(dnnl_reorder_primitive_desc_create(&desc, views[writes ? PREFERRED_FILTERS : FILTERS],
                                                engine, views[writes ? FILTERS : PREFERRED_FILTERS],
                                                engine, NULL));
    const dnnl_status_t status = dnnl_primitive_create(&self->reorder, desc);
    (void)dnnl_primitive_desc_destroy(desc);
    return status;
}

static dnnl_status_t product_create(onednn_primitive *self)
{
    const product_shape *shape = &self->shape.product;
    const struct {
        int arg;
        dnnl_data_type_t type;
        dnnl_dims_t sizes, strides;
    } wanted[] = {
        {SRC, dnnl_bf16, {shape->rows, shape->depth}, {shape->a_strides[0], shape->a_strides[1]}},
        {FILTERS,
         dnnl_bf16,
         {shape->depth, shape->columns},
         {shape->b_strides[0], shape->b_strides[1]}},
        {DST, dnnl_f32, {shape->rows, shape->columns}, {shape->c_strides[0], shape->c_strides[1]}},
    };
    for (size_t i = 0; i < LEVIN_COUNT(wanted); i++) {
        DNNL_TRY(layout_create_strided(&self->layouts[wanted[i].arg], 2, wanted[i].sizes,
                                       wanted[i].type, wanted[i].strides));
        self->views[wanted[i].arg] = VIEW(self->layouts[wanted[i].arg]);
    }
    DNNL_TRY(product_desc_create(self->library, &self->descs[FORWARD], self->views));
    self->views[WORKSPACE] =
        dnnl_primitive_desc_query_md(self->descs[FORWARD], dnnl_query_scratchpad_md, 0);
    return dnnl_primitive_create(&self->compute, self->descs[FORWARD]);
}

static void primitive_destroy(onednn_primitive *self)
{
    (void)dnnl_primitive_destroy(self->reorder);
    (void)dnnl_primitive_destroy(self->compute);
    for (int direction = 0; direction < DIRECTIONS; direction++)
        (void)dnnl_primitive_desc_destroy(self->descs[direction]);
    for (int arg = 0; arg < ARGS; arg++)
        (void)layout_destroy(self->layouts[arg]);
    free(self);
}

static dnnl_status_t library_start(onednn **library)
{
    if (*library)
        return dnnl_success;
    onednn *self = *library = calloc(1, sizeof *self);
    if (!self)
        return dnnl_out_of_memory;
    DNNL_TRY(dnnl_engine_create(&self->engine, dnnl_cpu, 0));
    DNNL_TRY(dnnl_primitive_attr_create(&self->attributes));
    return dnnl_primitive_attr_set_scratchpad_mode(self->attributes, dnnl_scratchpad_mode_user);
}

static dnnl_status_t primitive_find(onednn **library, const onednn_shape *shape,
                                    const onednn_primitive **found)
{
    DNNL_TRY(library_start(library));
    for (*found = (*library)->primitives; *found; *found = (*found)->next)
        if (memcmp(&(*found)->shape, shape, sizeof *shape) == 0)
            return dnnl_success;
    onednn_primitive *self = calloc(1, sizeof *self);
    if (!self)
        return dnnl_out_of_memory;
    *self = (onednn_primitive){(*library)->primitives, *library, *shape};
    const dnnl_status_t status =
        shape->product.rows ? product_create(self) : convolution_create(self);
    if (status == dnnl_success)
        *found = (*library)->primitives = self;
    else
        primitive_destroy(self);
    return status;
}

static levin_status report(dnnl_status_t status, const onednn_shape *shape, levin_error *error)
{
    if (status == dnnl_success)
        return LEVIN_OK;
    const geometry g = geometry_of(&shape->convolution);
    const int64_t matrix[] = {shape->product.rows, shape->product.depth};
    return levin_fail(
        error, status == dnnl_out_of_memory ? LEVIN_NO_MEMORY : LEVIN_FAILED,
        "oneDNN failed with status %d on a %s of %s. ONEDNN_VERBOSE=2 shows what it tried.",
        (int)status, matrix[0] ? "product" : "convolution",
        (matrix[0] ? shape_format(2, matrix) : shape_format(g.rank, g.src)).text);
}

int onednn_has_bf16(void)
{
    /* The value for each later instruction set has the bits of those that it includes. */
    return (dnnl_get_effective_cpu_isa() & dnnl_cpu_isa_avx512_core_bf16) ==
           dnnl_cpu_isa_avx512_core_bf16;
}

/* oneDNN takes its thread count from OpenMP's setting for the calling thread, which belongs to the
 * program. Returns the count to restore. */
static int use_one_thread(void)
{
    const int saved = omp_get_max_threads();
    omp_set_num_threads(1);
    return saved;
}

levin_status onednn_primitive_for(onednn **library, const onednn_shape *shape,
                                  const onednn_primitive **primitive, levin_error *error)
{
    const int saved = use_one_thread();
    const dnnl_status_t status = primitive_find(library, shape, primitive);
    omp_set_num_threads(saved);
    return report(status, shape, error);
}

static int64_t bytes_of(const onednn_primitive *self, int arg)
{
    return self->views[arg] ? round_up((int64_t)dnnl_memory_desc_get_size(self->views[arg]), 64)
                            : 0;
}

int64_t onednn_scratch_bytes(const onednn_primitive *primitive)
{
    return bytes_of(primitive, PREFERRED_FILTERS) + bytes_of(primitive, WORKSPACE);
}

/* The handles of one run. Threads cannot share them, and they are cheap to make. */
typedef struct run_handles {
    dnnl_stream_t stream;
    dnnl_memory_t memory[ARGS];
} run_handles;

static dnnl_status_t primitive_execute(const onednn_primitive *self, void *const data[ARGS],
                                       run_handles *run)
{
    static const int names[DIRECTIONS][ARGS] = {
        {DNNL_ARG_SRC, 0, DNNL_ARG_BIAS, DNNL_ARG_DST, DNNL_ARG_WEIGHTS, DNNL_ARG_SCRATCHPAD},
        {DNNL_ARG_DIFF_SRC, 0, 0, DNNL_ARG_DIFF_DST, DNNL_ARG_WEIGHTS, DNNL_ARG_SCRATCHPAD},
        {DNNL_ARG_SRC, 0, DNNL_ARG_DIFF_BIAS, DNNL_ARG_DIFF_DST, DNNL_ARG_DIFF_WEIGHTS,
         DNNL_ARG_SCRATCHPAD},
    };
    dnnl_engine_t engine = self->library->engine;
    DNNL_TRY(dnnl_stream_create(&run->stream, engine, dnnl_stream_default_flags));
    dnnl_exec_arg_t arguments[ARGS];
    int count = 0;
    for (int arg = 0; arg < ARGS; arg++) {
        const int name = arg == FILTERS && !self->reorder
                             ? DNNL_ARG_WEIGHTS
                             : names[self->shape.convolution.direction][arg];
        if (self->views[arg])
            DNNL_TRY(dnnl_memory_create(&run->memory[arg], self->views[arg], engine, data[arg]));
        if (self->views[arg] && name)
            arguments[count++] = (dnnl_exec_arg_t){name, run->memory[arg]};
    }
    const int writes = self->shape.convolution.direction == WEIGHT_GRADIENT;
    const dnnl_exec_arg_t filters[] = {
        {writes ? DNNL_ARG_TO : DNNL_ARG_FROM, run->memory[FILTERS]},
        {writes ? DNNL_ARG_FROM : DNNL_ARG_TO, run->memory[PREFERRED_FILTERS]}};
    if (self->reorder && !writes)
        DNNL_TRY(dnnl_primitive_execute(self->reorder, run->stream, 2, filters));
    DNNL_TRY(dnnl_primitive_execute(self->compute, run->stream, count, arguments));
    if (writes)
        DNNL_TRY(dnnl_primitive_execute(self->reorder, run->stream, 2, filters));
    return dnnl_stream_wait(run->stream);
}

void onednn_run(const onednn_primitive *primitive, void *const data[PRIMITIVE_ARGS], char *scratch,
                onednn_outcome *outcome)
{
    void *const all[ARGS] = {data[SRC],  data[FILTERS],
                             data[BIAS], data[DST],
                             scratch,    scratch + bytes_of(primitive, PREFERRED_FILTERS)};
    run_handles run = {0};
    const int saved = use_one_thread();
    const dnnl_status_t status = primitive_execute(primitive, all, &run);
    omp_set_num_threads(saved);
    for (int arg = 0; arg < ARGS; arg++)
        (void)dnnl_memory_destroy(run.memory[arg]);
    (void)dnnl_stream_destroy(run.stream);
    if (status != dnnl_success &&
        atomic_compare_exchange_strong(&outcome->status, &(int){LEVIN_OK}, LEVIN_FAILED))
        outcome->status = report(status, &primitive->shape, outcome->error);
}

void onednn_destroy(onednn *library)
{
    if (!library)
        return;
    for (onednn_primitive *each = library->primitives, *next; each; each = next) {
        next = each->next;
        primitive_destroy(each);
    }
    (void)dnnl_primitive_attr_destroy(library->attributes);
    (void)dnnl_engine_destroy(library->engine);
    free(library);
}
