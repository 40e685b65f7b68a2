#include "driver.h"

levin_status driver_load(driver *self, levin_error *error)
{
    return nvidia_load(DRIVER_FILE, DRIVER_FUNCTIONS(NVIDIA_NAME), self,
                       "the NVIDIA driver is not installed. Install it, or use --accelerator=cpu",
                       error);
}

CUresult driver_start(const driver *self, int32_t *devices)
{
    *devices = 0;
    const CUresult result = self->cuInit(0);
    if (result == CUDA_ERROR_NO_DEVICE)
        return CUDA_SUCCESS;
    return result == CUDA_SUCCESS ? self->cuDeviceGetCount(devices) : result;
}

levin_status driver_find_bus(const driver *self, int32_t index, char bus[BUS_ID_SIZE],
                             levin_error *error)
{
    CUdevice device = 0;
    CUresult result = self->cuDeviceGet(&device, index);
    if (result == CUDA_SUCCESS)
        result = self->cuDeviceGetPCIBusId(bus, BUS_ID_SIZE, device);
    return driver_check(self, result, "find the GPU's bus", error);
}

levin_status driver_check(const driver *self, CUresult result, const char *doing,
                          levin_error *error)
{
    if (result == CUDA_SUCCESS)
        return LEVIN_OK;
    const char *text = NULL;
    (void)self->cuGetErrorString(result, &text);
    return levin_fail(error, result == CUDA_ERROR_OUT_OF_MEMORY ? LEVIN_NO_MEMORY : LEVIN_FAILED,
                      "CUDA could not %s: %s (error %d).", doing, text ? text : "no reason given",
                      (int)result);
}

levin_status timeline_open(timeline *self, const driver *cuda, int high_priority,
                           levin_error *error)
{
    self->driver = cuda;
    int lowest = 0, highest = 0;
    CUresult result = cuda->cuCtxGetStreamPriorityRange(&lowest, &highest);
    if (result == CUDA_SUCCESS)
        result = cuda->cuStreamCreateWithPriority(&self->stream, CU_STREAM_NON_BLOCKING,
                                                  high_priority ? highest : lowest);
    for (int i = 0; i < TIMELINE_EVENTS && result == CUDA_SUCCESS; i++)
        result = cuda->cuEventCreate(&self->events[i], CU_EVENT_DISABLE_TIMING);
    return driver_check(cuda, result, "create a stream", error);
}

void timeline_close(timeline *self)
{
    for (int i = 0; i < TIMELINE_EVENTS && self->events[i]; i++)
        (void)self->driver->cuEventDestroy(self->events[i]);
    if (self->stream)
        (void)self->driver->cuStreamDestroy(self->stream);
}

levin_status timeline_mark(timeline *self, levin_error *error)
{
    CUevent event = self->events[(self->marked + 1) % TIMELINE_EVENTS];
    LEVIN_TRY(driver_check(self->driver, self->driver->cuEventRecord(event, self->stream),
                           "run the queued work", error));
    self->marked++;
    return LEVIN_OK;
}

static CUevent event_of(const timeline *self, uint64_t mark)
{
    const uint64_t latest = self->marked;
    if (mark + TIMELINE_EVENTS <= latest)
        mark = latest - TIMELINE_EVENTS + 1;
    return self->events[mark % TIMELINE_EVENTS];
}

levin_status timeline_query(timeline *self, uint64_t mark, levin_error *error)
{
    if (mark <= self->reached)
        return LEVIN_OK;
    const CUresult result = self->driver->cuEventQuery(event_of(self, mark));
    if (result == CUDA_ERROR_NOT_READY)
        return LEVIN_OK;
    LEVIN_TRY(driver_check(self->driver, result, "run the queued work", error));
    self->reached = mark;
    return LEVIN_OK;
}

levin_status timeline_wait(const timeline *self, uint64_t mark, CUstream waiter, levin_error *error)
{
    if (mark <= self->reached)
        return LEVIN_OK;
    return driver_check(self->driver,
                        self->driver->cuStreamWaitEvent(waiter, event_of(self, mark), 0),
                        "order two streams", error);
}
