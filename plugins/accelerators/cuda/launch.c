/* Loads the kernels that nvcc compiled into this plugin, and launches them. */
#include "gpu.h"

extern const unsigned long long cuda_kernel_image[];

#define KERNEL_SHAPE(name, kind, threads, shared) {#name, threads, shared},
static const struct {
    const char *name;
    unsigned threads, shared;
} shapes[] = {KERNELS(KERNEL_SHAPE)};

levin_status gpu_load_kernels(gpu *self, levin_error *error)
{
    const driver *cuda = &self->cuda;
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

void gpu_launch(gpu *self, kernel which, int64_t blocks, int64_t splits, void *arguments)
{
    if (self->dry_run || self->status != LEVIN_OK || blocks == 0)
        return;
    const CUresult result = self->cuda.cuLaunchKernel(
        self->kernels[which], (unsigned)blocks, (unsigned)splits, 1, shapes[which].threads, 1, 1,
        shapes[which].shared, self->work.stream, &arguments, NULL);
    if (result == CUDA_SUCCESS)
        return;
    char doing[64];
    (void)snprintf(doing, sizeof doing, "launch the kernel %s", shapes[which].name);
    self->status = driver_check(&self->cuda, result, doing, self->error);
}
