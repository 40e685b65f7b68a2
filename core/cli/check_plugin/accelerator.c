/* An accelerator is compared with plain arithmetic, and with the cpu accelerator on whole models.
 */
#include "core/cli/check_plugin/check.h"
#include "sdk/support/elements.h"

#include <levin/random.h>
#include <math.h>
#include <string.h>

enum { COUNT = 1003, SIZE = COUNT * sizeof(float) };

static levin_status create(check_env *self, instance **accelerator, levin_error *error)
{
    self->run.accelerator = self->identity.name;
    LEVIN_TRY(check_create(self, accelerator, error));
    if (!((const levin_accelerator *)(*accelerator)->table)->open)
        return levin_fail(error, CHECK_SKIPPED, "it has no `open`, so it is a stub.");
    return LEVIN_OK;
}

static levin_status open_device(check_env *self, device *opened, levin_error *error)
{
    instance *accelerator = NULL;
    LEVIN_TRY(create(self, &accelerator, error));
    return device_open(opened, accelerator, error);
}

static levin_status keeps_memory(check_env *self, levin_error *error)
{
    static const unsigned char zeros[SIZE];
    unsigned char ones[SIZE], seen[SIZE];
    device opened = {0};
    LEVIN_TRY(open_device(self, &opened, error));
    memset(ones, 1, SIZE);
    /* Later rounds are likely to be given the memory that earlier ones dirtied. */
    for (int round = 0; round < 8; round++) {
        void *first = NULL, *second = NULL;
        LEVIN_TRY(device_allocate(&opened, LEVIN_MEMORY_DEVICE, SIZE, &first, error));
        LEVIN_TRY(device_allocate(&opened, LEVIN_MEMORY_DEVICE, SIZE, &second, error));
        EXPECT((uintptr_t)first % 64 == 0, "`allocate` does not align to 64 bytes.");
        LEVIN_TRY(levin_device_copy(&opened.table, LEVIN_COPY_TO_HOST, seen, first, SIZE, error));
        EXPECT(memcmp(seen, zeros, SIZE) == 0, "`allocate` does not zero the memory.");
        LEVIN_TRY(device_queue_copy(&opened, LEVIN_COPY_TO_DEVICE, first, ones, SIZE, error));
        LEVIN_TRY(device_queue_copy(&opened, LEVIN_COPY_ON_DEVICE, second, first, SIZE, error));
        LEVIN_TRY(levin_device_copy(&opened.table, LEVIN_COPY_TO_HOST, seen, second, SIZE, error));
        EXPECT(memcmp(seen, ones, SIZE) == 0, "bytes change on their way there and back.");
        device_release(&opened, LEVIN_MEMORY_DEVICE, first);
        device_release(&opened, LEVIN_MEMORY_DEVICE, second);
    }
    return LEVIN_OK;
}

static levin_status scales_and_adds(check_env *self, levin_error *error)
{
    float values[COUNT], *x = NULL, *y = NULL;
    device opened = {0};
    const levin_device *table = &opened.table;
    LEVIN_TRY(open_device(self, &opened, error));
    LEVIN_TRY(device_allocate(&opened, LEVIN_MEMORY_DEVICE, SIZE, &x, error));
    LEVIN_TRY(device_allocate(&opened, LEVIN_MEMORY_DEVICE, SIZE, &y, error));
    for (int i = 0; i < COUNT; i++)
        values[i] = NAN;
    LEVIN_TRY(levin_device_copy(table, LEVIN_COPY_TO_DEVICE, y, values, SIZE, error));
    for (int i = 0; i < COUNT; i++)
        values[i] = (float)i;
    LEVIN_TRY(levin_device_copy(table, LEVIN_COPY_TO_DEVICE, x, values, SIZE, error));
    LEVIN_TRY(levin_device_scale_add(table, 2, x, 0, y, COUNT, error));
    LEVIN_TRY(levin_device_scale_add(table, 3, x, -0.5, y, COUNT, error));
    LEVIN_TRY(levin_device_scale_add(table, 0, NULL, 4, y, COUNT, error));
    LEVIN_TRY(levin_device_copy(table, LEVIN_COPY_TO_HOST, values, y, SIZE, error));
    for (int i = 0; i < COUNT; i++)
        EXPECT(values[i] == (float)(8 * i),
               "element %d is %g, not %d. A term whose factor is 0 must not be read.", i, values[i],
               8 * i);
    return LEVIN_OK;
}

