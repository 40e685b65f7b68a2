#include "core/data/data_module.h"

#include "core/data/stratify.h"
#include "sdk/support/integers.h"
#include "sdk/support/plural.h"

#include <inttypes.h>
#include <levin/random.h>
#include <stdlib.h>
#include <string.h>

static const char *const PART_NAMES[] = {"training", "validation", "test", "input"};

/* What every part is opened for. */
typedef struct data_demand {
    const instance *model;
    const model_data *expected; /* NULL if the part is to decide it. */
} data_demand;

static bool takes_fields(const instance *model)
{
    return ((const levin_model *)model->table)->flags & LEVIN_MODEL_TAKES_FIELDS;
}

static levin_data_request request_for(data_demand demand)
{
    const levin_model *table = demand.model->table;
    const model_data *expected = demand.expected;
    return (levin_data_request){
        .struct_size = sizeof(levin_data_request),
        .context = table->context ? table->context(demand.model->self) : 0,
        .expected = expected && expected->schema.input.type ? &expected->schema : NULL,
        .takes_fields = takes_fields(demand.model) && (!expected || expected->field_count > 0)};
}

static levin_status check_part(const subset *opened, data_demand demand, int32_t part,
                               levin_error *error)
{
    const levin_schema *schema = &opened->set.schema;
    const bool with_target = part != LEVIN_PART_PREDICT;
    LEVIN_TRY(fields_check(opened->data, &opened->set, opened->name, error));
    if (!takes_fields(demand.model) && schema->input.type == 0)
        return levin_fail(error, LEVIN_INVALID,
                          "%s has only named fields, but the model %s takes one input and one "
                          "target.",
                          opened->name, demand.model->identity->name);
    if (!takes_fields(demand.model) && with_target && schema->target.type == 0)
        return levin_fail(error, LEVIN_INVALID, "%s has no targets.", opened->name);
    if (!demand.expected)
        return LEVIN_OK;
    return fields_check_schema(&opened->set, demand.expected, with_target, PART_NAMES[part],
                               opened->name, error);
}

static levin_status open_part(data_module *self, data_demand demand, int32_t part, bool required,
                              levin_error *error)
{
    const char *own = part == LEVIN_PART_TRAIN ? NULL : data_option(self->config, part)->text;
    const char *name = own ? own : self->config->data.text;
    const instance *data = self->plugins[own && self->plugins[part] ? part : 0];
    levin_data_request request = request_for(demand);
    request.part = part;
    request.tokenizer = tokenizer_lend(&self->tokenizer);
    request.path = registry_lookup(self->context->plugins, LEVIN_KIND_DATA, name) ? NULL : name;
    request.any_part = own || (required && part != LEVIN_PART_TRAIN);
    subset *opened = &self->parts[part];
    *opened = (subset){.data = data, .name = name, .set = {.struct_size = sizeof opened->set}};
    LEVIN_TRY(((const levin_data *)data->table)->open(data->self, &request, &opened->set, error));
    opened->count = opened->set.count;
    if (opened->count > 0)
        return check_part(opened, demand, part, error);
    if (required || own)
        return levin_fail(error, LEVIN_INVALID, "%s has no %s samples.", name, PART_NAMES[part]);
    return LEVIN_OK;
}

static levin_status stratify_split(data_module *self, subset *train, int64_t held,
                                   levin_error *error)
{
    int32_t *labels = NULL;
    levin_status status = labels_read(train, "--stratify", &labels, error);
    if (status == LEVIN_OK) {
        train->order = self->stratified_order = malloc((size_t)train->count * sizeof(int64_t));
        status = train->order ? stratify(labels, train->count, held, self->stratified_order, error)
                              : out_of_memory(error);
    }
    free(labels);
    return status;
}

