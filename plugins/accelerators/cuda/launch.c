/* Loads the kernels that nvcc compiled into this plugin, launches all kernels, and hears of their
 * faults. */
#include "graphs.h"

#include <stdatomic.h>

extern const unsigned long long cuda_kernel_image[];

#define KERNEL_SHAPE(name, kind, threads, shared) {#name, threads, shared},
static const struct {
    const char *name;
    unsigned threads, shared;
} shapes[] = {KERNELS(KERNEL_SHAPE)};

levin_status gpu_load_kernels(gpu *self, levin_error *error)
{
    const driver *cuda = &self->cuda;
    /* With unified addresses, kernels reach pinned memory by the host's pointer. */
    void *pinned = NULL;
    LEVIN_TRY(gpu_allocate(self, LEVIN_MEMORY_STAGING, sizeof(fault), &pinned, error));
    self->fault = pinned;
    CUresult result = cuda->cuModuleLoadData(&self->module, cuda_kernel_image);
    if (result == CUDA_ERROR_NO_BINARY_FOR_GPU || result == CUDA_ERROR_UNSUPPORTED_PTX_VERSION)
        return levin_fail(error, LEVIN_UNSUPPORTED,
                          "this build has no kernels for the %s. Configure it again with that "
                          "card's compute capability in --with-cuda-architectures, or use "
                          "--accelerator=cpu.",
                          self->name);
    /* Looking them all up now also loads them, which would otherwise stall a step. */
    for (int i = 0; i < KERNEL_COUNT && result == CUDA_SUCCESS; i++) {
        result = cuda->cuModuleGetFunction(&self->kernels[i], self->module, shapes[i].name);
        if (result == CUDA_SUCCESS && shapes[i].shared && self->precision == PRECISION_BF16)
            result = cuda->cuFuncSetAttribute(self->kernels[i],
                                              CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                              (int)shapes[i].shared);
    }
    return driver_check(cuda, result, "load Levin's kernels", error);
}

levin_status gpu_check_fault(gpu *self, levin_error *error)
{
    const long long kind = self->fault->kind;
    if (!kind)
        return LEVIN_OK;
    atomic_thread_fence(memory_order_acquire);
    const fault met = *self->fault;
    self->fault->kind = 0;
    if (kind == FAULT_DIVISION)
        return levin_fail(error, LEVIN_INVALID,
                          "the model divided an integer by zero. Check the data.");
    return levin_fail(error, LEVIN_INVALID,
                      "the model met the index, label or token %lld where it takes 0 to %lld. "
                      "Check the data.",
                      met.index, met.limit - 1);
}

void gpu_launch_function(gpu *self, const kernel_launch *launch)
{
    if (self->status != LEVIN_OK || launch->blocks == 0)
        return;
    void *arguments = launch->arguments;
    const CUresult result =
        graphs_launch(self, &(CUDA_KERNEL_NODE_PARAMS){launch->function, (unsigned)launch->blocks,
                                                       (unsigned)launch->splits, 1, launch->threads,
                                                       1, 1, launch->shared, &arguments});
    if (result == CUDA_SUCCESS)
        return;
    char doing[64];
    (void)snprintf(doing, sizeof doing, "launch the kernel %s", launch->name);
    self->status = driver_check(&self->cuda, result, doing, self->error);
}

void gpu_launch(gpu *self, kernel which, int64_t blocks, int64_t splits, void *arguments)
{
    gpu_launch_function(self,
                        &(kernel_launch){self->kernels[which], shapes[which].name, blocks, splits,
                                         shapes[which].threads, shapes[which].shared, arguments});
}
