/* The CUDA driver, as the accelerator, the collective and the monitor use it. */
#ifndef LEVIN_NVIDIA_DRIVER_H
#define LEVIN_NVIDIA_DRIVER_H

#include "library.h"

#include <cuda.h>

#define DRIVER_FILE "libcuda.so.1"
/* clang-format off */
#define DRIVER_FUNCTIONS(X)                                                                        \
    X(cuInit) X(cuDriverGetVersion) X(cuGetErrorString)                                            \
    X(cuDeviceGet) X(cuDeviceGetCount) X(cuDeviceGetAttribute) X(cuDeviceGetName)                  \
    X(cuDeviceGetPCIBusId) X(cuDevicePrimaryCtxRetain) X(cuDevicePrimaryCtxRelease)                \
    X(cuCtxGetCurrent) X(cuCtxSetCurrent)                                                          \
    X(cuModuleLoadData) X(cuModuleUnload) X(cuModuleGetFunction) X(cuFuncSetAttribute)             \
    X(cuLaunchKernel)                                                                              \
    X(cuMemGetInfo) X(cuMemAlloc) X(cuMemFree) X(cuMemHostAlloc) X(cuMemFreeHost)                  \
    X(cuMemsetD8Async) X(cuMemcpyHtoDAsync) X(cuMemcpyDtoHAsync) X(cuMemcpyDtoDAsync)              \
    X(cuCtxGetStreamPriorityRange) X(cuStreamCreateWithPriority) X(cuStreamDestroy)                \
    X(cuStreamQuery) X(cuStreamWaitEvent)                                                          \
    X(cuEventCreate) X(cuEventDestroy) X(cuEventRecord) X(cuEventQuery)                            \
    X(cuStreamBeginCapture) X(cuStreamGetCaptureInfo) X(cuStreamEndCapture) X(cuGraphDestroy)      \
    X(cuGraphInstantiate) X(cuGraphExecKernelNodeSetParams) X(cuGraphLaunch) X(cuGraphExecDestroy)
/* clang-format on */

typedef struct driver {
    DRIVER_FUNCTIONS(NVIDIA_SLOT)
} driver;

/* Does not initialise CUDA. */
levin_status driver_load(driver *self, levin_error *error);
/* Initialises CUDA. A machine without a GPU is no failure. */
CUresult driver_start(const driver *self, int32_t *devices);
enum { BUS_ID_SIZE = 32 };
/* The PCI address of a visible device, which names its card to NVML and NCCL too. */
levin_status driver_find_bus(const driver *self, int32_t index, char bus[BUS_ID_SIZE],
                             levin_error *error);
/* Turns a result into a status, and a message that reads "CUDA could not <doing>". */
levin_status driver_check(const driver *self, CUresult result, const char *doing,
                          levin_error *error);

/* A stream with numbered marks, to ask how far it has run. Marks count from 1 and share a ring
 * of events. A mark whose event was reused stands for a later one, so completion is never
 * reported early. */
enum { TIMELINE_EVENTS = 256 };

typedef struct timeline {
    const driver *driver;
    CUstream stream;
    CUevent events[TIMELINE_EVENTS];
    _Atomic uint64_t marked, reached; /* One thread may mark while another queries. */
} timeline;

/* A high-priority stream's blocks are scheduled ahead of the others'. */
levin_status timeline_open(timeline *self, const driver *cuda, int high_priority,
                           levin_error *error);
void timeline_close(timeline *self);
levin_status timeline_mark(timeline *self, levin_error *error);
/* Moves `reached` to `mark` if the stream has passed it. Does not block. */
levin_status timeline_query(timeline *self, uint64_t mark, levin_error *error);
/* Makes the later work of another stream wait for a mark. */
levin_status timeline_wait(const timeline *self, uint64_t mark, CUstream waiter,
                           levin_error *error);

#endif
