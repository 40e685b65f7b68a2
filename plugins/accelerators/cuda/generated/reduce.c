/* Reductions: divides the terms among lanes and splits, and fills in templates/reduce.cuh. The
 * division, and so the order of a sum, follows from the shape and the strides alone. */
#include "generated.h"

extern const unsigned char text_of_reduce[];

enum { X, Y };
enum { REDUCTION, INTEGERS, REDUCED_AXES, ALONG_ROWS, FROM_PARTIALS, TO_PARTIALS };
/* Enough blocks for any GPU, and enough loads for a thread to be worth its share of the tree. */
enum { ENOUGH_BLOCKS = 1024, LOADS_PER_LANE = 8 };

static const kernel_template reduce_template = {
    "reduce",
    text_of_reduce,
    {"REDUCTION", "INTEGERS", "REDUCED_AXES", "ALONG_ROWS", "FROM_PARTIALS", "TO_PARTIALS"}};

/* One launch. */
typedef struct stage {
    loop_nest kept, reduced;
    void *data[2];
    int32_t types[2];
    int along_rows, width;
    int64_t lanes, blocks, splits;
} stage;

/* Neighbouring threads go along whichever of the two nests is closer to contiguous. */
static int goes_along_rows(const stage *self)
{
    const int64_t kept = self->kept.strides[X][0], reduced = self->reduced.strides[X][0];
    return self->reduced.count > 1 && (self->kept.count == 1 || (reduced && reduced < kept));
}

static int vector_width(const stage *self)
{
    const loop_nest *across = self->along_rows ? &self->kept : &self->reduced;
    const int width = self->types[X] == LEVIN_BF16 ? 8 : self->types[X] == LEVIN_F32 ? 4 : 1;
    int fits = nest_has_vectors(self->along_rows ? &self->reduced : &self->kept, X, width);
    for (int axis = 0; axis < across->rank; axis++)
        fits &= across->strides[X][axis] % width == 0;
    return fits ? width : 1;
}

static void divide_work(stage *self)
{
    self->along_rows = goes_along_rows(self);
    self->width = vector_width(self);
    const int64_t terms = self->reduced.count / (self->along_rows ? self->width : 1);
    const int64_t outputs = self->kept.count / (self->along_rows ? 1 : self->width);
    self->lanes = lanes_for(divide_up(terms, LOADS_PER_LANE));
    /* A warp of a column reduction reads one row. */
    if (!self->along_rows)
        self->lanes = min_i64(self->lanes, BLOCK / min_i64(lanes_for(outputs), WARP));
    self->blocks = divide_up(outputs, BLOCK / self->lanes);
    self->splits = max_i64(
        1, min_i64(ENOUGH_BLOCKS / self->blocks, terms / (2 * LOADS_PER_LANE * self->lanes)));
}

static void launch_stage(gpu *self, const levin_instruction *reduce, const stage *work)
{
    kernel_call call = {{&reduce_template, .width = work->width}};
    int32_t *options = call.variant.options;
    call_add_view(&call, work->data[X], work->types[X]);
    call_add_view(&call, work->data[Y], work->types[Y]);
    call_add_integer(&call, work->lanes);
    call_add_integer(&call, work->kept.count);
    call_add_nest(&call, &work->reduced, work->along_rows ? work->width : 1);
    options[REDUCED_AXES] = call.variant.axes;
    call_add_nest(&call, &work->kept, work->along_rows ? 1 : work->width);
    options[REDUCTION] = reduce->reduction;
    options[INTEGERS] = reduce->inputs[0].type == LEVIN_I64;
    options[ALONG_ROWS] = work->along_rows;
    options[FROM_PARTIALS] = work->types[X] == TYPE_PARTIAL;
    options[TO_PARTIALS] = work->types[Y] == TYPE_PARTIAL;
    call_launch(self, &call, work->blocks, work->splits);
}

static void run(gpu *self, const levin_instruction *reduce)
{
    const levin_view *x = &reduce->inputs[0], *y = &reduce->outputs[0], *views[] = {x, y};
    stage first = {.data = {x->data, y->data}, .types = {x->type, y->type}};
    nest_build(&first.kept, views, 2, ~reduce->axes);
    nest_build(&first.reduced, views, 1, reduce->axes);
    divide_work(&first);
    if (first.splits == 1) {
        launch_stage(self, reduce, &first);
        return;
    }
    /* The partial results are [splits, outputs]. */
    stage second = first;
    first.data[Y] = second.data[X] =
        gpu_scratch(self, first.splits * first.kept.count * SCRATCH_ITEM_BYTES);
    first.types[Y] = second.types[X] = TYPE_PARTIAL;
    nest_make_dense(&first.kept, Y);
    nest_make_dense(&second.kept, X);
    second.reduced = (loop_nest){1, 1, first.splits, {first.splits}, {{first.kept.count}}};
    divide_work(&second);
    second.splits = 1;
    launch_stage(self, reduce, &first);
    launch_stage(self, reduce, &second);
}

static int accepts(const levin_instruction *reduce, precision arithmetic)
{
    (void)arithmetic;
    const int32_t type = reduce->inputs[0].type, kind = reduce->reduction;
    return kind >= LEVIN_REDUCE_SUM && kind <= LEVIN_REDUCE_ARGMIN &&
           (type == LEVIN_F32 || type == LEVIN_BF16 ||
            (type == LEVIN_I64 && kind != LEVIN_REDUCE_LOGSUMEXP));
}

const instruction_kind reduce_instruction = {accepts, run};
