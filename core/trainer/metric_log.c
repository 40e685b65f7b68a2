#include "core/trainer/metric_log.h"
#include "core/config/config.h"
#include "core/config/declared.h"
#include "core/config/json.h"
#include "core/config/names.h"

#include <levin/logger.h>
#include <math.h>

static const levin_logger *logger_at(const metric_log *self, size_t index)
{
    return self->loggers[index]->table;
}

/* A logger's own options are left out, so an address with a password is never sent anywhere. So is
 * the default batch size where a global one replaces it. */
static bool is_hyperparameter(const options *set, const char *name)
{
    if (option_role(name) & (OPTION_OF_MODEL | OPTION_OF_TRAINING))
        return true;
    const bool applies = options_get(set, name)->source != LEVIN_FROM_DEFAULT ||
                         !options_get(set, "global-batch-size")->text;
    return applies &&
           names_include("batch-size|accumulate-grad-batches|global-batch-size|max-epochs|"
                         "max-steps|limit-train-batches|init-weights",
                         '|', name);
}

/* `list` points into `texts`, a JSON array. */
static levin_status list_hyperparameters(const options *set, json_t *texts, buffer *list,
                                         levin_error *error)
{
    for (const declaration *each = NULL; (each = options_next_declared(set, each));) {
        const char *name = each->schema.name, *text = options_portable(set, name);
        if (!text || !is_hyperparameter(set, name) || !text_is_utf8(name))
            continue;
        json_t *valid = json_text(text);
        if (json_array_append_new(texts, valid) != 0)
            return out_of_memory(error);
        const bool is_number =
            each->schema.type == LEVIN_OPTION_INTEGER || each->schema.type == LEVIN_OPTION_REAL;
        const levin_hyperparameter item = {name, json_string_value(valid),
                                           is_number ? options_get(set, name)->real : NAN};
        LEVIN_TRY(buffer_append(list, &item, sizeof item, error));
    }
    return LEVIN_OK;
}

static levin_status log_hyperparameters(const instance *logger, const options *set,
                                        levin_error *error)
{
    const levin_logger *table = logger->table;
    if (!table->hyperparameters)
        return LEVIN_OK;
    json_t *texts = json_array();
    buffer list = {0};
    levin_status status = list_hyperparameters(set, texts, &list, error);
    if (status == LEVIN_OK)
        status = table->hyperparameters(logger->self, (const levin_hyperparameter *)list.data,
                                        (uint32_t)json_array_size(texts), error);
    buffer_free(&list);
    json_decref(texts);
    return status;
}

levin_status metric_log_open(metric_log *self, instance *const *loggers, size_t count,
                             const options *set, levin_error *error)
{
    self->loggers = loggers;
    for (; self->logger_count < count; self->logger_count++) {
        const instance *logger = loggers[self->logger_count];
        LEVIN_TRY(log_hyperparameters(logger, set, error));
        LEVIN_TRY(logger_at(self, self->logger_count)->open(logger->self, error));
    }
    return LEVIN_OK;
}

void metric_log_finish(const metric_log *self, bool stopped)
{
    for (size_t i = 0; i < self->logger_count; i++)
        if (logger_at(self, i)->finish)
            logger_at(self, i)->finish(self->loggers[i]->self, stopped);
}

levin_status metric_log_flush(const metric_log *self, levin_error *error)
{
    for (size_t i = 0; i < self->logger_count; i++)
        if (logger_at(self, i)->flush)
            LEVIN_TRY(logger_at(self, i)->flush(self->loggers[i]->self, error));
    return LEVIN_OK;
}

levin_status metric_log_publish(metric_log *self, process_group *group, int64_t step, int64_t epoch,
                                levin_error *error)
{
    metrics merged = {0};
    buffer values = {0};
    levin_status status = metrics_merge(&self->pending, group, &merged, error);
    metrics_clear(&self->pending);
    const uint32_t count = (uint32_t)metrics_count(&merged);
    for (size_t i = 0; status == LEVIN_OK && i < count; i++) {
        const metric *item = metrics_at(&merged, i);
        const int measured = item->weight != 0;
        const levin_metric value = {item->name, measured ? item->sum / item->weight : NAN,
                                    item->weight};
        if (measured)
            status = metrics_set(&self->latest, value.name, value.value, error);
        if (status == LEVIN_OK)
            status = buffer_append(&values, &value, sizeof value, error);
    }
    const levin_record record = {sizeof record, count, (const levin_metric *)values.data, step,
                                 epoch};
    for (size_t i = 0; status == LEVIN_OK && count > 0 && i < self->logger_count; i++)
        status = logger_at(self, i)->write(self->loggers[i]->self, &record, error);
    buffer_free(&values);
    metrics_free(&merged);
    return status;
}

levin_status metric_log_save(const metric_log *self, process_group *group, json_t *metadata,
                             levin_error *error)
{
    metrics pending = {0};
    levin_status status = metrics_merge(&self->pending, group, &pending, error);
    if (status == LEVIN_OK)
        status = metadata_put(
            metadata, "metrics",
            json_pack("{sososo*so*}", "latest", metrics_to_json(&self->latest), "pending",
                      metrics_to_json(&pending), "step",
                      metrics_count(&self->step) ? metrics_to_json(&self->step) : NULL, "epoch",
                      metrics_count(&self->epoch) ? metrics_to_json(&self->epoch) : NULL),
            error);
    metrics_free(&pending);
    return status;
}

levin_status metric_log_restore(metric_log *self, const safetensors *checkpoint, levin_error *error)
{
    json_t *json = NULL;
    LEVIN_TRY(metadata_get(checkpoint, "metrics", &json, error));
    levin_status status = metrics_from_json(&self->latest, json_object_get(json, "latest"), error);
    if (status == LEVIN_OK)
        status = metrics_from_json(&self->pending, json_object_get(json, "pending"), error);
    if (status == LEVIN_OK)
        status = metrics_from_json(&self->step, json_object_get(json, "step"), error);
    if (status == LEVIN_OK)
        status = metrics_from_json(&self->epoch, json_object_get(json, "epoch"), error);
    json_decref(json);
    return status;
}
