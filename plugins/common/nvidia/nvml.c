#include "nvml.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_GPUS = 64 };

levin_status nvml_open(nvml_api *self, levin_error *error)
{
    LEVIN_TRY(nvidia_load("libnvidia-ml.so.1",
                          NVML_FUNCTIONS(NVIDIA_NAME) NVML_OPTIONAL_FUNCTIONS(NVIDIA_OPTIONAL_NAME),
                          self, "the NVIDIA driver is not installed", error));
    const nvml_result result = self->nvmlInit_v2();
    if (result != NVML_SUCCESS)
        return levin_fail(error, LEVIN_UNSUPPORTED,
                          "the NVIDIA driver is not installed, or not working (NVML: %s).",
                          self->nvmlErrorString(result));
    return LEVIN_OK;
}

/* A container may list GPUs that it cannot open. CUDA leaves those out, and so does this. */
static int list_gpus(const nvml_api *self, char uuids[MAX_GPUS][NVML_UUID_SIZE])
{
    unsigned listed = 0;
    int count = 0;
    if (self->nvmlDeviceGetCount_v2(&listed) != NVML_SUCCESS)
        return COUNT_UNKNOWN;
    for (unsigned index = 0; index < listed && count < MAX_GPUS; index++) {
        nvml_device device = NULL;
        const nvml_result opened = self->nvmlDeviceGetHandleByIndex_v2(index, &device);
        if (opened == NVML_NO_PERMISSION)
            continue;
        if (opened != NVML_SUCCESS)
            return COUNT_UNKNOWN;
        unsigned split = 0, pending = 0;
        if (NVML_ASK(self, nvmlDeviceGetMigMode, device, &split, &pending) && split)
            return COUNT_UNKNOWN;
        if (self->nvmlDeviceGetUUID(device, uuids[count], NVML_UUID_SIZE) != NVML_SUCCESS)
            uuids[count][0] = '\0';
        count++;
    }
    return count;
}

/* The GPU that an index or the start of a UUID names, or -1. */
static int find_gpu(const char *name, size_t length, char uuids[][NVML_UUID_SIZE], int count)
{
    if (strncmp(name, "GPU-", 4) != 0) {
        char *end = NULL;
        const long index = strtol(name, &end, 10);
        return end != name && index >= 0 && index < count ? (int)index : -1;
    }
    int found = -1;
    for (int index = 0; index < count; index++)
        if (strncmp(uuids[index], name, length) == 0) {
            if (found >= 0)
                return -1;
            found = index;
        }
    return found;
}

/* CUDA reads the list up to its first bad entry, and shows nothing if a GPU is named twice. */
int32_t nvml_count_visible(const nvml_api *self, const char *visible)
{
    char uuids[MAX_GPUS][NVML_UUID_SIZE];
    const int present = list_gpus(self, uuids);
    if (!visible || present <= 0)
        return present;
    if (strstr(visible, "MIG-"))
        return COUNT_UNKNOWN;
    uint64_t named = 0;
    int32_t count = 0;
    while (*visible) {
        visible += strspn(visible, " ");
        const size_t length = strcspn(visible, ",");
        const int index = find_gpu(visible, length, uuids, present);
        if (index < 0)
            break;
        if (named >> index & 1)
            return 0;
        named |= UINT64_C(1) << index;
        count++;
        visible += length + (visible[length] == ',');
    }
    return count;
}
