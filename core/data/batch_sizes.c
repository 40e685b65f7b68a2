/* Decides the global batch and the micro-batch.
 *
 * If samples are independent, the global batch alone decides the result, and the micro-batch only
 * bounds how much a rank computes at once. If they are coupled, both decide it, so neither may
 * follow the number of ranks. */
#include "core/data/data_module.h"

#include <inttypes.h>

static bool is_given(const levin_value *option)
{
    return option->source != LEVIN_FROM_DEFAULT;
}

/* Whether the sizes start from the checkpoint's. An evaluation that names any size has its own. */
static bool follows_checkpoint(const data_module *self)
{
    const run_config *config = self->config;
    return self->source->resumes ||
           (self->source->checkpoint && !config->trains && !is_given(&config->batch_size) &&
            !is_given(&config->accumulate_grad_batches) && !config->global_batch_size.text);
}

static levin_status size_global_batch(data_module *self, levin_error *error)
{
    const levin_value *size = &self->config->batch_size, *global = &self->config->global_batch_size;
    const levin_value *accumulation = &self->config->accumulate_grad_batches;
    int64_t asked = 0;
    if (__builtin_mul_overflow(size->integer * accumulation->integer,
                               self->context->services.run->world_size, &asked))
        return levin_fail(error, LEVIN_INVALID, "--batch-size=%s is too large.", size->text);
    self->global_batch = asked = global->text ? global->integer : asked;
    if (follows_checkpoint(self) && global->source != LEVIN_FROM_USER)
        self->global_batch = self->source->saved.global_batch;
    if (self->global_batch != asked && (is_given(size) || is_given(accumulation) || global->text))
        levin_say(&self->context->services, LEVIN_NOTE,
                  "keeping the checkpoint's global batch of %" PRId64 ", not %" PRId64
                  ". --global-batch-size changes it.",
                  self->global_batch, asked);
    return LEVIN_OK;
}

static int64_t independent_micro_batch(const data_module *self)
{
    const levin_value *size = &self->config->batch_size;
    const levin_value *accumulation = &self->config->accumulate_grad_batches;
    const int64_t share = divide_up(self->global_batch, self->context->services.run->world_size);
    int64_t micro = is_given(size) ? size->integer : INT64_MAX;
    if (follows_checkpoint(self) && !is_given(size) && !is_given(accumulation))
        micro = self->source->saved.micro_batch;
    return min_i64(micro, divide_up(share, accumulation->integer));
}

/* A resumed run often has another --batch-size only to suit another number of ranks. So it replaces
 * the checkpoint's only together with --global-batch-size. */
static int64_t coupled_micro_batch(const data_module *self)
{
    const levin_value *size = &self->config->batch_size;
    const int64_t asked = min_i64(size->integer, self->global_batch);
    if (!follows_checkpoint(self))
        return asked;
    const int64_t saved = min_i64(self->source->saved.micro_batch, self->global_batch);
    if (!is_given(size) || asked == saved)
        return saved;
    const bool replaces = self->config->global_batch_size.source == LEVIN_FROM_USER;
    if (replaces)
        levin_say(&self->context->services, LEVIN_WARNING,
                  "--batch-size=%s replaces the checkpoint's %" PRId64 ", and the model's samples "
                  "are coupled, so this is no exact resume.",
                  size->text, saved);
    else
        levin_say(&self->context->services, LEVIN_NOTE,
                  "keeping the checkpoint's --batch-size=%" PRId64 ", not %s, because the model's "
                  "samples are coupled. To change it, give --global-batch-size too.",
                  saved, size->text);
    return replaces ? asked : saved;
}

levin_status data_module_size_batches(data_module *self, levin_error *error)
{
    LEVIN_TRY(size_global_batch(self, error));
    const bool coupled = data_module_coupling(self) != NULL;
    self->requested_micro_batch =
        coupled ? coupled_micro_batch(self) : independent_micro_batch(self);
    /* No buffer need be larger than what one rank can get of the largest part. */
    int64_t largest = 1;
    for (int part = 0; part < PART_COUNT; part++)
        largest = max_i64(largest, self->parts[part].count);
    if (!coupled)
        largest = divide_up(largest, self->context->services.run->world_size);
    self->micro_batch = min_i64(self->requested_micro_batch, largest);
    if (!self->source->resumes)
        return LEVIN_OK;
    if (coupled)
        LEVIN_TRY(config_record(self->config, "batch-size", self->requested_micro_batch,
                                LEVIN_FROM_CHECKPOINT, error));
    return config_record(self->config, "global-batch-size", self->global_batch,
                         LEVIN_FROM_CHECKPOINT, error);
}
