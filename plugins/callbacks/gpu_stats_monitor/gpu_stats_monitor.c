/* Logs what NVML reports of each rank's GPU. A reading can take milliseconds, so a thread takes
 * them, and a logged step gets the latest. */
#include "config.h"
#include "plugins/common/plugin.h"

#include "columns.h"
#include "plugins/common/nvidia/driver.h"
#include "plugins/common/nvidia/nvml.h"
#include "plugins/common/nvidia/periodic.h"
#include "sdk/support/buffer.h"
#include "sdk/support/clock.h"

#include <levin/callback.h>
#include <stdlib.h>
#include <string.h>

#define FIRST_READING_SECONDS 10.0

enum { GPU_LOAD, USED, FREE, MEMORY_LOAD, FAN, GPU_CELSIUS, MEMORY_CELSIUS, QUANTITIES };

static const struct {
    gpu_key key;
    const char *option;
} quantities[QUANTITIES] = {
    [GPU_LOAD] = {{"utilization.gpu", "%"}, "gpu-utilization"},
    [USED] = {{"memory.used", "MB"}, "memory-utilization"},
    [FREE] = {{"memory.free", "MB"}, "memory-utilization"},
    [MEMORY_LOAD] = {{"utilization.memory", "%"}, "memory-utilization"},
    [FAN] = {{"fan.speed", "%"}, "fan-speed"},
    [GPU_CELSIUS] = {{"temperature.gpu", "°C"}, "temperature"},
    [MEMORY_CELSIUS] = {{"temperature.memory", "°C"}, "temperature"},
};

static const levin_option options[] = {
    {"gpu-utilization", LEVIN_OPTION_BOOLEAN, "true", "Log utilization.gpu"},
    {"memory-utilization", LEVIN_OPTION_BOOLEAN, "true",
     "Log memory.used, memory.free and utilization.memory"},
    {"fan-speed", LEVIN_OPTION_BOOLEAN, "false", "Log fan.speed"},
    {"temperature", LEVIN_OPTION_BOOLEAN, "false", "Log temperature.gpu and temperature.memory"},
    {"intra-step-time", LEVIN_OPTION_BOOLEAN, "false", "Log the time within a step"},
    {"inter-step-time", LEVIN_OPTION_BOOLEAN, "false", "Log the time between steps"},
    {"interval", LEVIN_OPTION_DURATION, "0.5", "The time between readings", "[0.01,86400]"},
};

typedef struct monitor {
    const levin_host *host;
    int wanted[QUANTITIES], within_steps, between_steps;
    nvml_api nvml;
    int nvml_started;
    nvml_device device;
    unsigned id;
    periodic_thread sampler;
    _Atomic double latest[QUANTITIES];
    _Atomic int has_read;
    double step_began, step_ended;
} monitor;

static double memory_temperature(const monitor *self)
{
    nvml_field field = {.field = NVML_FIELD_MEMORY_TEMPERATURE};
    if (!NVML_ASK(&self->nvml, nvmlDeviceGetFieldValues, self->device, 1, &field) ||
        field.result != NVML_SUCCESS)
        return NAN;
    /* A card without the sensor may also answer zero. */
    const double value = field.type == NVML_VALUE_DOUBLE ? field.value.real : field.value.whole;
    return value != 0 ? value : NAN;
}

static void sample(void *opaque)
{
    monitor *self = opaque;
    const nvml_api *nvml = &self->nvml;
    nvml_utilization busy;
    const int has_busy = NVML_ASK(nvml, nvmlDeviceGetUtilizationRates, self->device, &busy);
    self->latest[GPU_LOAD] = has_busy ? (double)busy.gpu : NAN;
    self->latest[MEMORY_LOAD] = has_busy ? (double)busy.memory : NAN;
    nvml_memory memory = {.version = NVML_MEMORY_VERSION};
    const int has_memory = NVML_ASK(nvml, nvmlDeviceGetMemoryInfo_v2, self->device, &memory);
    self->latest[USED] = has_memory ? (double)(memory.used >> 20) : NAN;
    self->latest[FREE] = has_memory ? (double)(memory.free >> 20) : NAN;
    unsigned value = 0;
    if (self->wanted[FAN])
        self->latest[FAN] =
            NVML_ASK(nvml, nvmlDeviceGetFanSpeed, self->device, &value) ? (double)value : NAN;
    if (self->wanted[GPU_CELSIUS]) {
        const int has_value =
            NVML_ASK(nvml, nvmlDeviceGetTemperature, self->device, NVML_TEMPERATURE_GPU, &value);
        self->latest[GPU_CELSIUS] = has_value ? (double)value : NAN;
        self->latest[MEMORY_CELSIUS] = memory_temperature(self);
    }
    self->has_read = 1;
}

