/* Runs a data plugin without a trainer: one rank, with real option parsing. */
#ifndef LEVIN_TESTS_DATA_HARNESS_H
#define LEVIN_TESTS_DATA_HARNESS_H

#include "core/config/options.h"

#include <levin/data.h>

/* Starts zeroed, but for what the caller sets first. */
typedef struct data_harness {
    levin_host host;
    const levin_plugin *plugin; /* Set by the caller. */
    uint64_t share_limit;       /* Set by the caller; 0 for no limit. */
    int verbose;                /* Set by the caller: print notes to standard error. */
    const levin_data *data;
    void *self;
    options *options;
    struct shared_block *blocks;
} data_harness;

levin_status harness_create(data_harness *harness, int count, char *const *arguments,
                            levin_error *error);
/* Creates the plugin anew from its saved state, as a run that starts from a checkpoint does. */
levin_status harness_restart(data_harness *harness, levin_error *error);
void harness_destroy(data_harness *harness);

/* One sample, in memory that the caller frees. `*target` is NULL if the set has no targets. */
levin_status harness_sample(const data_harness *harness, const levin_dataset *dataset,
                            int64_t index, void **input, void **target, levin_error *error);
/* Fills one field for `count` samples, padded to the longest of them, into memory that the caller
 * frees. `*values` receives the number of values per sample. */
levin_status harness_field(const data_harness *harness, const levin_dataset *dataset,
                           uint32_t field, const int64_t *indices, int64_t count, void **batch,
                           int64_t *values, levin_error *error);

#endif
