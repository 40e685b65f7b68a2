/* Times the processor's FMA peak and the cpu accelerator's kernels on one thread, beside what
 * oneDNN does with the same work. Prints a JSON object per line. With the argument "peak", only
 * that. */
#include "plugins/accelerators/cpu/onednn.h"
#include "tests/unit/cpu/harness.h"

#include <dnnl.h>
#include <omp.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static double thread_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

enum { ROUNDS = 1000000, CHAINS = 12 };

/* Twelve independent chains of multiply-adds in registers. Returns the operations done. */
#define DEFINE_PEAK(name, bytes, attributes)                                                       \
    attributes static double name(void)                                                            \
    {                                                                                              \
        typedef float vector __attribute__((vector_size(bytes)));                                  \
        static volatile float half = 0.5F;                                                         \
        const vector factor = half - (vector){0};                                                  \
        vector sums[CHAINS];                                                                       \
        _Pragma("GCC unroll 12") for (int i = 0; i < CHAINS; i++) sums[i] = factor * half;         \
        for (int round = 0; round < ROUNDS; round++) {                                             \
            _Pragma("GCC unroll 12") for (int i = 0; i < CHAINS; i++) sums[i] =                    \
                sums[i] * factor + factor;                                                         \
        }                                                                                          \
        _Pragma("GCC unroll 12") for (int i = 0; i < CHAINS; i++)                                  \
        {                                                                                          \
            volatile vector kept = sums[i];                                                        \
            (void)kept;                                                                            \
        }                                                                                          \
        return 2.0 * ROUNDS * CHAINS * (bytes) / sizeof(float);                                    \
    }

DEFINE_PEAK(peak_portable, 16, )
#ifdef __x86_64__
DEFINE_PEAK(peak_avx2, 32, __attribute__((target("avx2,fma"))))
DEFINE_PEAK(peak_avx512, 64, __attribute__((target("avx512f"))))
#endif

static void report_peak(void)
{
    double (*spin)(void) = peak_portable;
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512f"))
        spin = peak_avx512;
    else if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        spin = peak_avx2;
#endif
    double best = 0;
    for (int i = 0; i < 100; i++) {
        const double start = thread_seconds(), operations = spin();
        const double rate = operations / (thread_seconds() - start);
        best = rate > best ? rate : best;
    }
    const dnnl_version_t *version = dnnl_version();
    printf("{\"peak_gflops\": %.1f, \"onednn\": \"%d.%d.%d\"}\n", best * 1e-9, version->major,
           version->minor, version->patch);
}

static harness cpu;

static void check(levin_status status)
{
    if (status == LEVIN_OK)
        return;
    (void)fprintf(stderr, "%s\n", cpu.error.message);
    exit(1);
}

static void *memory_of(uint64_t bytes)
{
    void *memory = NULL;
    check(cpu.table->allocate(cpu.self, LEVIN_MEMORY_DEVICE, bytes, &memory, &cpu.error));
    return memory;
}

static void allocate_tensors(levin_tensor *tensor, uint64_t seed)
{
    const int64_t count = levin_tensor_count(tensor);
    float *values = tensor->data = memory_of((uint64_t)count * sizeof(float));
    for (int64_t i = 0; i < count; i++)
        values[i] = noise(seed, i);
}

typedef struct subject {
    levin_op op;
    void *kernel;
    const onednn_primitive *primitives[DIRECTIONS];
    char *scratch; /* Theirs. */
} subject;

static subject subject_of(levin_op op)
{
    subject self = {op};
    self.op.training = 1;
    for (int input = 0; input < LEVIN_OP_INPUTS && op.inputs[input].type; input++) {
        self.op.input_gradients[input] = op.inputs[input];
        allocate_tensors(&self.op.inputs[input], input);
        allocate_tensors(&self.op.input_gradients[input], 0);
    }
    self.op.output_gradient = op.output;
    allocate_tensors(&self.op.output, 0);
    allocate_tensors(&self.op.output_gradient, LEVIN_OP_INPUTS);
    levin_op_needs needs = {sizeof needs};
    check(cpu.table->describe(cpu.self, &self.op, &needs, &cpu.error));
    check(cpu.table->prepare(cpu.self, &self.op, &self.kernel, &cpu.error));
    self.op.saved = memory_of(needs.saved_bytes);
    return self;
}

static void run_plugin(const subject *self)
{
    check(cpu.table->forward(cpu.self, self->kernel, &self->op, &cpu.error));
    check(cpu.table->backward(cpu.self, self->kernel, &self->op, &cpu.error));
}

/* A linear layer's three GEMMs. */
static void run_sgemm(const subject *self)
{
    const levin_op *op = &self->op;
    const int64_t rows = op->output.shape[0], out = op->output.shape[1],
                  in = op->inputs[0].shape[1];
    const float *x = op->inputs[0].data, *w = op->inputs[1].data, *dy = op->output_gradient.data;
    float *y = op->output.data, *dx = op->input_gradients[0].data,
          *dw = op->input_gradients[1].data;
    const int64_t stride = op->inputs[1].shape[1];
    dnnl_sgemm('N', op->ints[0] ? 'N' : 'T', rows, out, in, 1, x, in, w, stride, 0, y, out);
    dnnl_sgemm('N', op->ints[0] ? 'T' : 'N', rows, in, out, 1, dy, out, w, stride, 0, dx, in);
    if (op->ints[0])
        dnnl_sgemm('T', 'N', in, out, rows, 1, x, in, dy, out, 0, dw, stride);
    else
        dnnl_sgemm('T', 'N', out, in, rows, 1, dy, out, x, in, 0, dw, stride);
}

