#include "core/trainer/model_classes.h"

#include "core/config/json.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static const char *name_at(const class_list *self, int64_t index)
{
    return json_string_value(json_array_get(self->names, (size_t)index));
}

/* Returns such as "10 classes (cat, dog, fox, ...)". */
static levin_error describe(const class_list *self)
{
    levin_error text;
    levin_error_set(&text, "%" PRId64 " class%s", self->count, self->count == 1 ? "" : "es");
    for (int64_t i = 0; self->names && i < min_i64(self->count, 4); i++) {
        const size_t used = strlen(text.message);
        (void)snprintf(text.message + used, sizeof text.message - used, "%s%.40s%s",
                       i ? ", " : " (", i == 3 && self->count > 4 ? "..." : name_at(self, i),
                       i + 1 == min_i64(self->count, 4) ? ")" : "");
    }
    return text;
}

/* Data and model plugins name their classes alike. A list with a gap has no names. */
static levin_status ask_plugin(class_list *self, const instance *plugin, int64_t count,
                               const char *(*class_name)(void *, int64_t), levin_error *error)
{
    *self = (class_list){count};
    for (int64_t i = 0; i < count; i++)
        if (!class_name || !class_name(plugin->self, i))
            return LEVIN_OK;
    self->names = count ? json_array() : NULL;
    for (int64_t i = 0; i < count; i++)
        if (json_array_append_new(self->names, json_text(class_name(plugin->self, i))) != 0)
            return out_of_memory(error);
    return LEVIN_OK;
}

static levin_status ask_data(class_list *self, const subset *part, levin_error *error)
{
    const levin_data *table = part->data->table;
    return ask_plugin(self, part->data, part->set.schema.classes, table->class_name, error);
}

static levin_status ask_file(class_list *self, const safetensors *file, levin_error *error)
{
    LEVIN_TRY(metadata_get_classes(file, &self->names, error));
    self->count = (int64_t)json_array_size(self->names);
    return LEVIN_OK;
}

static levin_status ask_weights(class_list *self, const resume_source *source,
                                const instance *model, levin_error *error)
{
    const levin_model *table = model->table;
    const int64_t count = table->classes ? table->classes(model->self) : 0;
    if (count > 0)
        return ask_plugin(self, model, count, table->class_name, error);
    return source->init_weights.path ? ask_file(self, &source->init_weights, error) : LEVIN_OK;
}

/* Returns the index that a name spells, or -1. */
static int64_t as_index(const char *name)
{
    const size_t length = strspn(name, "0123456789");
    return length > 0 && length < 10 && !name[length] ? strtoll(name, NULL, 10) : -1;
}

/* Looks for the name as it is, from `likely` on, and then in any letter case. Returns -1 if the
 * list lacks it. */
static int64_t find_name(const class_list *self, const char *name, int64_t likely)
{
    for (int64_t i = 0; i < self->count; i++)
        if (strcmp(name_at(self, (likely + i) % self->count), name) == 0)
            return (likely + i) % self->count;
    for (int64_t i = 0; i < self->count; i++)
        if (strcasecmp(name_at(self, i), name) == 0)
            return i;
    return -1;
}

static bool has_numbers_as_names(const class_list *self)
{
    for (int64_t i = 0; self->names && i < self->count; i++)
        if (as_index(name_at(self, i)) >= 0)
            return true;
    return false;
}

/* Finds the class of `known` for each one of `found`, and lists the other known ones after those.
 * `rows` has room for twice the known ones. Returns false if some class has no counterpart.
 *
 * Labels that are only numbers are indices, unless the known classes are named by numbers too. */
