#include "placement.h"

#include "plugins/common/nvidia/nvml.h"
#include "sdk/support/buffer.h"

#include <stdlib.h>
#include <string.h>

typedef struct rank_place {
    int32_t node;
    int32_t is_confined; /* It may open fewer GPUs than its machine has ranks. */
    char bus[BUS_ID_SIZE];
} rank_place;

/* NVML ignores CUDA_VISIBLE_DEVICES, and lacks only the cards that a cgroup or container hides. */
static int is_confined(const levin_run *run)
{
    nvml_api nvml;
    levin_error ignored;
    if (run->local_size == 1 || nvml_open(&nvml, &ignored) != LEVIN_OK)
        return 0;
    const int32_t cards = nvml_count_visible(&nvml, NULL);
    (void)nvml.nvmlShutdown();
    return cards != COUNT_UNKNOWN && cards < run->local_size;
}

static void warn(const levin_host *host, const rank_place *places, int32_t count)
{
    for (int32_t rank = 0; rank < count; rank++)
        for (int32_t other = 0; other < rank; other++)
            if (places[other].node == places[rank].node &&
                strncmp(places[other].bus, places[rank].bus, BUS_ID_SIZE) == 0) {
                levin_say(host, LEVIN_WARNING,
                          "ranks %d and %d are on one card, at %.*s, which NCCL refuses even for "
                          "two of its MIG instances. Give each rank a card of its own.",
                          other, rank, BUS_ID_SIZE, places[rank].bus);
                return;
            }
    for (int32_t rank = 0; rank < count; rank++)
        if (places[rank].is_confined) {
            levin_say(host, LEVIN_WARNING,
                      "rank %d cannot open the GPUs of the other ranks on its machine, so NCCL may "
                      "fail with \"invalid device ordinal\". Under Slurm, use --gpus-per-node "
                      "rather than --gpus-per-task, or add --gpu-bind=none.",
                      rank);
            return;
        }
}

levin_status placement_check(const levin_host *host, const levin_peers *peers, const driver *cuda,
                             levin_error *error)
{
    rank_place own = {host->run->node_rank, is_confined(host->run)};
    LEVIN_TRY(driver_find_bus(cuda, host->run->device, own.bus, error));
    char key[32];
    (void)snprintf(key, sizeof key, "place %d", peers->rank);
    if (peers->rank != 0)
        return peers->set(peers, key, (levin_bytes){&own, sizeof own}, error);

    rank_place *places = calloc((size_t)peers->size, sizeof *places);
    if (!places)
        return out_of_memory(error);
    places[0] = own;
    levin_status status = LEVIN_OK;
    for (int32_t rank = 1; rank < peers->size && status == LEVIN_OK; rank++) {
        (void)snprintf(key, sizeof key, "place %d", rank);
        status = peers->get(peers, key, &places[rank], &(uint64_t){sizeof *places}, error);
    }
    if (status == LEVIN_OK)
        warn(host, places, peers->size);
    free(places);
    return status;
}
