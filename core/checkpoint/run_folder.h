/* The folders that runs leave, ROOT/levin_logs/version_N, and the newest checkpoint among them. */
#ifndef LEVIN_CORE_RUN_FOLDER_H
#define LEVIN_CORE_RUN_FOLDER_H

#include "core/checkpoint/checkpoint.h"

#include <limits.h>

#define RUN_CHECKPOINTS "checkpoints"
#define RUN_LAST "last.safetensors"
#define RUN_PREVIOUS "previous.safetensors"
#define RUN_OPTIONS "hparams.yaml"

typedef struct run_folder {
    char path[PATH_MAX];
    int lock; /* A descriptor, or -1. */
} run_folder;

typedef struct run_search {
    const char *root;
    const char *job;      /* Only a run that this job started or continued; or NULL for any. */
    int needs_checkpoint; /* Pass over runs that have none yet. */
    const levin_host *host;
} run_search;

/* Finds the newest run that keeps checkpoints, and opens its newest whole one, warning of each
 * damaged one. `folder` is empty if there is no such run, and `file` stays zeroed if the run has
 * no checkpoint yet. It is an error if it has only damaged ones. Writes nothing. */
levin_status run_find(const run_search *search, char folder[PATH_MAX], safetensors *file,
                      levin_error *error);

/* Makes the next version_N, even while other runs do the same. */
levin_status run_create(const char *root, char folder[PATH_MAX], levin_error *error);
/* Keeps other runs out of a folder until `*lock` is closed, and notes its job, which may be NULL.
 */
levin_status run_claim(const char *folder, const char *job, int *lock, levin_error *error);
int run_belongs_to(const char *folder, const char *job);
/* Renames the checkpoints that `run_find` passed over for `resumed`, so that they never take the
 * place of a good one. */
void run_set_aside_damaged(const char *folder, const char *resumed);
/* If a checkpoint lies in a run's folder, copies that run's logs into `folder`. */
levin_status run_inherit_logs(const char *folder, const char *checkpoint, levin_error *error);

#endif
