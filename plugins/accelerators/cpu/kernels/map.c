/* Compiles and runs element-wise programs; map.h describes the interpreter. */
#include "plugins/accelerators/cpu/kernels/map.h"

#include <levin/random.h>

/* For each tile, the steps run phase by phase. Constants are set once for all tiles. */
enum { CONSTANTS, LOADS, FUNCTIONS, STORES, PHASES };

/* The nest's views are the outputs, then the inputs. */
typedef struct map_plan {
    loop_nest nest;
    int64_t tile[LEVIN_MAX_AXES]; /* The shape of a whole tile. */
    int64_t tiles, register_bytes;
    uint8_t order[LEVIN_MAX_STEPS], starts[PHASES + 1]; /* Where each phase starts in `order`. */
    uint8_t registers[LEVIN_MAX_STEPS];
    int8_t targets[LEVIN_MAX_STEPS]; /* The output that a step may write directly, or -1. */
    map_function functions[LEVIN_MAX_STEPS];
} map_plan;

static int phase_of(const levin_step *step)
{
    if (step->function == LEVIN_FN_LOAD || step->function == LEVIN_FN_POSITION)
        return LOADS;
    return step->function == LEVIN_FN_CONSTANT ? CONSTANTS
           : step->function == LEVIN_FN_STORE  ? STORES
                                               : FUNCTIONS;
}

static int accepts(const levin_instruction *map)
{
    if (map->step_count > LEVIN_MAX_STEPS || map->input_count + map->output_count > LEVIN_MAX_VIEWS)
        return 0;
    for (uint32_t i = 0; i < map->step_count; i++)
        if (phase_of(&map->steps[i]) == FUNCTIONS && !map_function_find(map->steps, i))
            return 0;
    return map->output_count > 0;
}

/* Whether elements of this type have the same bits in a register as in memory. */
static int held_as_stored(int32_t type)
{
    return type == LEVIN_F32 || type == LEVIN_I64 || type == LEVIN_F64;
}

/* The outer axis along which a view with strided columns is contiguous, or 0 if none is. */
static int transposed_axis(const loop_nest *nest)
{
    for (int view = 0; view < nest->views; view++)
        for (int axis = 1; axis < nest->rank; axis++)
            if (nest->strides[view][0] > 1 && nest->strides[view][axis] == 1 &&
                nest->shape[axis] >= 8)
                return axis;
    return 0;
}

static void plan_tiles(map_plan *plan)
{
    loop_nest *nest = &plan->nest;
    /* A transposition gets tiles that use whole cache lines on both sides. */
    const int transposed = transposed_axis(nest);
    if (transposed)
        nest_swap_axes(nest, 1, transposed);
    int64_t room = TILE_ELEMENTS;
    plan->tiles = 1;
    for (int axis = 0; axis < LEVIN_MAX_AXES; axis++) {
        int64_t most = axis < TILE_AXES ? room : 1;
        if (transposed && axis < 2)
            most = axis == 0 ? TILE_ELEMENTS / LINE_FLOATS : room / LINE_FLOATS * LINE_FLOATS;
        plan->tile[axis] = min_i64(nest->shape[axis], most);
        plan->tiles *= divide_up(nest->shape[axis], plan->tile[axis]);
        room /= plan->tile[axis];
    }
}

/* Linear-scan allocation, which returns the number of registers. Constants and loads keep theirs,
 * since they may serve several tiles. A register is freed after its last reader has got one, so
 * that no function converts between element sizes in place. */
static int plan_registers(map_plan *plan, const levin_instruction *map)
{
    int last_use[LEVIN_MAX_STEPS] = {0}, busy_until[LEVIN_MAX_STEPS], count = 0;
    for (int at = 0; at < plan->starts[PHASES]; at++)
        for (int i = 0; i < 3; i++)
            if (map->steps[plan->order[at]].arguments[i] >= 0)
                last_use[map->steps[plan->order[at]].arguments[i]] = at;
    for (int at = 0; at < plan->starts[STORES]; at++) {
        int chosen = 0;
        while (chosen < count && busy_until[chosen] >= at)
            chosen++;
        count += chosen == count;
        busy_until[chosen] = at < plan->starts[FUNCTIONS] ? INT32_MAX : last_use[plan->order[at]];
        plan->registers[plan->order[at]] = (uint8_t)chosen;
    }
    return count;
}

