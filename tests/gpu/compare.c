/* compare CPU.so CUDA.so PRECISION [large]
 *
 * Runs every case on both accelerators, straight through their tables, and prints a line for each.
 * Exits 1 if any disagree, or if the GPU gives other bits the second time. */
#include "cases.h"

#include <dlfcn.h>
#include <levin/accelerator.h>
#include <levin/random.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* What one run leaves: its inputs, their gradients, and the output. */
enum { GRADIENTS = LEVIN_OP_INPUTS, OUTPUT = 2 * LEVIN_OP_INPUTS, OUTPUT_GRADIENT, SLOTS };

typedef struct variant {
    const char *name;
    uint32_t wanted, accumulate;
} variant;

static const variant variants[] = {
    {"training", 15, 0},    {"accumulating", 15, 15}, {"frozen", 1, 0},
    {"first layer", 14, 2}, {"evaluating", 0, 0},
};

typedef struct backend {
    levin_host host; /* First, so that the table leads back here. */
    levin_run run;
    levin_value precision;
    const levin_plugin *plugin;
    const levin_accelerator *table;
    void *self;
} backend;

typedef struct outcome {
    levin_tensor tensors[SLOTS]; /* On the host. */
} outcome;

static levin_error error;

static void must(levin_status status)
{
    if (status == LEVIN_OK)
        return;
    (void)fprintf(stderr, "%s\n", error.message);
    exit(1);
}

static const levin_value *option(const levin_host *host, const char *name)
{
    static const levin_value none;
    return strcmp(name, "precision") == 0 ? &((const backend *)host)->precision : &none;
}

static void open_backend(backend *self, const char *path, const char *precision)
{
    void *library = dlopen(path, RTLD_NOW);
    if (!library)
        must(levin_fail(&error, LEVIN_FAILED, "%s", dlerror()));
    const levin_plugin *(*entry)(void) = dlsym(library, "levin_plugin_entry_v1");
    self->run = (levin_run){.struct_size = sizeof self->run, .threads = 1, .timeout = 120};
    self->host = (levin_host){.run = &self->run, .option = option, .run_option = option};
    self->precision = (levin_value){.text = precision};
    self->plugin = entry();
    self->table = self->plugin->table;
    must(self->plugin->create(&self->host, &self->self, &error));
    must(self->table->open(self->self, &error));
}

static void finish(const backend *self)
{
    uint64_t mark = 0;
    if (!self->table->mark)
        return;
    must(self->table->mark(self->self, &mark, &error));
    for (int32_t done = 0; !done;)
        must(self->table->reached(self->self, mark, &done, &error));
}

static size_t bytes_of(const levin_tensor *tensor)
{
    return (size_t)(levin_tensor_count(tensor) * levin_type_size(tensor->type));
}

static levin_tensor random_tensor(const tensor_spec *spec, int32_t index_limit, uint64_t key)
{
    const int kind = spec->kind & KIND;
    const int32_t type = kind == INDEX ? LEVIN_I32 : kind == DOUBLE ? LEVIN_F64 : LEVIN_F32;
    int32_t rank = 0;
    while (rank < 4 && spec->shape[rank])
        rank++;
    levin_tensor tensor = levin_tensor_of(NULL, type, rank, spec->shape);
    if (spec->kind & IMAGE) {
        tensor.strides[1] = 1;
        tensor.strides[3] = spec->shape[1];
        tensor.strides[2] = spec->shape[1] * spec->shape[3];
    }
    tensor.data = malloc(bytes_of(&tensor));
    for (int64_t i = 0, count = levin_tensor_count(&tensor); i < count; i++) {
        const float unit = levin_random_uniform(key, (uint64_t)i);
        if (kind == INDEX)
            ((int32_t *)tensor.data)[i] = (int32_t)(unit * (float)index_limit);
        else if (kind == DOUBLE)
            ((double *)tensor.data)[i] = 1 + 9 * unit;
        else
            ((float *)tensor.data)[i] = kind == REAL     ? 4 * unit - 2
                                        : kind == COARSE ? floorf(5 * unit) / 2 - 1
                                                         : 0.5F + unit;
    }
    return tensor;
}

static int is_loss(const test_case *test)
{
    return test->code == LEVIN_OP_CROSS_ENTROPY || test->code == LEVIN_OP_MEAN_SQUARED_ERROR;
}