/* With x = i: y = 2x; z = y; y = 3x + y; then not deferred y = 4y; and deferred again y += z. */
static levin_status submits_what_it_defers(check_env *self, levin_error *error)
{
    float values[COUNT], *x = NULL;
    device opened = {0};
    const levin_device *table = &opened.table;
    LEVIN_TRY(open_device(self, &opened, error));
    const levin_accelerator *accelerator = table->accelerator;
    NEED_SLOT(accelerator, defer);
    LEVIN_TRY(device_allocate(&opened, LEVIN_MEMORY_DEVICE, 3 * SIZE, &x, error));
    float *y = x + COUNT, *z = y + COUNT;
    for (int i = 0; i < COUNT; i++)
        values[i] = (float)i;
    LEVIN_TRY(levin_device_copy(table, LEVIN_COPY_TO_DEVICE, x, values, SIZE, error));
    LEVIN_TRY(accelerator->defer(table->self, 1, error));
    LEVIN_TRY(levin_device_scale_add(table, 2, x, 0, y, COUNT, error));
    LEVIN_TRY(accelerator->defer(table->self, 1, error));
    LEVIN_TRY(device_queue_copy(&opened, LEVIN_COPY_ON_DEVICE, z, y, SIZE, error));
    LEVIN_TRY(levin_device_scale_add(table, 3, x, 1, y, COUNT, error));
    LEVIN_TRY(accelerator->defer(table->self, 0, error));
    LEVIN_TRY(levin_device_scale_add(table, 0, NULL, 4, y, COUNT, error));
    LEVIN_TRY(accelerator->defer(table->self, 1, error));
    LEVIN_TRY(levin_device_scale_add(table, 1, z, 1, y, COUNT, error));
    LEVIN_TRY(levin_device_copy(table, LEVIN_COPY_TO_HOST, values, y, SIZE, error));
    for (int i = 0; i < COUNT; i++)
        EXPECT(values[i] == (float)(22 * i),
               "element %d is %g, not %d. Submit held calls in order, when `defers` is cleared and "
               "before a `mark`.",
               i, values[i], 22 * i);
    return accelerator->defer(table->self, 0, error);
}

enum { ROWS = 150, ROOM = 48, PLANES = 4 };

/* What the operations of `forward_many` work on. Each has a row of every plane. */
typedef struct vectors {
    float planes[PLANES][ROWS][ROOM]; /* The inputs, the outputs and two states. */
    uint16_t rounded[ROWS][ROOM];
    double sum;
    float factor;
} vectors;

/* Operations differ in alignment, length and attributes, as parameters and their groups do. */
static int first_in(int row)
{
    return row % 3;
}

static int count_in(int row)
{
    return 1 + row * 7 % (ROOM - 2);
}

static bool rounds(int32_t code, int row)
{
    return code != LEVIN_OP_SUM_SQUARES && row % 2;
}

static levin_op operation_on(const levin_device *table, vectors *memory, int32_t code, int row)
{
    levin_tensor in[PLANES];
    for (int plane = 0; plane < PLANES; plane++)
        in[plane] = levin_device_vector(table, &memory->planes[plane][row][first_in(row)],
                                        LEVIN_F32, count_in(row));
    const double rate = 0.01 * (1 + row % 4), decay = 0.1 * (row % 5), beta = row < 9 ? 0.5 : 0.9;
    levin_op op = {sizeof op,         code,
                   .ints = {1},       .reals = {rate, decay, beta, 0.99, 1e-8},
                   .inputs = {in[0]}, .output = in[1]};
    if (code == LEVIN_OP_SUM_SQUARES)
        op.output = levin_device_vector(table, &memory->sum, LEVIN_F64, 1);
    if (code == LEVIN_OP_SGD || code == LEVIN_OP_ADAM) {
        op.inputs[1] = levin_device_vector(table, &memory->factor, LEVIN_F32, 1);
        op.inputs[2] = in[2];
    }
    if (code == LEVIN_OP_ADAM)
        op.inputs[3] = in[3];
    return op;
}

