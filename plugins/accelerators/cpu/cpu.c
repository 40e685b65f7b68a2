/* The cpu accelerator: selects an instruction set, and dispatches work to its kernels. */
#include "plugins/accelerators/cpu/convolutions.h"
#include "plugins/accelerators/cpu/products.h"
#include "plugins/common/plugin.h"

#include <config.h>
#include <inttypes.h>
#include <levin/accelerator.h>
#include <stdlib.h>
#include <string.h>

typedef struct cpu_device {
    const levin_host *host;
    const kernel_set *kernels;
    int composites;
    int widest; /* Whether `kernels` are the widest that the processor has. */
    thread_pool threads;
    memory_pool memory;
    onednn *onednn;
} cpu_device;

static const kernel_set *choose_kernels(const char *name)
{
    const int best = strcmp(name, "auto") == 0;
#ifdef __x86_64__
    const int avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    const int avx512 =
        avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq");
    if (avx512 && (best || strcmp(name, "avx512") == 0))
        return &kernels_avx512;
    if (avx2 && (best || strcmp(name, "avx2") == 0))
        return &kernels_avx2;
#endif
    return best || strcmp(name, "portable") == 0 ? &kernels_portable : NULL;
}

static levin_status check_precision(const levin_host *host, levin_error *error)
{
    const char *precision = host->run_option(host, "precision")->text;
    if (!precision || strcmp(precision, "32") == 0 || strcmp(precision, "bf16-mixed") == 0)
        return LEVIN_OK;
    return levin_fail(error, LEVIN_INVALID,
                      "--precision=%s, but the cpu accelerator has only 32 and bf16-mixed. Use one "
                      "of those, or a GPU.",
                      precision);
}

static levin_status cpu_create(const levin_host *host, void **self, levin_error *error)
{
    LEVIN_TRY(check_precision(host, error));
    const char *instructions = host->option(host, "instructions")->text;
    const kernel_set *kernels = choose_kernels(instructions ? instructions : "auto");
    if (!kernels)
        return levin_fail(error, LEVIN_INVALID,
                          "--accelerator.instructions=%s, but this processor lacks them. Use auto.",
                          instructions);
    cpu_device *cpu = calloc(1, sizeof *cpu);
    if (!cpu)
        return levin_fail(error, LEVIN_NO_MEMORY, "out of memory for the cpu accelerator");
    *cpu = (cpu_device){.host = host,
                        .kernels = kernels,
                        .widest = kernels == choose_kernels("auto"),
                        .composites = (int)host->option(host, "composites")->integer,
                        .threads.count = 1};
    *self = cpu;
    return LEVIN_OK;
}

static void cpu_destroy(void *self)
{
    cpu_device *cpu = self;
    onednn_destroy(cpu->onednn);
    team_destroy(cpu->threads.team);
    memory_release_all(&cpu->memory);
    free(cpu);
}

static uint64_t cpu_capacity(void *self)
{
    (void)self;
    return memory_capacity("");
}

static levin_status cpu_before_fork(void *self, levin_error *error)
{
    (void)error;
    team_stop(((cpu_device *)self)->threads.team);
    return LEVIN_OK;
}

static levin_status cpu_open(void *self, levin_error *error)
{
    cpu_device *cpu = self;
    const levin_run *run = cpu->host->run;
    thread_pool *threads = &cpu->threads;
    /* Where ranks outnumber cores, a worker could only take time from another rank. */
    threads->count = run->crowded ? 1 : (int)max_i64(1, min_i64(run->threads, MAX_THREADS));
    team_destroy(threads->team);
    threads->team = threads->count > 1 ? team_create(threads->count) : NULL;
    if (threads->count > 1 && !threads->team)
        return levin_fail(error, LEVIN_NO_MEMORY, "out of memory for the cpu accelerator");
    return check_precision(cpu->host, error);
}

static levin_status cpu_allocate(void *self, int32_t where, uint64_t size, void **memory,
                                 levin_error *error)
{
    (void)where;
    return memory_allocate(&((cpu_device *)self)->memory, size, memory, error);
}

static void cpu_release(void *self, int32_t where, void *memory)
{
    (void)self, (void)where;
    memory_release(memory);
}

static levin_status cpu_copy(void *self, int32_t direction, void *to, const void *from,
                             uint64_t size, levin_error *error)
{
    (void)self, (void)direction, (void)error;
    if (size && to != from)
        memmove(to, from, size);
    return LEVIN_OK;
}

static levin_status decline(const levin_op *op, levin_error *error)
{
    return levin_fail(error, LEVIN_UNSUPPORTED,
                      "the cpu accelerator has no kernel for operation %d with activation %d",
                      op->code, op->activation);
}