/* CUDA and NVML number the cards differently, but agree on their places on the bus. */
static levin_status find_device(monitor *self, levin_error *error)
{
    driver cuda;
    LEVIN_TRY(driver_load(&cuda, error));
    char bus[BUS_ID_SIZE];
    LEVIN_TRY(driver_find_bus(&cuda, self->host->run->device, bus, error));
    nvml_result found = self->nvml.nvmlDeviceGetHandleByPciBusId_v2(bus, &self->device);
    if (found == NVML_SUCCESS)
        found = self->nvml.nvmlDeviceGetIndex(self->device, &self->id);
    if (found != NVML_SUCCESS)
        return levin_fail(error, LEVIN_FAILED, "NVML cannot find the GPU at %s: %s.", bus,
                          self->nvml.nvmlErrorString(found));
    return LEVIN_OK;
}

static levin_status start(monitor *self, levin_error *error)
{
    LEVIN_TRY(nvml_open(&self->nvml, error));
    self->nvml_started = 1;
    LEVIN_TRY(find_device(self, error));
    LEVIN_TRY(periodic_start(&self->sampler, sample, self,
                             self->host->option(self->host, "interval")->real, error));
    const double deadline = clock_seconds() + FIRST_READING_SECONDS;
    while (!self->has_read && clock_seconds() < deadline) {
        LEVIN_TRY(self->host->check(self->host, error));
        clock_sleep(1e-3);
    }
    return LEVIN_OK;
}

static levin_status log_latest(const monitor *self, levin_error *error)
{
    gpu_key keys[QUANTITIES];
    double row[QUANTITIES];
    gpu_readings table = {
        .ids = &self->id, .keys = keys, .rows = row, .id_count = 1, .row_length = QUANTITIES};
    for (int i = 0; i < QUANTITIES; i++)
        if (self->wanted[i]) {
            keys[table.key_count] = quantities[i].key;
            row[table.key_count++] = self->has_read ? self->latest[i] : NAN;
        }
    return gpu_readings_log(&table, self->host, error);
}

static levin_status log_since(const monitor *self, const char *name, double then,
                              levin_error *error)
{
    return self->host->log(self->host, name, 1000 * (clock_seconds() - then), 1, error);
}

static levin_status on_event(void *opaque, const levin_event *event, levin_error *error)
{
    monitor *self = opaque;
    switch (event->kind) {
    case LEVIN_EVENT_START:
        return start(self, error);
    case LEVIN_EVENT_STEP_BEGIN:
        self->step_began = clock_seconds();
        return self->between_steps && self->step_ended != 0
                   ? log_since(self, "batch_time/inter_step (ms)", self->step_ended, error)
                   : LEVIN_OK;
    case LEVIN_EVENT_STEP_END:
        self->step_ended = clock_seconds();
        return self->within_steps
                   ? log_since(self, "batch_time/intra_step (ms)", self->step_began, error)
                   : LEVIN_OK;
    case LEVIN_EVENT_LOG:
        return log_latest(self, error);
    default:
        return LEVIN_OK;
    }
}

static levin_status check(void *opaque, levin_error *error)
{
    const levin_run *run = ((const monitor *)opaque)->host->run;
    nvml_api nvml;
    levin_error why;
    if (nvml_open(&nvml, &why) != LEVIN_OK)
        return levin_fail(error, LEVIN_INVALID, "cannot use gpu_stats_monitor because %.900s",
                          why.message);
    (void)nvml.nvmlShutdown();
    if (!run->has_loggers)
        return levin_fail(
            error, LEVIN_INVALID,
            "cannot use gpu_stats_monitor with a Trainer that has no logger. Name one "
            "with --logger.");
    if (strcmp(run->accelerator, "cuda") != 0)
        return levin_fail(error, LEVIN_INVALID,
                          "you are using gpu_stats_monitor but are not running on GPU: the "
                          "accelerator is %s. Use --gpus, or drop the callback.",
                          run->accelerator);
    return LEVIN_OK;
}

static levin_status create(const levin_host *host, void **created, levin_error *error)
{
    monitor *self = *created = calloc(1, sizeof *self);
    if (!self)
        return out_of_memory(error);
    self->host = host;
    for (int i = 0; i < QUANTITIES; i++)
        self->wanted[i] = host->option(host, quantities[i].option)->integer != 0;
    self->within_steps = host->option(host, "intra-step-time")->integer != 0;
    self->between_steps = host->option(host, "inter-step-time")->integer != 0;
    return LEVIN_OK;
}

static void destroy(void *opaque)
{
    monitor *self = opaque;
    periodic_stop(&self->sampler);
    if (self->nvml_started)
        (void)self->nvml.nvmlShutdown();
    free(self);
}

static const levin_callback callback = {
    .struct_size = sizeof callback, .check = check, .event = on_event};

DEFINE_PLUGIN(callback, WITH_OPTIONS(options), .create = create, .destroy = destroy);

LEVIN_PLUGIN(plugin, LEVIN_KIND_CALLBACK, "gpu_stats_monitor", "", PACKAGE_VERSION, 0,
             "Logs the load, memory and temperature of each GPU");