/* Runs an operation on each row, through `forward` or at once. Only the second way rounds. */
static levin_status run_rows(device *opened, int32_t code, bool at_once, vectors *values,
                             levin_error *error)
{
    const levin_device *table = &opened->table;
    levin_op *ops = check_alloc(ROWS * sizeof *ops);
    const levin_op *pointers[ROWS];
    vectors *memory = NULL;
    *values = (vectors){.factor = 0.5F};
    for (uint64_t i = 0; i < PLANES * ROWS * ROOM; i++)
        values->planes[i / ROOM / ROWS][i / ROOM % ROWS][i % ROOM] = levin_random_uniform(0, i);
    LEVIN_TRY(device_allocate(opened, LEVIN_MEMORY_DEVICE, sizeof *memory, &memory, error));
    LEVIN_TRY(
        levin_device_copy(table, LEVIN_COPY_TO_DEVICE, memory, values, sizeof *memory, error));
    for (int row = 0; row < ROWS; row++) {
        ops[row] = operation_on(table, memory, code, row);
        pointers[row] = &ops[row];
        if (!at_once)
            LEVIN_TRY(device_apply(opened, &ops[row], error));
        else if (rounds(code, row))
            ops[row].saved = &memory->rounded[row][first_in(row)];
    }
    if (at_once)
        LEVIN_TRY(table->accelerator->forward_many(table->self, pointers, ROWS, error));
    return levin_device_copy(table, LEVIN_COPY_TO_HOST, values, memory, sizeof *memory, error);
}

static levin_status compare_row(const vectors *many, const vectors *single, int32_t code, int row,
                                levin_error *error)
{
    for (int i = 0; i < ROOM; i++) {
        for (int plane = 0; plane < PLANES; plane++) {
            const float actual = many->planes[plane][row][i],
                        expected = single->planes[plane][row][i];
            EXPECT(fabsf(actual - expected) <= 1e-6F * fmaxf(1, fabsf(expected)),
                   "operation %d of %d, with code %d, gives %.9g, but %.9g through `forward`.",
                   row + 1, ROWS, code, actual, expected);
        }
        uint32_t bits;
        memcpy(&bits, &many->planes[1][row][i], sizeof bits);
        const bool is_written =
            rounds(code, row) && i >= first_in(row) && i < first_in(row) + count_in(row);
        EXPECT(
            many->rounded[row][i] == (is_written ? element_round_to_bf16(bits) : 0),
            "with code %d, `saved` must get the output and no more, rounded to the nearest bf16.",
            code);
    }
    return LEVIN_OK;
}

static levin_status runs_many_as_one(check_env *self, levin_error *error)
{
    static const int32_t codes[] = {LEVIN_OP_SCALE_ADD, LEVIN_OP_SUM_SQUARES, LEVIN_OP_SGD,
                                    LEVIN_OP_ADAM};
    vectors *single = check_alloc(sizeof *single), *many = check_alloc(sizeof *many);
    device opened = {0};
    LEVIN_TRY(open_device(self, &opened, error));
    NEED_SLOT(opened.table.accelerator, forward_many);
    for (size_t i = 0; i < LEVIN_COUNT(codes); i++) {
        LEVIN_TRY(run_rows(&opened, codes[i], false, single, error));
        LEVIN_TRY(run_rows(&opened, codes[i], true, many, error));
        EXPECT(fabs(many->sum - single->sum) <= 1e-6 * single->sum,
               "the sum of squares is %.9g, but %.9g through `forward`.", many->sum, single->sum);
        for (int row = 0; row < ROWS; row++)
            LEVIN_TRY(compare_row(many, single, codes[i], row, error));
    }
    return LEVIN_OK;
}

