/* A data plugin on its own: one rank, real options, and no trainer. */
#ifndef LEVIN_TESTS_DATA_RIG_H
#define LEVIN_TESTS_DATA_RIG_H

#include "core/config/options.h"

#include <levin/data.h>

/* Starts zeroed, but for what the caller sets first. */
typedef struct data_rig {
    levin_host host;
    const levin_plugin *plugin; /* The caller's to set. */
    uint64_t share_limit;       /* Likewise; 0 for none. */
    int verbose;                /* Likewise: whether notes go to standard error. */
    const levin_data *data;
    void *self;
    options *options;
    struct shared_block *blocks;
} data_rig;

levin_status rig_create(data_rig *rig, int count, char *const *arguments, levin_error *error);
/* Creates the plugin anew from its saved state, as a run that starts from a checkpoint does. */
levin_status rig_restart(data_rig *rig, levin_error *error);
void rig_destroy(data_rig *rig);

/* One sample, in memory that the caller frees. `*target` is NULL if the set has no targets. */
levin_status rig_sample(const data_rig *rig, const levin_dataset *dataset, int64_t index,
                        void **input, void **target, levin_error *error);

#endif
