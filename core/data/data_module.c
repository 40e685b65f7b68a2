#include "core/data/data_module.h"
#include "sdk/support/integers.h"

#include <inttypes.h>
#include <string.h>

static const char *const PART_NAMES[] = {"training", "validation", "test", "input"};

static int same_shape(const levin_tensor *a, const levin_tensor *b)
{
    return a->type == b->type && a->rank == b->rank &&
           memcmp(a->shape, b->shape, (size_t)a->rank * sizeof *a->shape) == 0;
}

/* A plugin's own check gives a better message, but the model must be safe from a plugin without
 * one. */
static levin_status check_schema(const levin_schema *found, const levin_schema *wanted,
                                 int32_t part, const char *name, levin_error *error)
{
    if (part != LEVIN_PART_PREDICT && found->target.type == 0)
        return levin_fail(error, LEVIN_INVALID, "%s has no targets.", name);
    if (!wanted)
        return LEVIN_OK;
    const char *fault = NULL;
    if (!same_shape(&found->input, &wanted->input) || found->vocabulary > wanted->vocabulary)
        fault = "inputs";
    else if (part != LEVIN_PART_PREDICT &&
             (!same_shape(&found->target, &wanted->target) || found->classes > wanted->classes))
        fault = "targets";
    if (!fault)
        return LEVIN_OK;
    return levin_fail(error, LEVIN_INVALID,
                      "the %s %s in %s differ in type, shape or range from those that the model "
                      "was built for.",
                      PART_NAMES[part], fault, name);
}

/* `request` has what all parts have in common. */
static levin_status open_part(data_module *self, levin_data_request request, int32_t part,
                              bool required, levin_error *error)
{
    const char *own = part == LEVIN_PART_TRAIN ? NULL : data_option(self->config, part)->text;
    const char *name = own ? own : self->config->data.text;
    const instance *data = self->plugins[self->plugins[part] ? part : 0];
    request.part = part;
    request.path = registry_lookup(self->context->plugins, LEVIN_KIND_DATA, name) ? NULL : name;
    request.any_part = own || (required && part != LEVIN_PART_TRAIN);
    subset *opened = &self->parts[part];
    *opened = (subset){.data = data, .set = {.struct_size = sizeof opened->set}};
    LEVIN_TRY(((const levin_data *)data->table)->open(data->self, &request, &opened->set, error));
    opened->count = opened->set.count;
    if (opened->count > 0)
        return check_schema(&opened->set.schema, request.expected, part, name, error);
    if (required || own)
        return levin_fail(error, LEVIN_INVALID, "%s has no %s samples.", name, PART_NAMES[part]);
    return LEVIN_OK;
}

/* Files are often sorted by class, so a shuffled run holds out a random part, and not the tail. */
static levin_status split_validation(data_module *self, levin_error *error)
{
    subset *train = &self->parts[LEVIN_PART_TRAIN];
    const int64_t held = config_portion(&self->config->val_split, train->count);
    if (held >= train->count)
        return levin_fail(error, LEVIN_INVALID,
                          "--val-split=%s leaves none of the %" PRId64 " samples to train on.",
                          self->config->val_split.text, train->count);
    train->permuted = (int)self->config->shuffle;
    train->count -= held;
    self->parts[LEVIN_PART_VALIDATION] =
        (subset){train->data, train->set, train->count, held, train->permuted};
    return LEVIN_OK;
}

static levin_status open_validation(data_module *self, levin_data_request request,
                                    levin_error *error)
{
    const levin_value *split = &self->config->val_split, *file = &self->config->val_data;
    const bool trains = self->config->trains;
    if (split->real > 0 && file->text && split->source == file->source)
        return levin_fail(error, LEVIN_INVALID, "give --val-split or --val-data, not both.");
    if (split->real > 0 && file->text && trains)
        return levin_fail(error, LEVIN_INVALID,
                          "the checkpoint validates on --val-split=%s. To use --val-data instead, "
                          "and train on the held-out samples too, add --val-split=0.",
                          split->text);
    if (split->real == 0 || file->text)
        return open_part(self, request, LEVIN_PART_VALIDATION, !trains, error);

    const subset *train = &self->parts[LEVIN_PART_TRAIN];
    if (train->count == 0)
        LEVIN_TRY(open_part(self, request, LEVIN_PART_TRAIN, false, error));
    /* A checkpoint's split is of the data that it was trained on, not of a new file. */
    if (train->count == 0 || (split->source == LEVIN_FROM_CHECKPOINT && !trains &&
                              self->source->saved.fingerprint != train->set.fingerprint))
        return open_part(self, request, LEVIN_PART_VALIDATION, !trains, error);
    if (self->source->split_option && !trains)
        return levin_fail(error, LEVIN_INVALID,
                          "another --%s than the checkpoint's would make --val-split hold out "
                          "samples that were trained on. Drop the option.",
                          self->source->split_option);
    return split_validation(self, error);
}

