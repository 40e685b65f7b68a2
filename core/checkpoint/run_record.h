/* A run folder's origin and identity: the JSON file .run.
 *
 * It names the checkpoint that the run was resumed from, lists the commands that have worked in
 * the folder, and holds the last one's result. A command is described by its job and by the options
 * that the user gave, in three groups: those that define the training, the paths of its inputs, and
 * the rest. A job script may hold several fits, so a restarted one finds its own run by that
 * description, not by the job. */
#ifndef LEVIN_CORE_RUN_RECORD_H
#define LEVIN_CORE_RUN_RECORD_H

#include "core/checkpoint/run_folder.h"
#include "core/config/options.h"

#include <levin/environment.h>

/* How a folder's record relates to a command, from the weakest match to the strongest. */
typedef enum run_match {
    RUN_UNRELATED,
    RUN_SAME_JOB,      /* The job worked here, with another command. */
    RUN_SAME_TRAINING, /* It left the same training unfinished, with other limits, another layout,
                          or inputs that are no longer where they were. */
    RUN_SAME_COMMAND,
    RUN_FINISHED /* The same command, which has done all its work. */
} run_match;

/* Describes the present command, or returns NULL for want of memory. Call it before a checkpoint or
 * a plugin has set any option. */
json_t *run_command_describe(const options *given, const levin_task *task);
/* Whether the command says what to train, by any option of the model or the data. */
bool run_command_names_model(const json_t *command);

/* With `any_job`, the record's commands count whichever job ran them. */
levin_status run_record_match(const char *folder, const json_t *command, bool any_job,
                              run_match *match, levin_error *error);
/* Adds the command, in place of its earlier attempts. `origin` is a checkpoint's path, or NULL to
 * keep the recorded one. `result` says how the command ended, and is NULL at its start. */
levin_status run_record_write(const run_folder *folder, const json_t *command, bool finished,
                              const char *origin, json_t *result, levin_error *error);
/* The last command's result, which is JSON's null if it has not ended; NULL if that is not known.
 */
json_t *run_record_result(const char *folder);

#endif
