/* NVML. Card n reads 100 n more than card 0 in memory and n more in the rest. Only card 0 has a
 * fan, and only card 1 a sensor on its memory. */
#include "standin.h"

#include <atomic>

#pragma GCC visibility push(default)
extern "C" {
#include "plugins/common/nvidia/nvml.h"
}
#pragma GCC visibility pop

using namespace standin;

struct nvml_card {
    unsigned index;
};

namespace
{

enum { INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, NOT_FOUND = 6, DRIVER_NOT_LOADED = 9 };
enum { VERSION_MISMATCH = 25, UNKNOWN_ERROR = 999 };

std::atomic<int> users;
nvml_card cards[] = {{0}, {1}, {2}, {3}, {4}, {5}, {6}, {7}};

unsigned sample(nvml_device device, unsigned base)
{
    require(users > 0, "NVML was used while shut down");
    require(!current, "NVML was sampled on a thread that drives a GPU");
    return base + device->index;
}

} // namespace

nvml_result nvmlInit_v2()
{
    if (quirk("no_driver") || quirk("no_nvml"))
        return DRIVER_NOT_LOADED;
    users++;
    return NVML_SUCCESS;
}

nvml_result nvmlShutdown()
{
    require(users-- > 0, "NVML was shut down once too often");
    return NVML_SUCCESS;
}

const char *nvmlErrorString(nvml_result result)
{
    return result == DRIVER_NOT_LOADED ? "Driver Not Loaded" : "Not Found";
}

nvml_result nvmlDeviceGetCount_v2(unsigned *count)
{
    require(users > 0, "NVML was used while shut down");
    *count = card_count();
    return quirk("nvml_cannot_count") ? (int)UNKNOWN_ERROR : NVML_SUCCESS;
}

nvml_result nvmlDeviceGetHandleByIndex_v2(unsigned index, nvml_device *device)
{
    if (index >= (unsigned)card_count())
        return INVALID_ARGUMENT;
    if (quirk("device_cgroup") && (int)index != visible_cards().at(0))
        return NVML_NO_PERMISSION;
    *device = &cards[index];
    return NVML_SUCCESS;
}

nvml_result nvmlDeviceGetHandleByPciBusId_v2(const char *bus, nvml_device *device)
{
    for (int card = 0; card < card_count(); card++)
        if (card_bus(card) == bus)
            return nvmlDeviceGetHandleByIndex_v2(card, device);
    return NOT_FOUND;
}

nvml_result nvmlDeviceGetIndex(nvml_device device, unsigned *index)
{
    *index = device->index;
    return NVML_SUCCESS;
}

nvml_result nvmlDeviceGetUUID(nvml_device device, char *uuid, unsigned size)
{
    (void)snprintf(uuid, size, "%s", card_uuid((int)device->index).c_str());
    return NVML_SUCCESS;
}

nvml_result nvmlDeviceGetMigMode(nvml_device /*device*/, unsigned *mode, unsigned *pending)
{
    *mode = *pending = 1;
    return quirk("mig") ? (int)NVML_SUCCESS : NOT_SUPPORTED;
}

static nvml_result read_memory(nvml_device device, nvml_memory *memory)
{
    if (memory->version != 0x02000028)
        return VERSION_MISMATCH;
    const unsigned long long reserved = 96, used = 100ULL * sample(device, 10);
    *memory = {memory->version, 4096ULL << 20, reserved << 20, (4096 - reserved - used) << 20,
               used << 20};
    return NVML_SUCCESS;
}

/* dlsym calls this, so a quirk can hide the function. */
extern "C" decltype(&read_memory) resolve_read_memory()
{
    return quirk("old_nvml") ? nullptr : read_memory;
}

[[gnu::ifunc("resolve_read_memory")]] nvml_result nvmlDeviceGetMemoryInfo_v2(nvml_device device,
                                                                             nvml_memory *memory);

nvml_result nvmlDeviceGetUtilizationRates(nvml_device device, nvml_utilization *utilization)
{
    *utilization = {sample(device, 90), sample(device, 40)};
    return NVML_SUCCESS;
}

nvml_result nvmlDeviceGetFanSpeed(nvml_device device, unsigned *percent)
{
    *percent = sample(device, 30);
    return device->index == 0 ? (int)NVML_SUCCESS : NOT_SUPPORTED;
}

nvml_result nvmlDeviceGetTemperature(nvml_device device, int sensor, unsigned *celsius)
{
    *celsius = sample(device, 60);
    return sensor == 0 ? (int)NVML_SUCCESS : INVALID_ARGUMENT;
}

nvml_result nvmlDeviceGetFieldValues(nvml_device device, int count, nvml_field *fields)
{
    static_assert(sizeof(nvml_field) == 40, "as nvmlFieldValue_t");
    for (int i = 0; i < count; i++) {
        fields[i].type = 1;
        fields[i].value.whole = sample(device, 70);
        fields[i].result = fields[i].field == 82 && device->index == 1 ? 0 : NOT_SUPPORTED;
    }
    return NVML_SUCCESS;
}
