#include "tests/unit/cpu/trial.h"

#include "tests/unit/cpu/reference.h"

#include <criterion/criterion.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { SEED_INPUT = 10, SEED_DIRECTION = 20, SEED_EARLIER = 30, SEED_OUTPUT_GRADIENT = 40 };
static const double tiny = 1e-40, tolerance = 1e-5;

typedef struct trial {
    levin_op op;
    int is_loss;
    int64_t outputs;
    number *expected;
    /* The derivative of (output . output gradient) along each input's direction. */
    double slopes[LEVIN_OP_INPUTS];
    char name[200];
} trial;

/* Exactly the size, so that AddressSanitizer sees any overrun. */
static void *memory_for(int64_t count, size_t size)
{
    void *memory = calloc(count ? (size_t)count : 1, size);
    cr_assert_not_null(memory);
    return memory;
}

static void fill(levin_tensor *tensor, uint64_t seed)
{
    for (int64_t i = 0; i < levin_tensor_count(tensor); i++)
        ((float *)tensor->data)[i] = seed ? noise(seed, i) : NAN;
}

/* Multiples of 1/16 sum exactly, so that ties and zeros are common and fall alike in the kernel and
 * in the reference. */
static int has_kinks(const levin_op *op)
{
    return op->code == LEVIN_OP_RELU || op->activation == LEVIN_OP_RELU ||
           op->code == LEVIN_OP_MAX_POOL || (op->code == LEVIN_OP_CONVOLUTION && op->ints[2]);
}

static void draw_inputs(levin_op *op, float range)
{
    const int64_t limit = op->code == LEVIN_OP_EMBEDDING
                              ? op->inputs[1].shape[0]
                              : op->inputs[0].shape[op->inputs[0].rank - 1];
    for (int input = 0; input < LEVIN_OP_INPUTS; input++) {
        levin_tensor *tensor = &op->inputs[input];
        for (int64_t i = 0; tensor->type && i < levin_tensor_count(tensor); i++) {
            const float value = noise(SEED_INPUT + input, i);
            if (tensor->type == LEVIN_I32)
                ((int32_t *)tensor->data)[i] = (int32_t)((value + 1.0) / 2 * (double)limit);
            else
                ((float *)tensor->data)[i] =
                    has_kinks(op) ? roundf(value * range * 16) / 16 : value * range;
        }
    }
}

static void consult_reference(trial *self, int moved)
{
    number *inputs[LEVIN_OP_INPUTS] = {0};
    for (int input = 0; input < LEVIN_OP_INPUTS; input++) {
        const levin_tensor *tensor = &self->op.inputs[input];
        if (tensor->type != LEVIN_F32)
            continue;
        inputs[input] = memory_for(levin_tensor_count(tensor), sizeof(number));
        for (int64_t i = 0; i < levin_tensor_count(tensor); i++)
            inputs[input][i] = ((const float *)tensor->data)[i] +
                               (input == moved) * tiny * noise(SEED_DIRECTION, i) * I;
    }
    reference_forward(&self->op, inputs, self->expected);
    for (int64_t i = 0; i < self->outputs; i++)
        self->slopes[moved] +=
            cimag(self->expected[i]) / tiny * (self->is_loss ? 1 : noise(SEED_OUTPUT_GRADIENT, i));
    for (int input = 0; input < LEVIN_OP_INPUTS; input++)
        free(inputs[input]);
}

static double output_at(const trial *self, int64_t i)
{
    const void *data = self->op.output.data;
    return self->is_loss ? ((const levin_totals *)data)->loss : ((const float *)data)[i];
}

static void run_forward(harness *cpu, void *kernel, trial *self)
{
    if (self->is_loss)
        *(levin_totals *)self->op.output.data = (levin_totals){0};
    else
        fill(&self->op.output, 0);
    EXPECT_OK(cpu, cpu->table->forward(cpu->self, kernel, &self->op, &cpu->error));
}

/* Withholds whatever the kernel did not say that it needs. */
static void run_backward(harness *cpu, void *kernel, levin_op op, uint32_t needed)
{
    for (int input = 0; input < LEVIN_OP_INPUTS; input++) {
        if (op.input_gradients[input].type)
            fill(&op.input_gradients[input], op.accumulate >> input & 1 ? SEED_EARLIER : 0);
        if (!(needed >> input & 1))
            op.inputs[input].data = NULL;
    }
    if (!(needed & LEVIN_NEEDS_OUTPUT))
        op.output.data = NULL;
    EXPECT_OK(cpu, cpu->table->backward(cpu->self, kernel, &op, &cpu->error));
}

static void check_output(const trial *self)
{
    double squares = 0;
    for (int64_t i = 0; i < self->outputs; i++)
        squares += creal(self->expected[i]) * creal(self->expected[i]);
    const double typical = sqrt(squares / (double)self->outputs);
    for (int64_t i = 0; i < self->outputs; i++) {
        const double expected = creal(self->expected[i]), actual = output_at(self, i);
        if (!(fabs(actual - expected) <= tolerance * (typical + fabs(expected))))
            cr_assert_fail("%s: output %ld is %.9g, not %.9g", self->name, (long)i, actual,
                           expected);
    }
}

/* Rounding errors cancel along a random direction, while one wrong element stands out. */
static void check_gradient(const trial *self, int input)
{
    const levin_tensor *gradient = &self->op.input_gradients[input];
    double slope = 0, squares = 0;
    for (int64_t i = 0; i < levin_tensor_count(gradient); i++) {
        const double value = ((const float *)gradient->data)[i];
        const double earlier = self->op.accumulate >> input & 1 ? noise(SEED_EARLIER, i) : 0;
        slope += (value - earlier) * noise(SEED_DIRECTION, i);
        squares += value * value;
    }
    if (!(fabs(slope - self->slopes[input]) <= tolerance * (sqrt(squares) + 0.1)))
        cr_assert_fail("%s: gradient %d (accumulate %u) has the slope %.9g, not %.9g", self->name,
                       input, self->op.accumulate, slope, self->slopes[input]);
}

