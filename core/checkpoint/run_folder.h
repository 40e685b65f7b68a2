/* A run's folder, ROOT/levin_logs[/NAME]/version_N, as rank 0 holds it.
 *
 * The folder is opened once, and the core writes through that descriptor, so it never writes into
 * another folder that has taken the path. Two things keep runs apart. The lock, an flock on .lock,
 * is taken before the checkpoints are read. The claim, the run's name written into .lock, is
 * checked before each checkpoint is put in place: where locks do not reach across machines, the
 * run that claimed last goes on, and the other stops. */
#ifndef LEVIN_CORE_RUN_FOLDER_H
#define LEVIN_CORE_RUN_FOLDER_H

#include "core/checkpoint/checkpoint.h"
#include "sdk/support/files.h"

#include <stdbool.h>

#define RUN_CHECKPOINTS "checkpoints"
#define RUN_LAST "last.safetensors"
#define RUN_PREVIOUS "previous.safetensors"
#define RUN_OPTIONS "hparams.yaml"
#define RUN_LOCK ".lock"

/* Starts zeroed. Ranks other than 0 have only the path. */
typedef struct run_folder {
    char path[PATH_MAX];
    bool is_locked; /* The descriptors are open. */
    int descriptor, lock;
    char claim[160]; /* "HOST pid N", a line end and the time; empty before the claim. */
} run_folder;

/* Opens and locks the folder at `self->path`. It waits up to `seconds` for a holder on another
 * machine, whose lock may outlive it, and a few seconds for one on this machine. */
levin_status run_folder_lock(run_folder *self, double seconds, const levin_host *host,
                             levin_error *error);
/* Makes `self` a second holder of the same folder and lock. */
levin_status run_folder_share(run_folder *self, const run_folder *from, levin_error *error);
/* Releases the lock. The path stays. */
void run_folder_unlock(run_folder *self);
/* Whether a run holds the lock of the folder at `path`. */
bool run_folder_is_in_use(const char *path);

levin_status run_folder_claim(run_folder *self, levin_error *error);
/* Fails if another run has claimed the folder since. */
levin_status run_folder_check_claim(const run_folder *self, levin_error *error);
/* Keeps `path` leading to the folder, for plugins, which write by path: it follows a folder that
 * was moved, and fails if it was removed. Does nothing without the lock. */
levin_status run_folder_follow(run_folder *self, const levin_host *host, levin_error *error);

levin_status run_checkpoint_path(const char *run, const char *name, char path[PATH_MAX],
                                 levin_error *error);
/* Starts to write checkpoints/`name`. */
levin_status run_folder_stage(const run_folder *self, const char *name, staged_file *file,
                              levin_error *error);
/* Fails unless a checkpoint of `size` bytes can be written. */
levin_status run_folder_check_room(const run_folder *self, uint64_t size, levin_error *error);

/* run_inherit.c. If a checkpoint lies in a run's folder, copies that run's logs: the files whose
 * names match one of the `patterns`, each of which ends with a zero byte. */
levin_status run_inherit_logs(const run_folder *self, const char *checkpoint,
                              const buffer *patterns, levin_error *error);
/* Makes checkpoints/, which marks a run that can be continued. It appears with a copy of `origin`
 * as last.safetensors, unless that is NULL. */
levin_status run_make_checkpoints(const run_folder *self, const safetensors *origin,
                                  levin_error *error);

#endif
