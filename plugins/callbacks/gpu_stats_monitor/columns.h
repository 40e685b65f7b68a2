/* Names a table of readings, a row for each GPU, as Lightning's GPUStatsMonitor did. */
#ifndef LEVIN_GPU_STATS_COLUMNS_H
#define LEVIN_GPU_STATS_COLUMNS_H

#include <levin/host.h>
#include <math.h>

typedef struct gpu_key {
    const char *name, *unit;
} gpu_key;

typedef struct gpu_readings {
    const unsigned *ids;
    const gpu_key *keys;
    const double *rows; /* [id_count, row_length]. NaN where a card has no such value. */
    size_t id_count, key_count, row_length; /* Values after the last key are passed over. */
} gpu_readings;

/* Ids repeat from one machine to the next, so those after the first say where they are. */
static inline levin_status gpu_readings_log(const gpu_readings *table, const levin_host *host,
                                            levin_error *error)
{
    char node[32] = "", name[128];
    if (host->run->node_rank > 0)
        (void)snprintf(node, sizeof node, "node: %d/", host->run->node_rank);
    for (size_t row = 0; row < table->id_count; row++)
        for (size_t key = 0; key < table->key_count; key++) {
            const double value = table->rows[row * table->row_length + key];
            (void)snprintf(name, sizeof name, "%sgpu_id: %u/%s (%s)", node, table->ids[row],
                           table->keys[key].name, table->keys[key].unit);
            LEVIN_TRY(host->log(host, name, isnan(value) ? 0 : value, isnan(value) ? 0 : 1, error));
        }
    return LEVIN_OK;
}

#endif