static levin_status cpu_describe(void *self, const levin_op *op, levin_op_needs *needs,
                                 levin_error *error)
{
    const cpu_device *cpu = self;
    const cpu_kernel *kernel = cpu->kernels->operation(op->code);
    needs->tensors = 0;
    needs->saved_bytes = 0;
    if (is_plain_convolution(op)) {
        needs->tensors = 1 | 2 | (op->activation ? LEVIN_NEEDS_OUTPUT : 0);
        return op->activation && op->activation != LEVIN_OP_RELU ? decline(op, error) : LEVIN_OK;
    }
    if (!kernel || (kernel->describe && !kernel->describe(op, needs)))
        return decline(op, error);
    return LEVIN_OK;
}

static levin_status grow(cpu_device *cpu, char **memory, int64_t *bytes, int64_t wanted, int copies,
                         levin_error *error)
{
    if (wanted <= *bytes)
        return LEVIN_OK;
    wanted = round_up(wanted, 64);
    void *grown = NULL;
    LEVIN_TRY(memory_allocate(&cpu->memory, (uint64_t)wanted * (uint64_t)copies, &grown, error));
    memory_release(*memory);
    *memory = grown;
    *bytes = wanted;
    return LEVIN_OK;
}

static levin_status reserve(cpu_device *cpu, cpu_scratch scratch, levin_error *error)
{
    thread_pool *threads = &cpu->threads;
    LEVIN_TRY(grow(cpu, &threads->shared, &threads->shared_bytes, scratch.shared_bytes, 1, error));
    return grow(cpu, &threads->local, &threads->local_bytes, scratch.local_bytes, threads->count,
                error);
}

static levin_status cpu_prepare(void *self, const levin_op *op, void **prepared, levin_error *error)
{
    cpu_device *cpu = self;
    levin_op_needs needs = {.struct_size = sizeof needs};
    LEVIN_TRY(cpu_describe(self, op, &needs, error));
    *prepared = NULL;
    cpu_scratch scratch = {0};
    const onednn_context context = {&cpu->onednn, &cpu->memory, &cpu->threads, &scratch,
                                    cpu->kernels};
    const cpu_kernel *kernel = cpu->kernels->operation(op->code);
    if (is_plain_convolution(op))
        LEVIN_TRY(convolution_prepare(&context, op, prepared, error));
    else if (kernel->scratch)
        scratch = kernel->scratch(op);
    return reserve(cpu, scratch, error);
}

/* Bounds check of labels and tokens, since a third-party data plugin may not validate them. */
static levin_status check_indices(const levin_op *op, int64_t limit, levin_error *error)
{
    const levin_tensor *tensor = &op->inputs[op->inputs[0].type == LEVIN_I32 ? 0 : 1];
    const int32_t *indices = tensor->data;
    for (int64_t i = 0, count = levin_tensor_count(tensor); i < count; i++)
        if (indices[i] < 0 || indices[i] >= limit)
            return levin_fail(error, LEVIN_INVALID,
                              "the data holds the label or token %" PRId32
                              ", but the model takes 0 to %" PRId64 ". Check the data.",
                              indices[i], limit - 1);
    return LEVIN_OK;
}

static levin_status dispatch(cpu_device *cpu, void *prepared, const levin_op *op, int backward,
                             levin_error *error)
{
    if (is_plain_convolution(op))
        return convolution_run(prepared, &cpu->threads, cpu->kernels->operation(LEVIN_OP_RELU), op,
                               backward, error);
    const cpu_kernel *kernel = cpu->kernels->operation(op->code);
    if (!kernel || (backward && !kernel->backward))
        return decline(op, error);
    if (kernel->index_limit)
        LEVIN_TRY(check_indices(op, kernel->index_limit(op), error));
    (backward ? kernel->backward : kernel->forward)(&cpu->threads, op);
    return LEVIN_OK;
}

static levin_status run(void *self, void *prepared, const levin_op *op, int backward,
                        levin_error *error)
{
    const uint64_t mode = denormals_flush();
    const levin_status status = dispatch(self, prepared, op, backward, error);
    denormals_restore(mode);
    return status;
}

static levin_status cpu_forward(void *self, void *prepared, const levin_op *op, levin_error *error)
{
    return run(self, prepared, op, 0, error);
}

static levin_status cpu_forward_many(void *self, const levin_op *const *ops, uint32_t count,
                                     levin_error *error)
{
    for (uint32_t i = 0; i < count; i++)
        LEVIN_TRY(run(self, NULL, ops[i], 0, error));
    return LEVIN_OK;
}

static levin_status cpu_backward(void *self, void *prepared, const levin_op *op, levin_error *error)
{
    return run(self, prepared, op, 1, error);
}

