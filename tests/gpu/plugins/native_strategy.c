/* One device, under a strategy without LEVIN_STRATEGY_DEFERS. It zeroes the first unit's gradients
 * with the driver, on a stream that it asks for only once, so that unit must never change. */
#include "plugins/common/nvidia/driver.h"
#include "plugins/strategies/common/engine.h"

typedef struct freezer {
    engine base;
    driver cuda;
    CUstream stream;
} freezer;

static levin_status resolve(void *self, const levin_situation *situation, levin_choice *choice,
                            levin_error *error)
{
    (void)self, (void)situation, (void)error;
    choice->launch = LEVIN_LAUNCH_NONE;
    return LEVIN_OK;
}

static levin_status setup(void *opaque, const levin_workload *workload, levin_error *error)
{
    freezer *self = opaque;
    self->stream = workload->device->accelerator->native_stream(workload->device->self);
    LEVIN_TRY(driver_load(&self->cuda, error));
    return engine_setup(self, workload, error);
}

static levin_status leave(void *opaque, const levin_visit *visit, levin_error *error)
{
    freezer *self = opaque;
    if (visit->unit == 0 && visit->direction == LEVIN_VISIT_BACKWARD) {
        const size_t bytes = (size_t)self->base.workload->units[0].count * sizeof(float);
        const CUresult result =
            self->cuda.cuMemsetD8Async((CUdeviceptr)visit->gradients, 0, bytes, self->stream);
        LEVIN_TRY(driver_check(&self->cuda, result, "clear", error));
    }
    return engine_leave(self, visit, error);
}

static levin_status create(const levin_host *host, void **self, levin_error *error)
{
    return engine_create(host, sizeof(freezer), SHARD_NOTHING, self, error);
}

static const levin_option options[] = {ENGINE_BUCKET_OPTION};
static const levin_strategy table = {
    sizeof table,          LEVIN_STRATEGY_EXACT,  .resolve = resolve,
    .setup = setup,        .write = engine_write, .read = engine_read,
    .enter = engine_enter, .leave = leave,        .step = engine_step};

DEFINE_PLUGIN(table, WITH_OPTIONS(options), .create = create, .destroy = engine_destroy);
LEVIN_PLUGIN(plugin, LEVIN_KIND_STRATEGY, "native", "", "1.0", 0, "Uses the accelerator's stream");