static bool map_classes(const class_list *found, const class_list *known, int64_t *rows)
{
    if (found->count > known->count)
        return false;
    const bool in_order = !found->names || (!known->names && found->count == known->count);
    const bool takes_indices = !has_numbers_as_names(known);
    int64_t *taken = memset(rows + known->count, 0, (size_t)known->count * sizeof *rows);
    for (int64_t i = 0; i < found->count; i++) {
        rows[i] = in_order ? i : takes_indices ? as_index(name_at(found, i)) : -1;
        if (rows[i] < 0 && known->names)
            rows[i] = find_name(known, name_at(found, i), i);
        if (rows[i] < 0 || rows[i] >= known->count || taken[rows[i]]++)
            return false;
    }
    for (int64_t row = 0, next = found->count; row < known->count; row++)
        if (!taken[row])
            rows[next++] = row;
    return true;
}

/* Sets `*rows` as in model_classes. The caller frees it. */
static levin_status relate(const class_list *found, const class_list *known, int64_t **rows,
                           bool *differ, levin_error *error)
{
    *rows = calloc(2 * (size_t)known->count, sizeof **rows);
    if (!*rows)
        return out_of_memory(error);
    *differ = !map_classes(found, known, *rows);
    for (int64_t i = 0; i < known->count && !*differ; i++)
        if ((*rows)[i] != i)
            return LEVIN_OK;
    free(*rows);
    *rows = NULL;
    return LEVIN_OK;
}

/* Gives the model all the trained classes, in the order of `rows`. */
static levin_status adopt_trained(model_classes *self, levin_error *error)
{
    const class_list *trained = &self->trained;
    if (!trained->names && (!self->own.names || self->own.count == trained->count)) {
        self->own.count = trained->count;
        return LEVIN_OK;
    }
    json_decref(self->own.names);
    self->own = (class_list){trained->count, json_array()};
    for (int64_t i = 0; i < trained->count; i++) {
        const int64_t row = self->rows ? self->rows[i] : i;
        json_t *name =
            trained->names ? json_string(name_at(trained, row)) : json_sprintf("%" PRId64, row);
        if (json_array_append_new(self->own.names, name) != 0)
            return out_of_memory(error);
    }
    return LEVIN_OK;
}

static const char *weights_name(const run_config *config)
{
    return options_portable(config->options, config->init_weights ? "init-weights" : "model");
}

static levin_status choose_for_weights(model_classes *self, const data_module *data,
                                       const instance *model, levin_error *error)
{
    const run_config *config = data->config;
    const subset *part = &data->parts[data_main_part(config)];
    const levin_tensor *target = &part->set.schema.target;
    if (target->type == LEVIN_F32 || levin_tensor_count(target) != 1)
        return LEVIN_OK;
    LEVIN_TRY(ask_weights(&self->trained, data->source, model, error));
    const bool reads_labels = config->trains || config->command == LEVIN_COMMAND_VALIDATE ||
                              config->command == LEVIN_COMMAND_TEST;
    LEVIN_TRY(ask_data(&self->own, part, error));
    if (self->trained.count == 0 || (reads_labels && self->own.count == 0))
        return LEVIN_OK;
    if (!reads_labels)
        return adopt_trained(self, error);
    self->differ = config->trains && self->own.count != self->trained.count;
    if (!self->differ)
        LEVIN_TRY(relate(&self->own, &self->trained, &self->rows, &self->differ, error));
    if (config->trains)
        return LEVIN_OK;
    if (self->differ)
        return levin_fail(
            error, LEVIN_INVALID,
            "%s has %.250s, which are not all among the %.250s that %s was trained for. "
            "Fine-tune it on them with `levin fit`, or rename the data's classes.",
            part->name, describe(&self->own).message, describe(&self->trained).message,
            weights_name(config));
    return adopt_trained(self, error);
}