/* Files are often sorted by class, so a shuffled run holds out a random part, and not the tail. */
static levin_status split_validation(data_module *self, levin_error *error)
{
    subset *train = &self->parts[LEVIN_PART_TRAIN];
    const int64_t held = config_portion(&self->config->val_split, train->count);
    if (held >= train->count)
        return levin_fail(error, LEVIN_INVALID,
                          "--val-split=%s leaves none of the %" PRId64 " sample%s to train on.",
                          self->config->val_split.text, train->count, plural(train->count));
    train->permuted = (int)self->config->shuffle;
    train->key = levin_random((uint64_t)self->config->seed, SEED_SPLIT);
    if (self->config->stratify)
        LEVIN_TRY(stratify_split(self, train, held, error));
    train->count -= held;
    subset *validation = &self->parts[LEVIN_PART_VALIDATION];
    *validation = *train;
    validation->first = train->count;
    validation->count = held;
    return LEVIN_OK;
}

static levin_status open_validation(data_module *self, data_demand demand, levin_error *error)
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
    if (self->config->stratify && split->real == 0 && !file->text && !self->source->checkpoint)
        return levin_fail(error, LEVIN_INVALID, "--stratify needs --val-split, such as 0.1.");
    if (split->real == 0 || file->text)
        return open_part(self, demand, LEVIN_PART_VALIDATION, !trains, error);

    const subset *train = &self->parts[LEVIN_PART_TRAIN];
    if (train->count == 0)
        LEVIN_TRY(open_part(self, demand, LEVIN_PART_TRAIN, false, error));
    /* A checkpoint's split is of the data that it was trained on, not of a new file. */
    if (train->count == 0 || (split->source == LEVIN_FROM_CHECKPOINT && !trains &&
                              !resume_is_same_data(self->source, &train->set)))
        return open_part(self, demand, LEVIN_PART_VALIDATION, !trains, error);
    if (self->source->split_option && !trains)
        return levin_fail(error, LEVIN_INVALID,
                          "another --%s than the checkpoint's would make --val-split hold out "
                          "samples that were trained on. Drop the option.",
                          self->source->split_option);
    return split_validation(self, error);
}

levin_status data_module_open_main(data_module *self, const instance *model,
                                   const model_data *expected, levin_error *error)
{
    const data_demand demand = {model, expected};
    const int32_t part = data_main_part(self->config);
    if (!self->plugins[0])
        return LEVIN_OK;
    if (part == LEVIN_PART_VALIDATION)
        return open_validation(self, demand, error);
    LEVIN_TRY(open_part(self, demand, part, true, error));
    /* Class weights need the split before the model is built. */
    return self->config->trains && self->config->val_split.real > 0
               ? open_validation(self, demand, error)
               : LEVIN_OK;
}

model_data data_module_describe(const data_module *self, const instance *model)
{
    const levin_dataset *set = &self->parts[data_main_part(self->config)].set;
    const bool named = takes_fields(model);
    return (model_data){.schema = set->schema,
                        .fields = named ? set->fields : NULL,
                        .field_count = named ? set->field_count : 0,
                        .ignores_labels = set->flags & LEVIN_DATASET_IGNORES_LABELS};
}

/* Whether the command runs the model on a part. Some open the training part only for its shapes. */
static bool is_used(const data_module *self, int32_t part)
{
    return self->parts[part].count > 0 && (self->config->trains || part != LEVIN_PART_TRAIN);
}

levin_status data_module_open_rest(data_module *self, const instance *model,
                                   const model_data *expected, levin_error *error)
{
    const data_demand demand = {model, expected};
    if (!self->config->trains)
        return LEVIN_OK;
    if (self->config->val_split.real == 0)
        LEVIN_TRY(open_validation(self, demand, error));
    return open_part(self, demand, LEVIN_PART_TEST, false, error);
}

levin_status data_module_merge_fields(data_module *self, model_data *data, levin_error *difference,
                                      levin_error *error)
{
    const size_t size = data->field_count * sizeof *data->fields;
    self->merged_fields = malloc(size);
    if (!self->merged_fields)
        return out_of_memory(error);
    data->fields = memcpy(self->merged_fields, data->fields, size);
    for (int32_t part = 0; part < PART_COUNT; part++)
        if (is_used(self, part))
            fields_merge(self->merged_fields, data->field_count, &self->parts[part].set,
                         self->parts[part].name, difference);
    return LEVIN_OK;
}