static levin_status unless_stub(check_env *self, levin_error *error)
{
    instance *accelerator = NULL;
    return create(self, &accelerator, error);
}

static levin_status with_instructions(check_env *self, instance **accelerator, levin_error *error)
{
    LEVIN_TRY(create(self, accelerator, error));
    if (!((const levin_accelerator *)(*accelerator)->table)->accepts)
        return levin_fail(error, CHECK_SKIPPED, "it has no `accepts`, so it runs only layers.");
    return LEVIN_OK;
}

static levin_status if_it_has_instructions(check_env *self, levin_error *error)
{
    instance *accelerator = NULL;
    return with_instructions(self, &accelerator, error);
}

/* Offers y = -x, with one part at a time replaced by a number that no release defines. */
static levin_status declines_the_unknown(check_env *self, levin_error *error)
{
    enum { UNKNOWN = 1000 };
    instance *accelerator = NULL;
    LEVIN_TRY(with_instructions(self, &accelerator, error));
    const levin_accelerator *table = accelerator->table;
    levin_view x = {.type = LEVIN_F32, .rank = 1, .shape = {COUNT}, .strides = {1}};
    const levin_view y = x;
    levin_step steps[] = {{LEVIN_FN_LOAD, LEVIN_F32, {-1, -1, -1}},
                          {LEVIN_FN_NEGATE, LEVIN_F32, {0, -1, -1}},
                          {LEVIN_FN_STORE, LEVIN_F32, {1, -1, -1}}};
    levin_instruction map = {sizeof map, LEVIN_INSTRUCTION_MAP, 1, 1, &x, &y,
                             steps,      LEVIN_COUNT(steps)};
    LEVIN_TRY(table->accepts(accelerator->self, &map, error));
    const struct {
        const char *name;
        int32_t *number;
    } parts[] = {{"code", &map.code}, {"function", &steps[1].function}, {"element type", &x.type}};
    for (size_t i = 0; i < LEVIN_COUNT(parts); i++) {
        const int32_t known = *parts[i].number;
        *parts[i].number = UNKNOWN;
        EXPECT(table->accepts(accelerator->self, &map, error) == LEVIN_UNSUPPORTED,
               "`accepts` must answer LEVIN_UNSUPPORTED for an unknown %s, since later releases "
               "add more.",
               parts[i].name);
        *parts[i].number = known;
    }
    return LEVIN_OK;
}

#define SMALL_LLAMA                                                                                \
    "--model=llama --model.layers=2 --model.heads=2 --model.kv-heads=1 --model.width=16 "          \
    "--model.context=8"
/* Batch norm over few values magnifies rounding, so this one has large images and one step. */
#define SMALL_RESNET                                                                               \
    "--model=resnet --model.channels=3,4,4,5 --model.blocks=1,1,1,1 --data.shape=1,40,40 "         \
    "--max-steps=1"

const check accelerator_checks[] = {
    {"gives zeroed, aligned memory, and copies to and from it", keeps_memory},
    {"scales and adds vectors", scales_and_adds},
    {"runs many operations at once as it runs each alone", runs_many_as_one},
    {"submits the work that it defers", submits_what_it_defers},
    {"declines instructions that it does not know", declines_the_unknown},
    {"trains mlp to the cpu accelerator's weights", check_same_weights,
     SMALL_MLP " --gradient-clip-val=0.5", "--devices=1", unless_stub},
    {"trains cnn to them", check_same_weights, SMALL_CNN " --model.dropout=0.25", "--devices=1",
     unless_stub},
    {"trains gpt to them", check_same_weights, SMALL_GPT, "--devices=1", unless_stub},
    {"trains llama to them", check_same_weights, SMALL_LLAMA, "--devices=1",
     if_it_has_instructions},
    {"trains resnet to them", check_same_weights, SMALL_RESNET, "--devices=1",
     if_it_has_instructions},
    {"gives the same bits in every run", check_resumes, "--devices=1 " SMALL_MLP,
     .prepare = unless_stub},
    {0},
};
