/* Decides what a run starts from, and so whether it resumes.
 *
 * The first of these that applies wins: the run of a job that its scheduler has restarted;
 * --ckpt-path; the weights that an earlier library call cached; --init-weights; the seed. A
 * checkpoint then supplies the options that define the model and, on a resume, the training. */
#ifndef LEVIN_CORE_RESUME_H
#define LEVIN_CORE_RESUME_H

#include "core/checkpoint/metadata.h"
#include "core/checkpoint/run_search.h"
#include "core/config/config.h"

#include <levin/environment.h>

/* Starts zeroed, and is constant once it has been found. */
typedef struct resume_source {
    const safetensors *checkpoint; /* `opened`, the cached weights, or NULL. */
    training_state saved;          /* The checkpoint's. */
    safetensors opened, init_weights;
    bool resumes; /* Training goes on from the checkpoint's position. */
    const char
        *split_option; /* An option that the user changed, and with it --val-split's choice. */
    json_t *command;   /* This command, as run_record.h describes it. */
    run_folder folder; /* The run that is continued, or an empty path. */
    bool is_finished;  /* This command ran to its end before the job was restarted. */
    bool is_inferred;  /* A restarted job took that run as its own although its options differ. */
} resume_source;

/* `cached` may be NULL. The process that is to run rank 0 locks a run before it reads it. */
levin_status resume_source_find(resume_source *self, const run_config *config,
                                const plugin_context *context, const levin_task *task,
                                const safetensors *cached, levin_error *error);
void resume_source_close(resume_source *self);

/* The --init-weights that the run began with, however often it has been resumed; or NULL. */
static inline const char *resume_init_weights(const resume_source *self, const run_config *config)
{
    return self->resumes ? self->saved.init_weights
                         : options_portable(config->options, "init-weights");
}

/* Gives a new plugin its saved state: any plugin on a resume, and otherwise the model and the data.
 */
levin_status resume_restore_plugin(const resume_source *self, const instance *plugin,
                                   levin_error *error);
/* Whether a set's content is that of the checkpoint's training data, by checksum if both have one.
 */
bool resume_is_same_data(const resume_source *self, const levin_dataset *set);
/* Refuses to resume in the middle of an epoch of other data, and warns between epochs. */
levin_status resume_check_data(const resume_source *self, const levin_dataset *train,
                               const levin_host *host, levin_error *error);

#endif