levin_status data_module_count_classes(const data_module *self, int32_t part, const char *wanted_by,
                                       int64_t classes, int64_t *counts, levin_error *error)
{
    const subset *samples = &self->parts[part];
    int32_t *labels = NULL;
    levin_status status = labels_read(samples, wanted_by, &labels, error);
    memset(counts, 0, (size_t)classes * sizeof *counts);
    for (int64_t i = 0; i < samples->count && status == LEVIN_OK; i++)
        if (labels[i] >= classes)
            status = levin_fail(error, LEVIN_INVALID,
                                "sample %" PRId64 " of %s has the label %d, but the model has "
                                "%" PRId64 " classes.",
                                subset_index(samples, i), samples->name, labels[i], classes);
        else if (labels[i] != IGNORED_LABEL)
            counts[labels[i]]++;
    free(labels);
    return status;
}

void data_module_find_coupling(data_module *self, const network *net)
{
    for (int32_t part = 0; part < PART_COUNT; part++)
        if (is_used(self, part))
            self->coupling[part] = network_coupling(net, data_part_mode(part));
}

const char *data_module_coupling(const data_module *self)
{
    for (int32_t part = 0; part < PART_COUNT; part++)
        if (self->coupling[part])
            return self->coupling[part];
    return NULL;
}

int64_t data_module_longest(const data_module *self, const network *net)
{
    const model_data *model = &network_spec(net)->data;
    int64_t longest = 0;
    for (int32_t part = 0; part < PART_COUNT; part++)
        if (is_used(self, part))
            longest = max_i64(longest, fields_longest(&self->parts[part].set, model));
    /* A model with variable axes needs some length even where no data supplies one. */
    return longest ? longest : fields_longest_axis(model->fields, model->field_count);
}

levin_status data_module_bind(data_module *self, const network *net, levin_error *error)
{
    for (int32_t part = 0; part < PART_COUNT; part++) {
        subset *each = &self->parts[part];
        if (is_used(self, part))
            LEVIN_TRY(field_binding_create(&each->binding, &each->set, each->name, net,
                                           data_part_mode(part), error));
    }
    /* One file holds all predictions, so those that follow the length need the same one. */
    field_binding *binding = &self->parts[LEVIN_PART_PREDICT].binding;
    if (binding->longest > 0) {
        const levin_tensor longest = network_prediction(net, binding->longest);
        const levin_tensor shortest = network_prediction(net, 1);
        if (memcmp(longest.shape, shortest.shape, sizeof longest.shape) != 0)
            binding->shortest = binding->longest;
    }
    return LEVIN_OK;
}

void data_module_close(data_module *self)
{
    for (int32_t part = 0; part < PART_COUNT; part++) {
        field_binding_free(&self->parts[part].binding);
        instance_destroy(self->plugins[part]);
        self->plugins[part] = NULL;
    }
    tokenizer_close(&self->tokenizer);
    free(self->merged_fields);
    self->merged_fields = NULL;
    free(self->stratified_order);
    self->stratified_order = NULL;
}

static int32_t count_workers(const data_module *self, const levin_dataset *set)
{
    enum { MOST_BY_DEFAULT = 8 };
    if (!(set->flags & LEVIN_DATASET_SLOW_FILL) ||
        options_get(self->config->options, "num-workers")->source != LEVIN_FROM_DEFAULT)
        return (int32_t)self->config->num_workers;
    return (int32_t)min_i64(self->context->services.run->threads, MOST_BY_DEFAULT);
}

levin_status data_module_start_loader(const data_module *self, int32_t part, int64_t first,
                                      int64_t end, device *target, loader **started,
                                      levin_error *error)
{
    const levin_run *run = self->context->services.run;
    const subset *samples = &self->parts[part];
    const loader_config config = {
        .subset = samples,
        .sampler = {{self->global_batch, self->micro_batch, run->rank, run->world_size,
                     self->coupling[part] && !(samples->set.flags & LEVIN_DATASET_EQUAL_SHARES)},
                    first,
                    end},
        .seed = (uint64_t)self->config->seed,
        .epoch = part == LEVIN_PART_TRAIN ? run->epoch : 0,
        .shuffled = part == LEVIN_PART_TRAIN && self->config->shuffle,
        .part = part,
        .workers = count_workers(self, &samples->set),
    };
    return loader_start(&config, target, started, error);
}
