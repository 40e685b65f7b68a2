/* The cuda accelerator: finding, opening and closing a GPU. */
#include "config.h"
#include "plugins/common/plugin.h"

#include "gemm.h"
#include "graphs.h"

#include <dlfcn.h>
#include <stdlib.h>

static levin_status no_such_gpu(int32_t wanted, int32_t visible, levin_error *error)
{
    const char *list = getenv("CUDA_VISIBLE_DEVICES");
    if (list)
        return levin_fail(error, LEVIN_UNSUPPORTED,
                          "there is no GPU %d: CUDA_VISIBLE_DEVICES=%s shows %d. Change that "
                          "variable or --devices, or use --accelerator=cpu.",
                          wanted, list, visible);
    return levin_fail(error, LEVIN_UNSUPPORTED,
                      "there is no GPU %d: the NVIDIA driver finds %d. Check nvidia-smi and "
                      "--devices, or use --accelerator=cpu.",
                      wanted, visible);
}

static levin_status probe(const levin_host *host, levin_error *error)
{
    (void)host;
    driver cuda;
    LEVIN_TRY(driver_load(&cuda, error));
    int version = 0;
    if (cuda.cuDriverGetVersion(&version) == CUDA_SUCCESS && version / 1000 < CUDA_VERSION / 1000)
        return levin_fail(error, LEVIN_UNSUPPORTED,
                          "the NVIDIA driver supports CUDA %d.%d, but Levin was built with CUDA "
                          "%d. Update the driver, or build with an older toolkit.",
                          version / 1000, version % 1000 / 10, CUDA_VERSION / 1000);
    int32_t devices = 0;
    LEVIN_TRY(gpu_count(NULL, &devices, error));
    return devices ? LEVIN_OK : no_such_gpu(0, 0, error);
}

/* The driver is asked, since the calling program or another library may have initialised it. */
static levin_status before_fork(void *self, levin_error *error)
{
    (void)self;
    driver cuda;
    int devices = 0;
    if (!dlopen(DRIVER_FILE, RTLD_NOW | RTLD_NOLOAD) || driver_load(&cuda, error) != LEVIN_OK ||
        cuda.cuDeviceGetCount(&devices) != CUDA_SUCCESS)
        return LEVIN_OK;
    return levin_fail(error, LEVIN_INVALID,
                      "CUDA has been initialised in this process, so its forked children could not "
                      "use a GPU. Use --strategy=ddp or dp, or fork before the first use of CUDA.");
}

static levin_status choose_device(gpu *self, levin_error *error)
{
    const driver *cuda = &self->cuda;
    const int32_t index = self->host->run->device;
    int32_t devices = 0;
    LEVIN_TRY(driver_load(&self->cuda, error));
    LEVIN_TRY(driver_check(cuda, driver_start(cuda, &devices), "start", error));
    if (index < 0 || index >= devices)
        return no_such_gpu(index, devices, error);
    int major = 0, minor = 0;
    CUresult result = cuda->cuDeviceGet(&self->device, index);
    if (result == CUDA_SUCCESS)
        result = cuda->cuDeviceGetName(self->name, sizeof self->name, self->device);
    if (result == CUDA_SUCCESS)
        result = cuda->cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                                            self->device);
    if (result == CUDA_SUCCESS)
        result = cuda->cuDeviceGetAttribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
                                            self->device);
    LEVIN_TRY(driver_check(cuda, result, "describe the GPU", error));
    self->capability = 10 * major + minor;
    self->precision = gpu_precision(self->host);
    if (self->precision != PRECISION_FP32 && major < 8)
        return levin_fail(error, LEVIN_UNSUPPORTED,
                          "the %s has neither TF32 nor bfloat16. Use --precision=32.", self->name);
    return LEVIN_OK;
}