/* Gradients start with numbers in them too, to be overwritten or added to. */
static outcome starting_values(const test_case *test, const variant *how)
{
    outcome values = {0};
    for (int i = 0; i < LEVIN_OP_INPUTS; i++) {
        const tensor_spec *spec = &test->inputs[i];
        if (spec->kind)
            values.tensors[i] = random_tensor(spec, test->index_limit, i);
        if (values.tensors[i].type == LEVIN_F32 && how->wanted >> i & 1 &&
            test->code < LEVIN_OP_SCALE_ADD)
            values.tensors[GRADIENTS + i] = random_tensor(spec, 0, GRADIENTS + i);
    }
    values.tensors[OUTPUT] = random_tensor(&test->output, 0, OUTPUT);
    if (!is_loss(test))
        values.tensors[OUTPUT_GRADIENT] = random_tensor(&test->output, 0, OUTPUT_GRADIENT);
    return values;
}

static levin_tensor *slot_of(levin_op *op, int slot)
{
    return slot < GRADIENTS ? &op->inputs[slot]
           : slot < OUTPUT  ? &op->input_gradients[slot - GRADIENTS]
           : slot == OUTPUT ? &op->output
                            : &op->output_gradient;
}

static levin_op op_without_data(const test_case *test, const variant *how, const outcome *values)
{
    levin_op op = {.struct_size = sizeof op,
                   .code = test->code,
                   .activation = test->activation,
                   .random_key = 77,
                   .first_sample = 5,
                   .accumulate = how->accumulate};
    memcpy(op.ints, test->ints, sizeof test->ints);
    memcpy(op.reals, test->reals, sizeof test->reals);
    for (int slot = 0; slot < SLOTS; slot++) {
        *slot_of(&op, slot) = values->tensors[slot];
        slot_of(&op, slot)->data = NULL;
        op.training |= slot >= GRADIENTS && slot < OUTPUT && values->tensors[slot].type;
    }
    return op;
}

/* The backward pass gets only the data that the accelerator asked for. */
static void run_backward(const backend *on, void *kernel, levin_op op, uint32_t needed)
{
    for (int i = 0; i < LEVIN_OP_INPUTS; i++)
        if (!(needed >> i & 1))
            op.inputs[i].data = NULL;
    if (!(needed & LEVIN_NEEDS_OUTPUT))
        op.output.data = NULL;
    must(on->table->backward(on->self, kernel, &op, &error));
}

static outcome run_once(const backend *on, const test_case *test, const variant *how)
{
    const levin_accelerator *table = on->table;
    outcome values = starting_values(test, how);
    levin_op op = op_without_data(test, how, &values);
    levin_op_needs needs = {.struct_size = sizeof needs};
    void *kernel = NULL;
    if (test->code < LEVIN_OP_SCALE_ADD) {
        must(table->describe(on->self, &op, &needs, &error));
        must(table->prepare(on->self, &op, &kernel, &error));
    }
    if (op.training && needs.saved_bytes)
        must(table->allocate(on->self, LEVIN_MEMORY_DEVICE, needs.saved_bytes, &op.saved, &error));
    for (int slot = 0; slot < SLOTS; slot++) {
        levin_tensor *tensor = slot_of(&op, slot);
        if (!tensor->type)
            continue;
        must(table->allocate(on->self, LEVIN_MEMORY_DEVICE, bytes_of(tensor), &tensor->data,
                             &error));
        must(table->copy(on->self, LEVIN_COPY_TO_DEVICE, tensor->data, values.tensors[slot].data,
                         bytes_of(tensor), &error));
    }
    must(table->forward(on->self, kernel, &op, &error));
    if (op.training)
        run_backward(on, kernel, op, needs.tensors);
    for (int slot = 0; slot < SLOTS; slot++) {
        const levin_tensor *tensor = slot_of(&op, slot);
        if (tensor->type)
            must(table->copy(on->self, LEVIN_COPY_TO_HOST, values.tensors[slot].data, tensor->data,
                             bytes_of(tensor), &error));
    }
    finish(on);
    for (int slot = 0; slot < SLOTS; slot++)
        table->release(on->self, LEVIN_MEMORY_DEVICE, slot_of(&op, slot)->data);
    table->release(on->self, LEVIN_MEMORY_DEVICE, op.saved);
    return values;
}

