#include "core/checkpoint/run_best.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#define KEPT_LIST "kept_checkpoints.json"

static levin_status take_first(const char *run, const json_t *list, best_checkpoint *best,
                               levin_error *error)
{
    const json_t *order = json_object_get(list, "order"),
                 *kept = json_object_get(list, "checkpoints");
    const char *metric = json_string_value(json_object_get(order, "monitor"));
    /* Without a metric, the callback keeps the newest. */
    if (!metric || strcmp(metric, "step") == 0)
        return LEVIN_OK;
    (void)snprintf(best->metric, sizeof best->metric, "%s", metric);
    for (size_t i = 0; i < json_array_size(kept); i++) {
        const json_t *entry = json_array_get(kept, i);
        const char *name = json_string_value(json_object_get(entry, "file"));
        if (!name || strchr(name, '/'))
            continue;
        LEVIN_TRY(run_checkpoint_path(run, name, best->path, error));
        best->value = json_number_value(json_object_get(entry, "value"));
        best->step = json_integer_value(json_object_get(entry, "step"));
        if (access(best->path, F_OK) == 0 || errno != ENOENT)
            return LEVIN_OK;
        best->is_runner_up = true;
    }
    best->path[0] = '\0';
    return LEVIN_OK;
}

levin_status run_find_best(const char *run, best_checkpoint *best, levin_error *error)
{
    char path[PATH_MAX];
    *best = (best_checkpoint){0};
    LEVIN_TRY(path_join(path, run, KEPT_LIST, error));
    if (access(path, F_OK) != 0 && errno == ENOENT)
        return LEVIN_OK;
    buffer text = {0};
    const levin_sink sink = buffer_sink(&text);
    levin_status status = file_read_all(path, &sink, error);
    json_t *list = status == LEVIN_OK ? json_loadb(text.data, text.size, 0, NULL) : NULL;
    if (status == LEVIN_OK)
        status = list ? take_first(run, list, best, error)
                      : levin_fail(error, LEVIN_INVALID,
                                   "%s is damaged. Give --ckpt-path a checkpoint's path.", path);
    json_decref(list);
    buffer_free(&text);
    return status;
}
