/* The generated kernels of one GPU. Dry runs note the variants that a graph needs, and all of them
 * are then compiled at once, on several threads. */
#include "generated.h"

#include "sdk/support/table.h"
#include "sdk/support/threads.h"

#include <stdatomic.h>
#include <stdlib.h>

/* Each takes a few hundred MB while it compiles. */
enum { MAX_COMPILING_THREADS = 8 };

typedef struct generated_kernel {
    struct generated_kernel *next;
    const char *name;
    char *source;
    buffer image;
    levin_status status;
    levin_error error;
    CUmodule module;
    CUfunction function;
} generated_kernel;

typedef struct generated_kernels {
    kernel_compiler *compiler;
    byte_table by_variant;
    generated_kernel *loaded, *pending;
    _Atomic(generated_kernel *) unclaimed; /* The pending ones that no thread has taken yet. */
} generated_kernels;

/* NULL without memory. */
static generated_kernels *kernels_of(gpu *self)
{
    if (!self->generated)
        self->generated = calloc(1, sizeof *self->generated);
    return self->generated;
}

levin_status gpu_open_compiler(gpu *self, levin_error *error)
{
    generated_kernels *all = kernels_of(self);
    if (!all)
        return out_of_memory(error);
    return all->compiler ? LEVIN_OK : compiler_open(&all->compiler, self->capability, error);
}

static levin_status find_or_add(gpu *self, const kernel_variant *variant, generated_kernel **found)
{
    generated_kernels *all = kernels_of(self);
    if (!all)
        return out_of_memory(self->error);
    const levin_bytes key = {variant, (size_t)((const char *)&variant->steps[variant->step_count] -
                                               (const char *)variant)};
    const levin_bytes *known = table_get(&all->by_variant, key);
    if (known) {
        memcpy((void *)found, known->data, known->size);
        return LEVIN_OK;
    }
    generated_kernel *added = calloc(1, sizeof *added);
    char *source = added ? source_write(variant) : NULL;
    if (!source || table_set(&all->by_variant, key, (levin_bytes){(void *)&added, sizeof(void *)},
                             self->error) != LEVIN_OK) {
        free(source);
        free(added);
        return out_of_memory(self->error);
    }
    *added = (generated_kernel){all->pending, variant->template->name, source};
    *found = all->pending = added;
    return LEVIN_OK;
}

CUfunction generated_function(gpu *self, const kernel_variant *variant)
{
    generated_kernel *found = NULL;
    if (self->status == LEVIN_OK)
        self->status = find_or_add(self, variant, &found);
    if (!self->dry_run)
        gpu_load_generated(self);
    return found ? found->function : NULL;
}

static void *compile_pending(void *context)
{
    generated_kernels *all = context;
    for (generated_kernel *next = all->unclaimed; next;)
        if (atomic_compare_exchange_weak(&all->unclaimed, &next, next->next)) {
            next->status = compiler_run(all->compiler, next->source, &next->image, &next->error);
            next = all->unclaimed;
        }
    return NULL;
}

/* A thread that cannot start leaves its share to the others. */
static void compile_in_parallel(generated_kernels *all, int32_t most_threads)
{
    pthread_t helpers[MAX_COMPILING_THREADS];
    int count = 0;
    levin_error ignored;
    all->unclaimed = all->pending;
    for (const generated_kernel *more = all->pending->next;
         more && count + 1 < min_i64(most_threads, MAX_COMPILING_THREADS); more = more->next)
        count += thread_start_masked(&helpers[count], compile_pending, all, &ignored) == LEVIN_OK;
    compile_pending(all);
    while (count)
        pthread_join(helpers[--count], NULL);
}

static levin_status load(const driver *cuda, generated_kernel *compiled, levin_error *error)
{
    if (compiled->status != LEVIN_OK)
        return levin_fail(error, compiled->status, "%s", compiled->error.message);
    CUresult result = CUDA_SUCCESS;
    if (!compiled->module)
        result = cuda->cuModuleLoadData(&compiled->module, compiled->image.data);
    if (result == CUDA_SUCCESS)
        result = cuda->cuModuleGetFunction(&compiled->function, compiled->module, compiled->name);
    return driver_check(cuda, result, "load a generated kernel", error);
}

static levin_status load_pending(gpu *self, generated_kernels *all)
{
    LEVIN_TRY(gpu_open_compiler(self, self->error));
    compile_in_parallel(all, self->host->run->threads);
    while (all->pending) {
        generated_kernel *next = all->pending;
        LEVIN_TRY(load(&self->cuda, next, self->error));
        all->pending = next->next;
        next->next = all->loaded;
        all->loaded = next;
    }
    return LEVIN_OK;
}

void gpu_load_generated(gpu *self)
{
    if (self->status == LEVIN_OK && self->generated && self->generated->pending)
        self->status = load_pending(self, self->generated);
}

static void free_kernels(const gpu *self, generated_kernel *list)
{
    while (list) {
        generated_kernel *first = list;
        list = first->next;
        if (first->module && !self->hung)
            (void)self->cuda.cuModuleUnload(first->module);
        buffer_free(&first->image);
        free(first->source);
        free(first);
    }
}

void gpu_unload_generated(gpu *self)
{
    generated_kernels *all = self->generated;
    if (!all)
        return;
    free_kernels(self, all->loaded);
    free_kernels(self, all->pending);
    table_free(&all->by_variant);
    free(all->compiler);
    free(all);
}
