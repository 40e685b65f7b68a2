/* Element-wise programs: chooses how threads walk the views, and fills in templates/map.cuh. */
#include "generated.h"
#include "program.h"

extern const unsigned char text_of_map[];

enum { TILED, TILE };
/* A tile's side, and how many of them fit a block's shared memory whatever their type. */
enum { TILE_SIDE = 32, MAX_STAGED = 4 };

static const kernel_template map_template = {"map", text_of_map, {"TILED", "TILE"}, program_define};

static int is_transposed(const loop_nest *nest, int view, int axis)
{
    return nest->strides[view][0] > 1 && nest->strides[view][axis] == 1;
}

/* The axis along which some input is dense instead of along the innermost, or 0. Tiles must be at
 * least half full to gain anything. */
static int transposed_axis(const loop_nest *nest, const kernel_variant *variant)
{
    for (int view = 0; view < nest->views && nest->shape[0] >= TILE_SIDE / 2; view++)
        for (int axis = 1; axis < nest->rank; axis++)
            if (program_uses(variant, LEVIN_FN_LOAD, view) && is_transposed(nest, view, axis) &&
                nest->shape[axis] >= TILE_SIDE / 2)
                return axis;
    return 0;
}

static void launch_tiles(gpu *self, kernel_call *call, const loop_nest *nest)
{
    kernel_variant *variant = &call->variant;
    variant->width = 1;
    variant->options[TILED] = 1;
    variant->options[TILE] = TILE_SIDE;
    for (int view = 0, staged = 0; view < nest->views; view++) {
        const int stages = program_uses(variant, LEVIN_FN_LOAD, view) &&
                           is_transposed(nest, view, 1) && staged++ < MAX_STAGED;
        variant->accesses[view] = stages ? ACCESS_STAGED : ACCESS_DENSE;
    }
    int64_t tiles = 1;
    for (int axis = 0; axis < nest->rank; axis++) {
        call_add_axis(call, nest, axis, axis < 2 ? TILE_SIDE : 1);
        tiles *= call->sizes[axis];
    }
    call->scalars[0].integer = nest->shape[0];
    call->scalars[1].integer = nest->shape[1];
    call_launch(self, call, tiles, 1);
}

/* Enough for 16 bytes of each dense view of reals. A vector never straddles two rows. */
static int vector_width(const loop_nest *nest, const kernel_variant *variant)
{
    int width = 4;
    for (int view = 0; view < nest->views; view++)
        if (variant->types[view] == LEVIN_BF16 && variant->accesses[view] == ACCESS_DENSE)
            width = 8;
    while (nest->rank > 1 && nest->shape[0] % width)
        width /= 2;
    return width;
}

static void launch_vectors(gpu *self, kernel_call *call, const loop_nest *nest)
{
    kernel_variant *variant = &call->variant;
    for (int view = 0; view < nest->views; view++)
        variant->accesses[view] = nest->strides[view][0] == 1 ? ACCESS_DENSE
                                  : nest->strides[view][0]    ? ACCESS_STRIDED
                                                              : ACCESS_BROADCAST;
    variant->width = vector_width(nest, variant);
    call_add_nest(call, nest, variant->width);
    call->scalars[0].integer = nest->count;
    call_launch(self, call, divide_up(nest->count, (int64_t)variant->width * BLOCK), 1);
}

static void run(gpu *self, const levin_instruction *map)
{
    /* The outputs come first, so that threads follow the first one through memory. */
    const levin_view *views[LEVIN_MAX_VIEWS];
    kernel_call call = {{&map_template, .scalars = 2}};
    for (uint32_t i = 0; i < map->output_count + map->input_count; i++) {
        views[i] = i < map->output_count ? &map->outputs[i] : &map->inputs[i - map->output_count];
        call_add_view(&call, views[i]->data, views[i]->type);
    }
    program_add(&call, map);
    loop_nest nest;
    nest_build(&nest, views, call.variant.views, ALL_AXES);
    const int transposed = transposed_axis(&nest, &call.variant);
    if (transposed) {
        nest_swap_axes(&nest, 1, transposed);
        launch_tiles(self, &call, &nest);
    } else {
        launch_vectors(self, &call, &nest);
    }
}

static int accepts(const levin_instruction *map, precision arithmetic)
{
    (void)arithmetic;
    return program_is_known(map);
}

const instruction_kind map_instruction = {accepts, run};
