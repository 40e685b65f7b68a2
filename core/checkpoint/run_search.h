/* Finds runs under ROOT/levin_logs or, with --name, ROOT/levin_logs/NAME, and checkpoints in a run.
 * Only a run with a checkpoints folder is found. A folder or file that cannot be read is an error:
 * taking it for absent or damaged would start a long run all over again. */
#ifndef LEVIN_CORE_RUN_SEARCH_H
#define LEVIN_CORE_RUN_SEARCH_H

#include "core/checkpoint/run_record.h"
#include "core/config/config.h"

/* The folder that holds the versions. Fails if --name cannot be a folder's name. */
levin_status run_logs_folder(const run_config *config, char logs[PATH_MAX], levin_error *error);

/* The newest run, or an empty path. `needs_checkpoint` passes over runs that have none yet. */
levin_status run_find_newest(const run_config *config, bool needs_checkpoint, char folder[PATH_MAX],
                             levin_error *error);
/* The run of a restarted job that best matches its command. Of several that the very same command
 * made it is the oldest, so that a script meets them in their order; otherwise the newest. */
levin_status run_find_own(const run_config *config, const json_t *command, char folder[PATH_MAX],
                          run_match *match, levin_error *error);
/* Makes the next version_N, even while other runs do the same. */
levin_status run_create(const run_config *config, char folder[PATH_MAX], levin_error *error);

/* Visits every run, with or without checkpoints, oldest first. Without --name, those of each name
 * follow the unnamed ones, whose `name` is NULL. */
typedef levin_status (*named_run_visitor)(const char *run, const char *name, void *context,
                                          levin_error *error);
levin_status run_visit_all(const run_config *config, named_run_visitor visit, void *context,
                           levin_error *error);

/* Opens a run's newest whole checkpoint, and warns of each damaged one that it skips. `file` stays
 * zeroed if the run has no checkpoint yet. It is an error if it has only damaged ones. */
levin_status run_open_newest(const run_folder *run, const levin_host *host, safetensors *file,
                             levin_error *error);
/* Fails if the run has saved since `run_open_newest` gave `resumed`. Otherwise renames the damaged
 * checkpoints that were skipped, so that they never take the place of a good one. */
levin_status run_confirm_newest(const run_folder *run, const safetensors *resumed,
                                levin_error *error);

#endif
