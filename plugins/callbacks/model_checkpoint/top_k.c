#include "plugins/callbacks/model_checkpoint/top_k.h"

#include "sdk/support/files.h"

#include <errno.h>
#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LIST_NAME "kept_checkpoints.json"

file_name entry_name(const entry *self)
{
    file_name name;
    (void)snprintf(name.text, sizeof name.text, "epoch=%" PRId64 "-step=%" PRId64 ".safetensors",
                   self->epoch, self->step);
    return name;
}

levin_status ranking_insert(buffer *ranking, const entry *added, int64_t *position,
                            levin_error *error)
{
    LEVIN_TRY(buffer_append(ranking, added, sizeof *added, error));
    entry *ranked = (entry *)ranking->data;
    int64_t others = 0;
    for (int64_t index = 0; index + 1 < ranking_length(ranking); index++)
        if (ranked[index].step != added->step)
            ranked[others++] = ranked[index];
    for (*position = others; *position > 0 && ranked[*position - 1].score > added->score;
         --*position)
        ranked[*position] = ranked[*position - 1];
    ranked[*position] = *added;
    ranking->size = (size_t)(others + 1) * sizeof *added;
    return LEVIN_OK;
}

static levin_status path_of(const monitor *metric, const entry *kept, char path[PATH_MAX],
                            levin_error *error)
{
    char folder[PATH_MAX];
    LEVIN_TRY(path_join(folder, metric->host->run->directory, "checkpoints", error));
    return path_join(path, folder, entry_name(kept).text, error);
}

/* Without a metric, the step is what is ranked. */
static json_t *describe_order(const monitor *metric)
{
    return json_pack("{ssss}", "monitor", metric->name ? metric->name : "step", "mode",
                     metric->sign > 0 ? "min" : "max");
}

static levin_status read_entries(const monitor *metric, json_t *listed, buffer *ranking,
                                 levin_error *error)
{
    for (size_t index = 0; index < json_array_size(listed); index++) {
        json_int_t epoch = 0, step = 0;
        double value = 0;
        if (json_unpack(json_array_get(listed, index), "{sIsIsF}", "epoch", &epoch, "step", &step,
                        "value", &value) != 0)
            continue;
        const entry found = {value * metric->sign, epoch, step};
        char path[PATH_MAX];
        LEVIN_TRY(path_of(metric, &found, path, error));
        if (access(path, F_OK) == 0)
            LEVIN_TRY(buffer_append(ranking, &found, sizeof found, error));
    }
    return LEVIN_OK;
}

/* Reads the listed files that exist. A list that is damaged, or ranked by another metric, counts as
 * empty, so its files are never deleted. */
static levin_status read_list(const monitor *metric, buffer *ranking, levin_error *error)
{
    char path[PATH_MAX];
    LEVIN_TRY(path_join(path, metric->host->run->directory, LIST_NAME, error));
    FILE *file = fopen(path, "re");
    if (!file)
        return errno == ENOENT ? LEVIN_OK : file_fail(error, LEVIN_FAILED, "read", path);
    json_t *list = json_loadf(file, 0, NULL), *order = describe_order(metric);
    (void)fclose(file);
    levin_status status = order ? LEVIN_OK : out_of_memory(error);
    if (json_equal(json_object_get(list, "order"), order))
        status = read_entries(metric, json_object_get(list, "checkpoints"), ranking, error);
    json_decref(list);
    json_decref(order);
    return status;
}

static levin_status write_list(const monitor *metric, const entry *ranked, int64_t count,
                               levin_error *error)
{
    char path[PATH_MAX];
    LEVIN_TRY(path_join(path, metric->host->run->directory, LIST_NAME, error));
    json_t *listed = json_array();
    int failed = 0;
    for (int64_t index = 0; index < count; index++) {
        const entry *kept = &ranked[index];
        failed |= json_array_append_new(
            listed,
            json_pack("{sssIsIsf}", "file", entry_name(kept).text, "epoch", (json_int_t)kept->epoch,
                      "step", (json_int_t)kept->step, "value", kept->score * metric->sign));
    }
    json_t *list = json_pack("{soso}", "order", describe_order(metric), "checkpoints", listed);
    char *text = failed ? NULL : json_dumps(list, JSON_INDENT(2));
    const levin_status status =
        text ? file_replace(path, text, strlen(text), error) : out_of_memory(error);
    free(text);
    json_decref(list);
    return status;
}

static levin_status prune(const monitor *metric, const buffer *ranking, int64_t top_k,
                          levin_error *error)
{
    const entry *ranked = (const entry *)ranking->data;
    int64_t count = ranking_length(ranking);
    for (; count > top_k; count--) {
        char path[PATH_MAX];
        LEVIN_TRY(path_of(metric, &ranked[count - 1], path, error));
        if (unlink(path) != 0 && errno != ENOENT)
            levin_say(metric->host, LEVIN_WARNING, "cannot remove %s: %s.", path, strerror(errno));
    }
    return write_list(metric, ranked, count, error);
}

levin_status top_k_add(const monitor *metric, const entry *added, int64_t top_k, levin_error *error)
{
    buffer ranking = {0};
    int64_t position = 0;
    levin_status status = read_list(metric, &ranking, error);
    if (status == LEVIN_OK)
        status = ranking_insert(&ranking, added, &position, error);
    if (status == LEVIN_OK)
        status = prune(metric, &ranking, top_k, error);
    buffer_free(&ranking);
    return status;
}

levin_status top_k_report_best(const monitor *metric, levin_error *error)
{
    buffer ranking = {0};
    char path[PATH_MAX];
    levin_status status = read_list(metric, &ranking, error);
    const entry *best = (const entry *)ranking.data;
    if (status == LEVIN_OK && best)
        status = path_of(metric, best, path, error);
    if (status == LEVIN_OK && best)
        levin_say(metric->host, LEVIN_NOTE,
                  "the best %s in this folder is %g, from step %" PRId64 ": %s", metric->name,
                  best->score * metric->sign, best->step, path);
    buffer_free(&ranking);
    return status;
}
