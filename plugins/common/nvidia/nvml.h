/* NVML, which comes with the driver and asks about GPUs without initialising CUDA. Not every
 * toolkit has its header, so the little that is used is declared here, after NVIDIA's API
 * reference. */
#ifndef LEVIN_NVIDIA_NVML_H
#define LEVIN_NVIDIA_NVML_H

#include "library.h"

typedef struct nvml_card *nvml_device;
typedef int nvml_result;

enum { NVML_SUCCESS = 0, NVML_NO_PERMISSION = 4 };
enum { NVML_TEMPERATURE_GPU = 0, NVML_FIELD_MEMORY_TEMPERATURE = 82 };
enum { NVML_VALUE_DOUBLE = 0, NVML_UUID_SIZE = 96 };

/* The second version, whose `used` leaves out what the driver reserves, as nvidia-smi's does. */
typedef struct nvml_memory {
    unsigned version;
    unsigned long long total, reserved, free, used;
} nvml_memory;

enum { NVML_MEMORY_VERSION = sizeof(nvml_memory) | 2 << 24 };

typedef struct nvml_utilization {
    unsigned gpu, memory;
} nvml_utilization;

typedef struct nvml_field {
    unsigned field, scope;
    long long timestamp, latency;
    int type;
    nvml_result result;
    union {
        double real;
        unsigned whole; /* Any small integer, on the little-endian machines that CUDA runs on. */
    } value;
} nvml_field;

nvml_result nvmlInit_v2(void);
nvml_result nvmlShutdown(void);
const char *nvmlErrorString(nvml_result result);
nvml_result nvmlDeviceGetCount_v2(unsigned *count);
nvml_result nvmlDeviceGetHandleByIndex_v2(unsigned index, nvml_device *device);
nvml_result nvmlDeviceGetHandleByPciBusId_v2(const char *bus, nvml_device *device);
nvml_result nvmlDeviceGetIndex(nvml_device device, unsigned *index);
nvml_result nvmlDeviceGetUUID(nvml_device device, char *uuid, unsigned size);
nvml_result nvmlDeviceGetMigMode(nvml_device device, unsigned *current, unsigned *pending);
nvml_result nvmlDeviceGetMemoryInfo_v2(nvml_device device, nvml_memory *memory);
nvml_result nvmlDeviceGetUtilizationRates(nvml_device device, nvml_utilization *utilization);
nvml_result nvmlDeviceGetFanSpeed(nvml_device device, unsigned *percent);
nvml_result nvmlDeviceGetTemperature(nvml_device device, int sensor, unsigned *celsius);
nvml_result nvmlDeviceGetFieldValues(nvml_device device, int count, nvml_field *fields);

/* clang-format off */
#define NVML_FUNCTIONS(X)                                                                          \
    X(nvmlInit_v2) X(nvmlShutdown) X(nvmlErrorString) X(nvmlDeviceGetCount_v2)                     \
    X(nvmlDeviceGetHandleByIndex_v2) X(nvmlDeviceGetHandleByPciBusId_v2) X(nvmlDeviceGetIndex)     \
    X(nvmlDeviceGetUUID)
/* An old driver, or one for a virtual or embedded GPU, may lack these. */
#define NVML_OPTIONAL_FUNCTIONS(X)                                                                 \
    X(nvmlDeviceGetMigMode) X(nvmlDeviceGetMemoryInfo_v2) X(nvmlDeviceGetUtilizationRates)         \
    X(nvmlDeviceGetFanSpeed) X(nvmlDeviceGetTemperature) X(nvmlDeviceGetFieldValues)
/* clang-format on */

typedef struct nvml_api {
    NVML_FUNCTIONS(NVIDIA_SLOT)
    NVML_OPTIONAL_FUNCTIONS(NVIDIA_SLOT)
} nvml_api;

/* Whether an optional function exists, and succeeds with these arguments. */
#define NVML_ASK(nvml, name, ...) ((nvml)->name && (nvml)->name(__VA_ARGS__) == NVML_SUCCESS)

/* After success, call `nvmlShutdown`. */
levin_status nvml_open(nvml_api *self, levin_error *error);

enum { COUNT_UNKNOWN = -1 };

/* How many devices CUDA will show, given the value of CUDA_VISIBLE_DEVICES or NULL. The answer is
 * COUNT_UNKNOWN if NVML fails to count, or if a card is split by MIG, where it depends on the
 * driver's version. */
int32_t nvml_count_visible(const nvml_api *self, const char *visible);

#endif