static cpu_scratch compile(const levin_instruction *map, void *compiled)
{
    map_plan *plan = compiled;
    const levin_view *views[LEVIN_MAX_VIEWS];
    const uint32_t outputs = map->output_count, count = outputs + map->input_count;
    for (uint32_t i = 0; i < count; i++)
        views[i] = i < outputs ? &map->outputs[i] : &map->inputs[i - outputs];
    nest_build(&plan->nest, views, (int)count, ALL_AXES);
    plan_tiles(plan);

    uint8_t ordered = 0;
    for (int phase = 0; phase < PHASES; plan->starts[++phase] = ordered)
        for (uint32_t i = 0; i < map->step_count; i++)
            if (phase_of(&map->steps[i]) == phase)
                plan->order[ordered++] = (uint8_t)i;
    int64_t widest = sizeof(float);
    for (uint32_t i = 0; i < map->step_count; i++) {
        const levin_step *step = &map->steps[i];
        widest = max_i64(widest, levin_type_size(step->type));
        plan->targets[i] = -1;
        if (phase_of(step) == FUNCTIONS)
            plan->functions[i] = map_function_find(map->steps, i);
        else if (phase_of(step) == STORES && held_as_stored(map->outputs[step->integer].type))
            plan->targets[step->arguments[0]] = (int8_t)step->integer;
    }
    /* The extra cache line keeps registers from sharing cache sets. */
    plan->register_bytes = TILE_ELEMENTS * widest + float_bytes(LINE_FLOATS);
    return (cpu_scratch){.local_bytes = plan_registers(plan, map) * plan->register_bytes};
}

/* One task's interpreter. */
typedef struct machine {
    const levin_instruction *map;
    const map_plan *plan;
    char *registers;
    int64_t origin[LEVIN_MAX_AXES], shape[TILE_AXES], count; /* Of the present tile. */
    int reshaped;         /* Whether its shape differs from the previous tile's. */
    uint32_t overwritten; /* A bit for each input that is an output too. */
    void *values[LEVIN_MAX_STEPS];
    const void *loaded[LEVIN_MAX_STEPS]; /* The tile that a load's register holds. */
} machine;

static void *register_of(const machine *self, int step)
{
    return self->registers + self->plan->registers[step] * self->plan->register_bytes;
}

static int64_t tile_offset(const machine *self, int view)
{
    int64_t offset = 0;
    for (int axis = 0; axis < self->plan->nest.rank; axis++)
        offset += self->origin[axis] * self->plan->nest.strides[view][axis];
    return offset;
}

INLINE view_tile tile_of(const machine *self, const levin_view *view, int index)
{
    char *data = (char *)view->data + tile_offset(self, index) * levin_type_size(view->type);
    return (view_tile){data, view->type, self->shape, self->plan->nest.strides[index]};
}

/* Whether a tile's own memory can serve as its register. */
INLINE int is_register(const view_tile *tile)
{
    const int64_t *shape = tile->shape, *strides = tile->strides;
    return held_as_stored(tile->type) && strides[0] == 1 &&
           (shape[1] == 1 || strides[1] == shape[0]) &&
           (shape[2] == 1 || strides[2] == shape[0] * shape[1]);
}

/* Lets a step write straight to the output that stores it, if that can serve as a register. */
static int result_to_output(machine *self, int index)
{
    const int target = (int)self->plan->targets[index];
    if (target < 0)
        return 0;
    const view_tile tile = tile_of(self, &self->map->outputs[target], target);
    if (is_register(&tile))
        self->values[index] = tile.data;
    return is_register(&tile);
}

static void run_constant(machine *self, int index)
{
    const levin_step *step = &self->map->steps[index];
    const int64_t *tile = self->plan->tile;
    const int64_t shape[TILE_AXES] = {tile[0] * tile[1] * tile[2], 1, 1}, strides[TILE_AXES] = {0};
    float real = (float)step->real;
    uint8_t boolean = step->integer != 0;
    const void *value = step->type == LEVIN_F32    ? (const void *)&real
                        : step->type == LEVIN_F64  ? (const void *)&step->real
                        : step->type == LEVIN_BOOL ? (const void *)&boolean
                                                   : (const void *)&step->integer;
    self->values[index] = register_of(self, index);
    tile_load(self->values[index], &(view_tile){(void *)value, step->type, shape, strides});
}