/* The kernels after MATMUL take only floats, but for the classifier. The others check which of the
 * types they have. */
static int has_known_types(const levin_instruction *instruction)
{
    const int only_floats = instruction->code > LEVIN_INSTRUCTION_MATMUL &&
                            instruction->code != LEVIN_INSTRUCTION_CLASSIFIER;
    return has_types_up_to(instruction, only_floats ? LEVIN_F32 : LEVIN_BF16);
}

static int uses_onednn_product(const cpu_device *cpu, const levin_instruction *instruction)
{
    return cpu->widest && product_suits_onednn(instruction);
}

static levin_status cpu_accepts(void *self, const levin_instruction *instruction,
                                levin_error *error)
{
    const cpu_device *cpu = self;
    if (instruction->code >= LEVIN_INSTRUCTION_SOFTMAX && !cpu->composites)
        return levin_fail(error, LEVIN_UNSUPPORTED,
                          "instruction %d is a composite, and --accelerator.composites is false",
                          instruction->code);
    const instruction_kernel *kernel = cpu->kernels->instruction(instruction->code);
    if (!kernel || !has_known_types(instruction) ||
        (uses_onednn_product(cpu, instruction) && has_addend(instruction)) ||
        (kernel->accepts && !is_convolution(instruction) && !kernel->accepts(instruction)))
        return levin_fail(error, LEVIN_UNSUPPORTED,
                          "the cpu accelerator has no kernel for instruction %d with these types",
                          instruction->code);
    return LEVIN_OK;
}

/* The kernel for an accepted instruction, or NULL if that is left to oneDNN. */
static const instruction_kernel *kernel_for(const cpu_device *cpu,
                                            const levin_instruction *instruction)
{
    const instruction_kernel *kernel = cpu->kernels->instruction(instruction->code);
    if (is_convolution(instruction))
        return kernel->accepts(instruction) ? kernel : NULL;
    return uses_onednn_product(cpu, instruction) ? NULL : kernel;
}

static levin_status cpu_compile(void *self, const levin_instruction *instruction, void **plan,
                                levin_error *error)
{
    cpu_device *cpu = self;
    LEVIN_TRY(cpu_accepts(self, instruction, error));
    cpu_scratch scratch = {0};
    const onednn_context context = {&cpu->onednn, &cpu->memory, &cpu->threads, &scratch,
                                    cpu->kernels};
    const instruction_kernel *kernel = kernel_for(cpu, instruction);
    if (kernel) {
        LEVIN_TRY(memory_allocate(&cpu->memory, kernel->plan_bytes, plan, error));
        scratch = kernel->compile(instruction, *plan);
    } else {
        LEVIN_TRY((is_convolution(instruction) ? convolution_compile : product_compile)(
            &context, instruction, plan, error));
    }
    return reserve(cpu, scratch, error);
}

static levin_status cpu_execute(void *self, void *plan, const levin_instruction *instruction,
                                levin_error *error)
{
    const cpu_device *cpu = self;
    const instruction_kernel *kernel = kernel_for(cpu, instruction);
    const uint64_t mode = denormals_flush();
    const levin_status status =
        kernel ? kernel->execute(&cpu->threads, instruction, plan, error)
               : (is_convolution(instruction) ? convolution_execute : product_execute)(
                     plan, &cpu->threads, instruction, error);
    denormals_restore(mode);
    return status;
}

static const levin_accelerator table = {
    .struct_size = sizeof table,
    .capacity = cpu_capacity,
    .before_fork = cpu_before_fork,
    .describe = cpu_describe,
    .open = cpu_open,
    .allocate = cpu_allocate,
    .release = cpu_release,
    .copy = cpu_copy,
    .prepare = cpu_prepare,
    .forward = cpu_forward,
    .backward = cpu_backward,
    .accepts = cpu_accepts,
    .compile = cpu_compile,
    .execute = cpu_execute,
    .forward_many = cpu_forward_many,
};

static const levin_option options[] = {
    {"instructions", LEVIN_OPTION_TEXT, "auto",
     "Vector instructions for Levin's own kernels; auto takes the widest",
     "auto|avx512|avx2|portable"},
    {"composites", LEVIN_OPTION_BOOLEAN, "true",
     "Use the fused kernels, such as attention's; false runs their primitives"},
};

DEFINE_PLUGIN(table, WITH_OPTIONS(options), .create = cpu_create, .destroy = cpu_destroy);

LEVIN_PLUGIN(plugin, LEVIN_KIND_ACCELERATOR, "cpu", "", PACKAGE_VERSION, 0,
             "The processor: vectorised, threaded kernels, and oneDNN");