levin_status model_classes_choose(model_classes *self, const data_module *data,
                                  const instance *model, model_data *described, levin_error *error)
{
    const safetensors *checkpoint = data->source->checkpoint;
    levin_schema *schema = &described->schema;
    LEVIN_TRY(checkpoint ? ask_file(&self->own, checkpoint, error)
                         : choose_for_weights(self, data, model, error));
    if (self->own.count == 0)
        return LEVIN_OK;
    if (checkpoint && self->own.count != schema->classes)
        return levin_fail(error, LEVIN_INVALID, "%s names another number of classes than it has.",
                          checkpoint->path);
    schema->classes = self->own.count;
    /* A model is built with its loss, even to predict for samples that have no targets. */
    if (schema->input.type && !schema->target.type)
        schema->target = levin_tensor_of(NULL, LEVIN_I32, 0, NULL);
    if (!self->own.names)
        return LEVIN_OK;
    described->class_names = self->names = calloc((size_t)self->own.count, sizeof *self->names);
    for (int64_t i = 0; self->names && i < self->own.count; i++)
        self->names[i] = name_at(&self->own, i);
    return self->names ? LEVIN_OK : out_of_memory(error);
}

levin_status model_classes_fit_head(const model_classes *self, const data_module *data,
                                    network *net, weight_source *weights, levin_error *error)
{
    const levin_host *host = &data->context->services;
    const char *source = weights_name(data->config);
    const parameter_range head = network_head(net);
    const class_list trained =
        self->trained.count ? self->trained : (class_list){weights->other_classes};
    const bool is_new = self->differ || weights->other_classes > 0;
    if (head.first == head.end && self->rows)
        return levin_fail(error, LEVIN_INVALID,
                          "%s has the classes in another order than the data, and the model does "
                          "not end in a layer with a row for each, which Levin could reorder.",
                          source);
    if (head.first == head.end && is_new)
        levin_say(host, LEVIN_WARNING,
                  "%s was trained for other classes, but the model does not end in a layer with a "
                  "row for each class, so no head is replaced.",
                  source);
    weights->head_rows = self->rows;
    if (head.first == head.end || !is_new)
        return LEVIN_OK;
    for (uint32_t i = head.first; i < head.end && weights->file; i++)
        weights->entries[i] = NULL;
    network_reset_head(net);
    levin_say(host, LEVIN_NOTE,
              "%s has %.250s and the data has %.250s, so the head (%s) starts anew", source,
              describe(&trained).message, describe(&self->own).message,
              network_spec(net)->parameters[head.first].spec.name);
    return LEVIN_OK;
}

static levin_status check_part(const model_classes *self, const subset *part, class_list *found,
                               levin_error *error)
{
    LEVIN_TRY(ask_data(found, part, error));
    int64_t *rows = NULL;
    bool differ = false;
    LEVIN_TRY(relate(found, &self->own, &rows, &differ, error));
    differ |= rows != NULL;
    free(rows);
    if (differ)
        return levin_fail(error, LEVIN_INVALID,
                          "%s has %.250s, but the model has %.250s, in that order. Give the data "
                          "in the format of the training data, or the model's export as "
                          "--init-weights.",
                          part->name, describe(found).message, describe(&self->own).message);
    return LEVIN_OK;
}

levin_status model_classes_check(const model_classes *self, const data_module *data,
                                 levin_error *error)
{
    /* The main part is what the classes were chosen for, unless a checkpoint has them. */
    const bool is_fixed = data->source->checkpoint;
    if (!self->own.names || (!is_fixed && !data->config->trains))
        return LEVIN_OK;
    for (int32_t part = 0; part < LEVIN_PART_PREDICT; part++) {
        if (data->parts[part].count == 0 || (part == LEVIN_PART_TRAIN && !data->config->trains))
            continue;
        class_list found = {0};
        const levin_status status = check_part(self, &data->parts[part], &found, error);
        json_decref(found.names);
        LEVIN_TRY(status);
    }
    return LEVIN_OK;
}

void model_classes_free(model_classes *self)
{
    json_decref(self->own.names);
    json_decref(self->trained.names);
    free((void *)self->names);
    free(self->rows);
    *self = (model_classes){0};
}
