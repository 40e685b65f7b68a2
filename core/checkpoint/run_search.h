/* Finds runs under ROOT/levin_logs, and checkpoints in a run. Only a run with a checkpoints folder
 * is found. A folder or file that cannot be read is an error: taking it for absent or damaged would
 * start a long run all over again. */
#ifndef LEVIN_CORE_RUN_SEARCH_H
#define LEVIN_CORE_RUN_SEARCH_H

#include "core/checkpoint/run_record.h"

/* The newest run, or an empty path. `needs_checkpoint` passes over runs that have none yet. */
levin_status run_find_newest(const char *root, bool needs_checkpoint, char folder[PATH_MAX],
                             levin_error *error);
/* The run of a restarted job that best matches its command. Of several that the very same command
 * made it is the oldest, so that a script meets them in their order; otherwise the newest. */
levin_status run_find_own(const char *root, const json_t *command, char folder[PATH_MAX],
                          run_match *match, levin_error *error);
/* Makes the next version_N, even while other runs do the same. */
levin_status run_create(const char *root, char folder[PATH_MAX], levin_error *error);

/* Opens a run's newest whole checkpoint, and warns of each damaged one that it skips. `file` stays
 * zeroed if the run has no checkpoint yet. It is an error if it has only damaged ones. */
levin_status run_open_newest(const run_folder *run, const levin_host *host, safetensors *file,
                             levin_error *error);
/* Fails if the run has saved since `run_open_newest` gave `resumed`. Otherwise renames the damaged
 * checkpoints that were skipped, so that they never take the place of a good one. */
levin_status run_confirm_newest(const run_folder *run, const safetensors *resumed,
                                levin_error *error);

#endif
