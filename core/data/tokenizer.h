/* The run's tokenizer. It is the one that --tokenizer names; or else the one in the folder of
 * --model; or else that in the folder of --init-weights, which then becomes the option's value.
 *
 * A checkpoint stores the option and the tokenizer's checksum, and is refused with any other. */
#ifndef LEVIN_CORE_TOKENIZER_H
#define LEVIN_CORE_TOKENIZER_H

#include "core/checkpoint/resume.h"

#include <levin/tokenizer.h>

/* Starts zeroed, and must not move. */
typedef struct run_tokenizer {
    instance *plugin; /* NULL if the run has no tokenizer. */
    levin_tokenizer_info info;
    levin_tokenizer_ref ref;
} run_tokenizer;

levin_status tokenizer_open(run_tokenizer *self, const run_config *config,
                            const plugin_context *context, const resume_source *source,
                            levin_error *error);
/* Opens the one that the value of --tokenizer names, whatever a checkpoint pins. */
levin_status tokenizer_open_named(run_tokenizer *self, const levin_value *option,
                                  const plugin_context *context, levin_error *error);
/* Safe to repeat. */
void tokenizer_close(run_tokenizer *self);

/* NULL if the run has no tokenizer. */
static inline const levin_tokenizer_ref *tokenizer_lend(const run_tokenizer *self)
{
    return self->plugin ? &self->ref : NULL;
}

#endif
