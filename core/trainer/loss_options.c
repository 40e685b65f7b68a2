#include "core/trainer/loss_options.h"
#include "core/trainer/tally_metrics.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static loss_kind loss_named(const char *name)
{
    static const char *const names[] = {[LOSS_AUTO] = "auto",
                                        [LOSS_CROSS_ENTROPY] = "cross_entropy",
                                        [LOSS_MSE] = "mse",
                                        [LOSS_L1] = "l1",
                                        [LOSS_BCE] = "bce"};
    loss_kind kind = LOSS_BCE;
    while (kind != LOSS_AUTO && strcmp(name, names[kind]) != 0)
        kind--;
    return kind;
}

void loss_options_describe(model_data *data, const run_config *config)
{
    const bool has_loss =
        config->command != LEVIN_COMMAND_PREDICT && config->command != LEVIN_COMMAND_EXPORT;
    data->loss = loss_named(config->loss);
    data->smoothing = has_loss ? config->label_smoothing.real : 0;
    data->weighs_classes = has_loss && config->class_weights.count > 0;
    data->wants_scores = has_loss ? SCORES_FOR_ONE_LABEL : SCORES_NEVER;
    for (uint32_t i = 0; has_loss && i < config->metrics.count; i++)
        if (tally_metric_named(config->metrics.items[i].text))
            data->wants_scores = SCORES_ALWAYS;
}

static levin_status check_count(const model_spec *spec, const char *option, const levin_value *list,
                                levin_error *error)
{
    if (list->count == spec->class_count)
        return LEVIN_OK;
    return levin_fail(error, LEVIN_INVALID,
                      "--%s needs a number for each of the model's %" PRId64
                      " classes, but has %u.",
                      option, spec->class_count, list->count);
}

/* The lists are in the order in which the classes were trained. */
static const levin_value *item_for(const levin_value *list, const int64_t *order, uint32_t index)
{
    return &list->items[order ? order[index] : index];
}

static levin_status read_weights(const model_spec *spec, const int64_t *order, const char *text,
                                 levin_error *error)
{
    static const levin_option schema = {"class-weights", LEVIN_OPTION_REAL | LEVIN_OPTION_LIST,
                                        NULL, "", "[0,1e9]"};
    levin_value list = {0};
    double total = 0;
    levin_status status = value_parse(&schema, schema.name, text, &list, error);
    if (status == LEVIN_OK)
        status = check_count(spec, schema.name, &list, error);
    for (uint32_t i = 0; status == LEVIN_OK && i < list.count; i++)
        total += spec->class_weights[i] = (float)item_for(&list, order, i)->real;
    value_free(&list);
    if (status == LEVIN_OK && total == 0)
        return levin_fail(error, LEVIN_INVALID, "--class-weights are all 0: nothing would train.");
    return status;
}

static levin_status record_counts(const model_spec *spec, const data_module *data,
                                  levin_error *error)
{
    if (!data->config->trains)
        return levin_fail(error, LEVIN_INVALID,
                          "--class-weights=balanced follows the training data, which this command "
                          "does not read. Give --class-counts, or the weights.");
    int64_t *counts = calloc((size_t)spec->class_count, sizeof *counts);
    buffer text = {0};
    levin_status status =
        counts ? data_module_count_classes(data, LEVIN_PART_TRAIN, "--class-weights=balanced",
                                           spec->class_count, counts, error)
               : out_of_memory(error);
    for (int64_t i = 0; status == LEVIN_OK && i < spec->class_count; i++)
        status = buffer_printf(&text, error, "%s%" PRId64, i ? "," : "", counts[i]);
    if (status == LEVIN_OK)
        status =
            options_set(data->config->options, "class-counts", text.data, LEVIN_FROM_PLUGIN, error);
    buffer_free(&text);
    free(counts);
    return status;
}

/* Each class that has samples gets the same total weight, and any other a weight of 1. */
static levin_status balance_weights(const model_spec *spec, const int64_t *order,
                                    const data_module *data, levin_error *error)
{
    const levin_value *counts = &data->config->class_counts;
    if (counts->count == 0)
        LEVIN_TRY(record_counts(spec, data, error));
    LEVIN_TRY(check_count(spec, "class-counts", counts, error));
    double samples = 0, present = 0;
    for (uint32_t i = 0; i < counts->count; i++) {
        samples += counts->items[i].real;
        present += counts->items[i].real > 0;
    }
    for (uint32_t i = 0; i < counts->count; i++) {
        const double count = item_for(counts, order, i)->real;
        spec->class_weights[i] = count > 0 ? (float)(samples / (present * count)) : 1;
    }
    return LEVIN_OK;
}

/* Binary cross-entropy would take standardised targets for probabilities. */
static levin_status check_unscaled(const data_module *data, levin_error *error)
{
    const subset *samples = &data->parts[data_main_part(data->config)];
    const instance *plugin = samples->data;
    const levin_data *table = plugin ? plugin->table : NULL;
    float ends[] = {0, 1};
    if (!table || !table->restore_targets || samples->set.schema.target.type != LEVIN_F32)
        return LEVIN_OK;
    table->restore_targets(plugin->self, ends, 2);
    if (ends[0] == 0 && ends[1] == 1)
        return LEVIN_OK;
    return levin_fail(
        error, LEVIN_INVALID,
        "--loss=bce needs classes, or targets from 0 to 1, but the %s reader rescales "
        "these.",
        plugin->identity->name);
}

levin_status loss_options_complete(const model_spec *spec, const model_classes *classes,
                                   const data_module *data, levin_error *error)
{
    const levin_value *weights = &data->config->class_weights;
    if (spec->data.loss == LOSS_BCE)
        LEVIN_TRY(check_unscaled(data, error));
    if (!spec->class_weights)
        return LEVIN_OK;
    const int64_t *order = spec->class_count == classes->own.count
                               ? model_classes_trained_order(classes, data->config)
                               : NULL;
    return strcmp(weights->text, "balanced") == 0 ? balance_weights(spec, order, data, error)
                                                  : read_weights(spec, order, weights->text, error);
}