static void forget(outcome *values)
{
    for (int slot = 0; slot < SLOTS; slot++)
        free(values->tensors[slot].data);
}

static double element(const levin_tensor *tensor, int64_t index)
{
    return tensor->type == LEVIN_F64   ? ((const double *)tensor->data)[index]
           : tensor->type == LEVIN_I32 ? (double)((const int32_t *)tensor->data)[index]
                                       : ((const float *)tensor->data)[index];
}

/* The worst error, relative to the element's size plus, among floats, a typical one's. */
static double distance(const levin_tensor *actual, const levin_tensor *expected)
{
    const int64_t count = expected->type ? levin_tensor_count(expected) : 0;
    double squares = 0, worst = 0;
    for (int64_t i = 0; i < count && expected->type == LEVIN_F32; i++)
        squares += element(expected, i) * element(expected, i);
    const double typical = sqrt(squares / (double)count) + 1e-30;
    for (int64_t i = 0; i < count; i++) {
        const double right = element(expected, i);
        const double miss = fabs(element(actual, i) - right) / (fabs(right) + typical);
        worst = isnan(miss) ? INFINITY : fmax(worst, miss);
    }
    return worst;
}

static int is_large(const test_case *test)
{
    return strncmp(test->name, "large", strlen("large")) == 0;
}

static int has_products(const test_case *test)
{
    return test->code == LEVIN_OP_LINEAR || test->code == LEVIN_OP_CONVOLUTION ||
           test->code == LEVIN_OP_ATTENTION;
}

/* Sixteen times the rounding of one factor: 2^-11 in TF32 and 2^-8 in bfloat16. In fp32 it is the
 * order of the sums that counts, and the large cases have long ones. */
static double tolerance_of(const test_case *test, const char *precision)
{
    if (strcmp(precision, "32") == 0)
        return is_large(test) ? 1e-4 : 1e-5;
    return strcmp(precision, "tf32") == 0 ? 0x1p-7 : 0x1p-4;
}

static int agrees(const backend *cpu, const backend *gpu, const test_case *test, const variant *how)
{
    outcome expected = run_once(cpu, test, how), actual = run_once(gpu, test, how), again = {0};
    if (how == variants)
        again = run_once(gpu, test, how);
    double worst = 0;
    int worst_slot = 0, repeats = 1;
    for (int slot = 0; slot < SLOTS; slot++) {
        const levin_tensor *tensor = &actual.tensors[slot];
        const double miss = distance(tensor, &expected.tensors[slot]);
        if (miss > worst) {
            worst = miss;
            worst_slot = slot;
        }
        if (again.tensors[slot].data)
            repeats &= memcmp(tensor->data, again.tensors[slot].data, bytes_of(tensor)) == 0;
    }
    const int good = repeats && worst <= tolerance_of(test, gpu->precision.text);
    printf("%s %s (%s): operation %d, error %.1e in tensor %d%s\n", good ? "ok" : "WRONG",
           test->name, how->name, test->code, worst, worst_slot, repeats ? "" : ", not repeatable");
    forget(&expected);
    forget(&actual);
    forget(&again);
    return good;
}

int main(int count, char **words)
{
    if (count < 4)
        must(levin_fail(&error, LEVIN_INVALID, "usage: compare CPU.so CUDA.so PRECISION [large]"));
    (void)setvbuf(stdout, NULL, _IOLBF, 0);
    backend cpu, gpu;
    open_backend(&cpu, words[1], "32");
    open_backend(&gpu, words[2], words[3]);
    int good = 1;
    for (const test_case *test = test_cases; test < test_cases + test_case_count; test++) {
        if (is_large(test) != (count > 4) || (!has_products(test) && strcmp(words[3], "32") != 0))
            continue;
        const int is_plain = is_large(test) || test->code >= LEVIN_OP_SCALE_ADD;
        for (size_t i = 0; i < (is_plain ? 1 : LEVIN_COUNT(variants)); i++)
            if (test->inputs[1].kind || variants[i].wanted % 15 == 0)
                good &= agrees(&cpu, &gpu, test, &variants[i]);
    }
    gpu.plugin->destroy(gpu.self);
    cpu.plugin->destroy(cpu.self);
    return !good;
}
