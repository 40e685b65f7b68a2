/* Which checkpoints are due. Plugins and the loop request them at any time, and the trainer writes
 * them at the end of the step's boundary. Every rank holds the same requests. */
#ifndef LEVIN_CORE_POLICY_H
#define LEVIN_CORE_POLICY_H

#include "core/checkpoint/run_folder.h"

#include <stdbool.h>
#include <string.h>

typedef struct checkpoint_policy {
    bool save_last;
    buffer names;             /* Of the other files to write, each with its zero byte. */
    int64_t last_step;        /* That `last_path` holds, or -1. */
    char last_path[PATH_MAX]; /* This run's last.safetensors, or empty if it has none yet. */
} checkpoint_policy;

static inline levin_status checkpoint_policy_request(checkpoint_policy *self, const char *name,
                                                     levin_error *error)
{
    if (!name[0] || name[0] == '.' || strchr(name, '/') || strcmp(name, RUN_PREVIOUS) == 0)
        return levin_fail(error, LEVIN_FAILED, "a plugin cannot name a checkpoint \"%s\".", name);
    if (strcmp(name, RUN_LAST) != 0)
        return buffer_append(&self->names, name, strlen(name) + 1, error);
    self->save_last = true;
    return LEVIN_OK;
}

#endif