static void run_load(machine *self, int index)
{
    const levin_step *step = &self->map->steps[index];
    const levin_view *input = &self->map->inputs[step->integer];
    const int view = (int)(self->map->output_count + step->integer);
    self->values[index] = register_of(self, index);
    if (step->function == LEVIN_FN_POSITION) {
        const view_tile tile = {.shape = self->shape, .strides = self->plan->nest.strides[view]};
        tile_positions(self->values[index], &tile,
                       input->start + (uint64_t)tile_offset(self, view));
        return;
    }
    const view_tile tile = tile_of(self, input, view);
    /* A plain copy needs no register between the two views. */
    if (self->map->step_count == 2 && !is_register(&tile) && result_to_output(self, index)) {
        tile_load(self->values[index], &tile);
        self->loaded[index] = NULL;
        return;
    }
    if (is_register(&tile) && !(self->overwritten >> step->integer & 1))
        self->values[index] = tile.data;
    else if (self->reshaped || self->loaded[index] != tile.data)
        tile_load(self->values[index], &tile);
    self->loaded[index] = tile.data;
}

static int run_function(machine *self, int index)
{
    const levin_step *step = &self->map->steps[index];
    self->values[index] = register_of(self, index);
    (void)result_to_output(self, index);
    const int32_t *arguments = step->arguments;
    map_operands operands = {self->values[index], self->values[arguments[0]],
                             arguments[1] < 0 ? NULL : self->values[arguments[1]],
                             arguments[2] < 0 ? NULL : self->values[arguments[2]], self->count};
    if (step->function == LEVIN_FN_UNIFORM)
        operands.key = levin_random(self->map->random_key, (uint64_t)step->integer);
    return self->plan->functions[index](&operands);
}

static void run_store(const machine *self, int index)
{
    const levin_step *step = &self->map->steps[index];
    const view_tile tile = tile_of(self, &self->map->outputs[step->integer], (int)step->integer);
    if (self->values[step->arguments[0]] != tile.data)
        tile_store(&tile, self->values[step->arguments[0]]);
}

static int run_tile(machine *self)
{
    const map_plan *plan = self->plan;
    self->count = 1;
    self->reshaped = 0;
    for (int axis = 0; axis < TILE_AXES; axis++) {
        const int64_t size = min_i64(plan->tile[axis], plan->nest.shape[axis] - self->origin[axis]);
        self->reshaped |= size != self->shape[axis];
        self->shape[axis] = size;
        self->count *= size;
    }
    int at = plan->starts[LOADS];
    for (; at < plan->starts[FUNCTIONS]; at++)
        run_load(self, plan->order[at]);
    for (; at < plan->starts[STORES]; at++)
        if (!run_function(self, plan->order[at]))
            return 0;
    for (; at < plan->starts[PHASES]; at++)
        run_store(self, plan->order[at]);
    return 1;
}

/* The inputs that must be copied, because an output may overwrite them before their last use. With
 * a single output, nothing that matters is computed after it. */
static uint32_t overwritten_inputs(const levin_instruction *map)
{
    uint32_t inputs = 0;
    for (uint32_t output = 0; map->output_count > 1 && output < map->output_count; output++)
        for (uint32_t input = 0; input < map->input_count; input++)
            inputs |= (uint32_t)(map->inputs[input].data == map->outputs[output].data) << input;
    return inputs;
}

static void map_task(const void *context, cpu_task task)
{
    const instruction_args *args = context;
    const map_plan *plan = args->plan;
    const loop_nest *nest = &plan->nest;
    machine self = {args->instruction, plan, task.scratch,
                    .overwritten = overwritten_inputs(args->instruction)};
    for (int at = 0; at < plan->starts[LOADS]; at++)
        run_constant(&self, plan->order[at]);
    const cpu_range tiles = task_range(task, plan->tiles, 1);
    for (int64_t axis = 0, rest = tiles.begin; rest > 0; axis++) {
        const int64_t along = divide_up(nest->shape[axis], plan->tile[axis]);
        self.origin[axis] = rest % along * plan->tile[axis];
        rest /= along;
    }
    for (int64_t tile = tiles.begin; tile < tiles.end; tile++) {
        if (!run_tile(&self)) {
            task_fail(args);
            return;
        }
        for (int axis = 0; axis < nest->rank; axis++) {
            self.origin[axis] += plan->tile[axis];
            if (self.origin[axis] < nest->shape[axis])
                break;
            self.origin[axis] = 0;
        }
    }
}

static levin_status execute(const thread_pool *threads, const levin_instruction *map,
                            const void *compiled, levin_error *error)
{
    const map_plan *plan = compiled;
    const int64_t cycles = plan->nest.count * map->step_count / 8;
    if (instruction_run(threads, map, plan, map_task, cycles, plan->tiles))
        return LEVIN_OK;
    return levin_fail(error, LEVIN_INVALID,
                      "the model divided an integer by zero. Check the data.");
}

const instruction_kernel PER_ISA(map) = {sizeof(map_plan), accepts, compile, execute};