/* Also leaves NaN all over the scratch memory, where the clean run must not find it. */
static void check_nan_shows(harness *cpu, void *kernel, trial *self, uint32_t needed)
{
    levin_tensor *input = &self->op.inputs[self->op.inputs[0].type == LEVIN_F32 ? 0 : 1];
    const levin_tensor clean = *input;
    input->data = memory_for(levin_tensor_count(input), sizeof(float));
    fill(input, 0);
    run_forward(cpu, kernel, self);
    int shows = 0;
    for (int64_t i = 0; i < self->outputs; i++)
        shows |= isnan(output_at(self, i));
    cr_assert(shows, "%s: NaN was lost", self->name);
    run_backward(cpu, kernel, self->op, needed);
    free(input->data);
    *input = clean;
}

static uint64_t checksum(const levin_op *op)
{
    uint64_t sum = 0;
    for (int which = 0; which <= LEVIN_OP_INPUTS; which++) {
        const levin_tensor *each = which ? &op->input_gradients[which - 1] : &op->output;
        const int64_t bytes =
            each->type ? levin_tensor_count(each) * levin_type_size(each->type) : 0;
        for (int64_t i = 0; i < bytes; i++)
            sum = sum * 1000003 + ((const uint8_t *)each->data)[i];
    }
    return sum;
}

static void check_path(harness *cpu, void *context)
{
    trial *self = context;
    levin_op *op = &self->op;
    const int64_t *in = op->inputs[0].shape, *out = op->output.shape;
    (void)snprintf(self->name, sizeof self->name,
                   "%s, %d threads, operation %d+%d, [%ld,%ld,%ld,%ld] to [%ld,%ld,%ld,%ld]",
                   cpu->instructions.text, cpu->run.threads, op->code, op->activation, (long)in[0],
                   (long)in[1], (long)in[2], (long)in[3], (long)out[0], (long)out[1], (long)out[2],
                   (long)out[3]);
    levin_op_needs needs = {sizeof needs};
    void *kernel = NULL;
    EXPECT_OK(cpu, cpu->table->describe(cpu->self, op, &needs, &cpu->error));
    EXPECT_OK(cpu, cpu->table->prepare(cpu->self, op, &kernel, &cpu->error));
    op->training = 0;
    run_forward(cpu, kernel, self);
    check_output(self);

    op->training = 1;
    op->saved = memory_for((int64_t)needs.saved_bytes, 1);
    check_nan_shows(cpu, kernel, self, needs.tensors);
    const uint32_t ways[] = {0, 1 | 4, 2 | 8, 0};
    uint64_t sums[LEVIN_COUNT(ways)];
    for (size_t way = 0; way < LEVIN_COUNT(ways); way++) {
        op->accumulate = ways[way];
        run_forward(cpu, kernel, self);
        check_output(self);
        run_backward(cpu, kernel, *op, needs.tensors);
        for (int input = 0; input < LEVIN_OP_INPUTS; input++)
            if (op->input_gradients[input].type)
                check_gradient(self, input);
        sums[way] = checksum(op);
    }
    cr_assert_eq(sums[0], sums[3], "%s: a second run gave other bits", self->name);
    free(op->saved);
    op->saved = NULL;
}

void on_each_path(void (*check)(harness *cpu, void *context), void *context)
{
    static const char *const sets[] = {"portable", "avx2", "avx512"};
    for (size_t set = 0; set < LEVIN_COUNT(sets); set++) {
        for (int threads = 1; threads <= 3; threads += 2) {
            harness cpu;
            const levin_status status = harness_open(&cpu, sets[set], threads);
            if (set && status == LEVIN_INVALID)
                continue;
            EXPECT_OK(&cpu, status);
            check(&cpu, context);
            harness_close(&cpu);
        }
    }
}

static void allocate(levin_tensor *tensor)
{
    if (tensor->type)
        tensor->data =
            memory_for(levin_tensor_count(tensor), (size_t)levin_type_size(tensor->type));
}

/* If `op` names no gradients, all are wanted. */
void trial_run(levin_op op, float range)
{
    trial self = {.is_loss = op.output.type == LEVIN_F64};
    self.outputs = self.is_loss ? 1 : levin_tensor_count(&op.output);
    self.expected = memory_for(self.outputs, sizeof(number));
    op.struct_size = sizeof op;
    op.training = 1;
    const levin_tensor *named = op.input_gradients;
    const int all = !named[0].type && !named[1].type && !named[2].type;
    for (int input = 0; input < LEVIN_OP_INPUTS; input++) {
        if (all && op.inputs[input].type == LEVIN_F32)
            op.input_gradients[input] = op.inputs[input];
        allocate(&op.inputs[input]);
        allocate(&op.input_gradients[input]);
    }
    allocate(&op.output);
    if (!self.is_loss) {
        op.output_gradient = op.output;
        allocate(&op.output_gradient);
        fill(&op.output_gradient, SEED_OUTPUT_GRADIENT);
    }
    draw_inputs(&op, range);
    self.op = op;
    for (int input = 0; input < LEVIN_OP_INPUTS; input++)
        if (op.input_gradients[input].type)
            consult_reference(&self, input);
    on_each_path(check_path, &self);
    for (int input = 0; input < LEVIN_OP_INPUTS; input++) {
        free(op.inputs[input].data);
        free(op.input_gradients[input].data);
    }
    free(op.output.data);
    free(op.output_gradient.data);
    free(self.expected);
}
