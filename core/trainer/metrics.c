#include "core/trainer/metrics.h"
#include "core/config/json.h"

#include <math.h>
#include <string.h>

void metric_name_in_part(char full[METRIC_NAME_SIZE], int32_t part, const char *name)
{
    static const char *const prefixes[] = {"train", "val", "test"};
    (void)snprintf(full, METRIC_NAME_SIZE, "%s_%s", prefixes[part], name);
}

void metrics_free(metrics *self)
{
    buffer_free(&self->items);
}

static metric *find(const metrics *self, const char *name)
{
    for (size_t i = 0; i < metrics_count(self); i++)
        if (strcmp(metrics_at(self, i)->name, name) == 0)
            return metrics_at(self, i);
    return NULL;
}

static levin_status find_or_add(metrics *self, const char *name, metric **found, levin_error *error)
{
    *found = find(self, name);
    if (*found)
        return LEVIN_OK;
    metric added = {0};
    const size_t length = strlen(name);
    if (length == 0 || length >= sizeof added.name || !text_is_utf8(name) ||
        strcmp(name, "step") == 0 || strcmp(name, "epoch") == 0)
        return levin_fail(
            error, LEVIN_FAILED,
            "a plugin logged the metric \"%.200s\". A name is 1 to %zu bytes of UTF-8, "
            "and neither \"step\" nor \"epoch\".",
            name, sizeof added.name - 1);
    memcpy(added.name, name, length);
    LEVIN_TRY(buffer_append(&self->items, &added, sizeof added, error));
    *found = metrics_at(self, metrics_count(self) - 1);
    return LEVIN_OK;
}

levin_status metrics_add(metrics *self, const char *name, double sum, double weight,
                         levin_error *error)
{
    metric *found = NULL;
    LEVIN_TRY(find_or_add(self, name, &found, error));
    found->sum += sum;
    found->weight += weight;
    return LEVIN_OK;
}

levin_status metrics_set(metrics *self, const char *name, double value, levin_error *error)
{
    metric *found = NULL;
    LEVIN_TRY(find_or_add(self, name, &found, error));
    found->sum = value;
    found->weight = 1;
    return LEVIN_OK;
}

levin_status metrics_set_all(metrics *self, const metrics *from, levin_error *error)
{
    for (size_t i = 0; i < metrics_count(from); i++) {
        const metric *item = metrics_at(from, i);
        LEVIN_TRY(metrics_set(self, item->name, item->sum / item->weight, error));
    }
    return LEVIN_OK;
}

int metrics_value(const metrics *self, const char *name, double *value)
{
    const metric *found = find(self, name);
    if (!found || found->weight == 0)
        return 0;
    *value = found->sum / found->weight;
    return 1;
}

static levin_status add_all(metrics *self, levin_bytes items, levin_error *error)
{
    for (uint64_t at = 0; at + sizeof(metric) <= items.size; at += sizeof(metric)) {
        metric item;
        memcpy(&item, (const char *)items.data + at, sizeof item);
        item.name[sizeof item.name - 1] = '\0';
        LEVIN_TRY(metrics_add(self, item.name, item.sum, item.weight, error));
    }
    return LEVIN_OK;
}

levin_status metrics_merge(const metrics *mine, process_group *group, metrics *all,
                           levin_error *error)
{
    const levin_bytes own = {mine->items.data, mine->items.size};
    metrics_clear(all);
    if (!group)
        return add_all(all, own, error);
    const levin_bytes *gathered = NULL;
    LEVIN_TRY(process_group_gather(group, own, &gathered, error));
    for (int32_t rank = 0; gathered && rank < process_group_table(group)->size; rank++)
        LEVIN_TRY(add_all(all, gathered[rank], error));
    return process_group_broadcast(group, &all->items, error);
}

json_t *metrics_to_json(const metrics *self)
{
    json_t *json = json_object();
    for (size_t i = 0; i < metrics_count(self); i++) {
        const metric *item = metrics_at(self, i);
        json_put(&json, item->name,
                 json_pack("[oo]", json_measure(item->sum), json_measure(item->weight)));
    }
    return json;
}

levin_status metrics_from_json(metrics *self, json_t *json, levin_error *error)
{
    const char *name = NULL;
    json_t *pair = NULL;
    json_object_foreach(json, name, pair)
        LEVIN_TRY(metrics_add(self, name, json_measure_value(json_array_get(pair, 0)),
                              json_number_value(json_array_get(pair, 1)), error));
    return LEVIN_OK;
}