/* The primary context is the one that NVIDIA's libraries, and a model's own CUDA code, use too. */
static levin_status open_gpu(void *opaque, levin_error *error)
{
    gpu *self = opaque;
    const driver *cuda = &self->cuda;
    LEVIN_TRY(choose_device(self, error));
    CUcontext context = NULL;
    CUresult result = cuda->cuCtxGetCurrent(&self->callers_context);
    if (result == CUDA_SUCCESS)
        result = cuda->cuDevicePrimaryCtxRetain(&context, self->device);
    if (result == CUDA_SUCCESS) {
        self->context = context;
        result = cuda->cuCtxSetCurrent(context);
    }
    size_t available = 0;
    if (result == CUDA_SUCCESS)
        result = cuda->cuMemGetInfo(&available, &self->memory);
    LEVIN_TRY(driver_check(cuda, result, "open the GPU", error));
    LEVIN_TRY(timeline_open(&self->work, cuda, 0, error));
    LEVIN_TRY(graphs_open(self, error));
    LEVIN_TRY(gpu_load_kernels(self, error));
    LEVIN_TRY(gpu_reserve_scratch(self, MIN_SCRATCH, error));
    return cublas_open(self, error);
}

static levin_status mark(void *opaque, uint64_t *position, levin_error *error)
{
    gpu *self = opaque;
    LEVIN_TRY(graphs_defer(self, 0, error));
    LEVIN_TRY(timeline_mark(&self->work, error));
    *position = self->work.marked;
    return LEVIN_OK;
}

static levin_status reached(void *opaque, uint64_t position, int32_t *done, levin_error *error)
{
    gpu *self = opaque;
    LEVIN_TRY(timeline_query(&self->work, position, error));
    *done = position <= self->work.reached;
    return *done ? gpu_check_fault(self, error) : LEVIN_OK;
}

static void *native_stream(void *self)
{
    return ((gpu *)self)->work.stream;
}

DEFINE_CREATE(gpu, .host = host)

static void destroy(void *opaque)
{
    gpu *self = opaque;
    if (self->context) {
        (void)self->cuda.cuCtxSetCurrent(self->context);
        gpu_release_all(self);
        graphs_close(self);
        gpu_unload_generated(self);
        cudnn_close(self);
        cublas_close(self);
        timeline_close(&self->work);
        if (self->module && !self->hung)
            (void)self->cuda.cuModuleUnload(self->module);
        (void)self->cuda.cuCtxSetCurrent(self->callers_context);
        if (!self->hung)
            (void)self->cuda.cuDevicePrimaryCtxRelease(self->device);
    }
    free(self);
}

static const levin_accelerator accelerator = {
    .struct_size = sizeof accelerator,
    .flags = LEVIN_ACCELERATOR_DEVICE,
    .collective = "nccl",
    .count = gpu_count,
    .capacity = gpu_capacity,
    .before_fork = before_fork,
    .describe = gpu_describe,
    .open = open_gpu,
    .allocate = gpu_allocate,
    .release = gpu_release,
    .copy = graphs_copy,
    .prepare = gpu_prepare,
    .forward = graphs_forward,
    .backward = graphs_backward,
    .mark = mark,
    .reached = reached,
    .native_stream = native_stream,
    .forward_many = gpu_forward_many,
    .accepts = gpu_accepts,
    .compile = gpu_compile,
    .execute = graphs_execute,
    .defer = graphs_defer,
};

static const levin_option options[] = {
    {"graphs", LEVIN_OPTION_BOOLEAN, "true",
     "Replay each pass as CUDA graphs; false launches its kernels one by one"},
};

DEFINE_PLUGIN(accelerator, WITH_OPTIONS(options), .probe = probe, .create = create,
              .destroy = destroy);

LEVIN_PLUGIN(plugin, LEVIN_KIND_ACCELERATOR, "cuda", "gpu", PACKAGE_VERSION, 10,
             "NVIDIA GPUs, with cuBLAS, cuDNN and kernels of its own");