static void run_primitives(const subject *self)
{
    const levin_op *op = &self->op;
    onednn_outcome outcome = {LEVIN_OK, &cpu.error};
    for (int direction = 0; direction < DIRECTIONS; direction++) {
        void *const data[PRIMITIVE_ARGS] = {
            [SRC] = (direction == INPUT_GRADIENT ? op->input_gradients : op->inputs)[SRC].data,
            [FILTERS] =
                (direction == WEIGHT_GRADIENT ? op->input_gradients : op->inputs)[FILTERS].data,
            [DST] = direction == FORWARD ? op->output.data : op->output_gradient.data};
        onednn_run(self->primitives[direction], data, self->scratch, &outcome);
    }
    check(outcome.status);
}

static int ascending(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* Runs the two in turn, and prints their medians. */
static void compare(const char *name, double operations, const subject *own, const subject *other,
                    void (*run_other)(const subject *))
{
    enum { TIMES = 11 };
    double times[2][TIMES];
    for (int i = 0; i < 2 * TIMES; i++) {
        const double start = thread_seconds();
        if (i % 2)
            run_other(other);
        else
            run_plugin(own);
        times[i % 2][i / 2] = thread_seconds() - start;
    }
    for (int i = 0; i < 2; i++)
        qsort(times[i], TIMES, sizeof(double), ascending);
    printf("{\"kernel\": \"%s\", \"gflop\": %.4f, \"levin_ms\": %.4f, \"onednn_ms\": %.4f}\n", name,
           operations * 1e-9, times[0][TIMES / 2] * 1e3, times[1][TIMES / 2] * 1e3);
}

static void compare_linear(const int64_t *s)
{
    char name[80];
    (void)snprintf(name, sizeof name, "linear, %ld rows, %ld to %ld", (long)s[0], (long)s[1],
                   (long)s[2]);
    const subject own = subject_of(linear_of(s[0], s[1], s[2], (int)s[3]));
    compare(name, 6.0 * (double)(s[0] * s[1] * s[2]), &own, &own, run_sgemm);
}

/* oneDNN runs only the convolution, without ReLU or pool, which favours it. */
static void compare_convolution(const int64_t *s)
{
    const int64_t samples = s[0], inputs = s[1], side = s[2], outputs = s[3], size = s[4];
    char name[80];
    (void)snprintf(name, sizeof name, "convolution %ldx%ld%s, %ld images %ld wide, %ld to %ld",
                   (long)size, (long)size, s[5] ? " with a pool" : "", (long)samples, (long)side,
                   (long)inputs, (long)outputs);
    const levin_tensor image = image_of(samples, inputs, side, side);
    const levin_tensor filters = FLOATS(outputs, inputs, size, size);
    levin_op fused = convolution_of(image, filters, 1, size / 2, s[5]);
    fused.activation = s[5] ? LEVIN_OP_RELU : 0;
    const subject own = subject_of(fused);
    subject other = subject_of(convolution_of(image, filters, 1, size / 2, 0));
    onednn *library = NULL;
    int64_t scratch_bytes = 0;
    for (int direction = 0; direction < DIRECTIONS; direction++) {
        const onednn_shape shape = {{direction,
                                     0,
                                     samples,
                                     1,
                                     inputs,
                                     outputs,
                                     2,
                                     {side, side},
                                     {size, size},
                                     {side, side},
                                     {{1, 1}, {size / 2, size / 2}, {1, 1}}}};
        check(onednn_primitive_for(&library, &shape, &other.primitives[direction], &cpu.error));
        scratch_bytes = max_i64(scratch_bytes, onednn_scratch_bytes(other.primitives[direction]));
    }
    other.scratch = memory_of((uint64_t)scratch_bytes);
    const int64_t products = samples * side * side * levin_tensor_count(&filters);
    compare(name, 6.0 * (double)products, &own, &other, run_primitives);
    onednn_destroy(library);
}

int main(int count, char **words)
{
    /* Rows, inputs, outputs, whether the weight is transposed. */
    static const int64_t linears[][4] = {
        {64, 784, 512, 0},   {64, 512, 512, 0},    {64, 3136, 128, 0},
        {1024, 256, 256, 1}, {1024, 256, 1024, 1}, {1024, 1024, 256, 1},
        {512, 768, 3072, 1}, {333, 1001, 555, 0},  {8, 2048, 2048, 0},
    };
    /* Images, channels, side, filters, their side, the pool's. */
    static const int64_t convolutions[][6] = {{64, 1, 28, 32, 3, 2}, {64, 32, 14, 64, 3, 2},
                                              {16, 3, 64, 48, 5, 2}, {8, 128, 16, 256, 3, 2},
                                              {16, 64, 32, 64, 3},   {16, 512, 4, 512, 3},
                                              {8, 256, 7, 256, 3},   {8, 1024, 14, 256, 1}};
    report_peak();
    if (count > 1 && strcmp(words[1], "peak") == 0)
        return 0;
    omp_set_num_threads(1);
    check(harness_open(&cpu, "auto", 1));
    for (size_t i = 0; i < LEVIN_COUNT(linears); i++)
        compare_linear(linears[i]);
    for (size_t i = 0; i < LEVIN_COUNT(convolutions); i++)
        compare_convolution(convolutions[i]);
    harness_close(&cpu);
    return 0;
}