static levin_data_request request_for(const instance *model, const levin_schema *expected)
{
    const levin_model *table = model->table;
    return (levin_data_request){.struct_size = sizeof(levin_data_request),
                                .context = table->context ? table->context(model->self) : 0,
                                .expected = expected,
                                .takes_fields = (table->flags & LEVIN_MODEL_TAKES_FIELDS) != 0};
}

levin_status data_module_open_main(data_module *self, const instance *model,
                                   const levin_schema *expected, levin_error *error)
{
    const int32_t part = data_main_part(self->config);
    if (!self->plugins[0])
        return LEVIN_OK;
    if (part == LEVIN_PART_VALIDATION)
        return open_validation(self, request_for(model, expected), error);
    return open_part(self, request_for(model, expected), part, true, error);
}

/* The global batch decides the result. The micro-batch only bounds how much is computed at once. */
static levin_status size_batches(data_module *self, levin_error *error)
{
    const levin_value *size = &self->config->batch_size, *global = &self->config->global_batch_size;
    const levin_value *accumulation = &self->config->accumulate_grad_batches;
    const int64_t world = self->context->services.run->world_size;
    int64_t asked = 0;
    if (__builtin_mul_overflow(size->integer * accumulation->integer, world, &asked))
        return levin_fail(error, LEVIN_INVALID, "--batch-size=%s is too large.", size->text);
    self->global_batch = asked = global->text ? global->integer : asked;
    int64_t micro = size->source != LEVIN_FROM_DEFAULT ? size->integer : INT64_MAX;

    const resume_source *source = self->source;
    const bool micro_given =
        size->source != LEVIN_FROM_DEFAULT || accumulation->source != LEVIN_FROM_DEFAULT;
    const bool any_given = micro_given || global->text;
    if (source->resumes || (source->checkpoint && !any_given && !self->config->trains)) {
        if (global->source != LEVIN_FROM_USER)
            self->global_batch = source->saved.global_batch;
        if (!micro_given)
            micro = source->saved.micro_batch;
        if (self->global_batch != asked && any_given)
            levin_say(&self->context->services, LEVIN_NOTE,
                      "keeping the checkpoint's global batch of %" PRId64 ", not %" PRId64
                      ". --global-batch-size changes it.",
                      self->global_batch, asked);
    }
    self->requested_micro_batch =
        min_i64(micro, divide_up(divide_up(self->global_batch, world), accumulation->integer));
    /* No buffer need be larger than a rank's share of the largest part. */
    int64_t largest = 1;
    for (int part = 0; part < PART_COUNT; part++)
        largest = max_i64(largest, self->parts[part].count);
    self->micro_batch = min_i64(self->requested_micro_batch, divide_up(largest, world));
    if (!source->resumes)
        return LEVIN_OK;
    return config_record(self->config, "global-batch-size", self->global_batch,
                         LEVIN_FROM_CHECKPOINT, error);
}

levin_status data_module_open_rest(data_module *self, const instance *model,
                                   const levin_schema *expected, levin_error *error)
{
    if (self->config->trains) {
        LEVIN_TRY(open_validation(self, request_for(model, expected), error));
        LEVIN_TRY(open_part(self, request_for(model, expected), LEVIN_PART_TEST, false, error));
    }
    return size_batches(self, error);
}

levin_status data_module_start_loader(const data_module *self, int32_t part, int64_t first,
                                      int64_t end, device *target, loader **started,
                                      levin_error *error)
{
    const levin_run *run = self->context->services.run;
    const loader_config config = {
        .subset = &self->parts[part],
        .sampler = {{self->global_batch, self->micro_batch, run->rank, run->world_size},
                    first,
                    end},
        .seed = (uint64_t)self->config->seed,
        .epoch = part == LEVIN_PART_TRAIN ? run->epoch : 0,
        .shuffled = part == LEVIN_PART_TRAIN && self->config->shuffle,
        .with_targets = part != LEVIN_PART_PREDICT,
        .workers = (int32_t)self->config->num_workers,
    };
    return loader_start(&config, target, started, error);
}
