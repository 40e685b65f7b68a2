#include "core/checkpoint/run_list.h"
#include "core/checkpoint/metadata.h"
#include "core/checkpoint/run_best.h"
#include "core/checkpoint/run_search.h"
#include "core/config/json.h"
#include "core/config/names.h"
#include "core/config/paths.h"

#include <string.h>
#include <sys/stat.h>

/* A run that did not get to its end is described by its last checkpoint's header. */
static void describe_checkpoint(const char *run, json_t **description)
{
    char path[PATH_MAX];
    safetensors file = {0};
    json_t *position = NULL, *saved = NULL, *metrics = json_object(), *sums = NULL;
    levin_error ignored;
    if (run_checkpoint_path(run, RUN_LAST, path, &ignored) == LEVIN_OK &&
        safetensors_open(&file, path, &ignored) == LEVIN_OK &&
        metadata_get(&file, "position", &position, &ignored) == LEVIN_OK)
        (void)metadata_get(&file, "metrics", &saved, &ignored);
    const char *name = NULL;
    json_object_foreach(json_object_get(saved, "latest"), name, sums)
    {
        json_put(&metrics, name,
                 json_measure(json_measure_value(json_array_get(sums, 0)) /
                              json_measure_value(json_array_get(sums, 1))));
    }
    const json_t *step = json_object_get(position, "step");
    json_put(description, "step", step ? json_integer(json_integer_value(step)) : json_null());
    json_put(description, "metrics", metrics);
    json_decref(position);
    json_decref(saved);
    safetensors_close(&file);
}

static void describe_progress(const char *run, json_t **description)
{
    json_t *result = run_record_result(run), *metrics = json_object_get(result, "metrics");
    const char *state = json_string_value(json_object_get(result, "state"));
    if (state && json_is_object(metrics)) {
        json_put(description, "state", json_string(state));
        json_put(description, "step",
                 json_integer(json_integer_value(json_object_get(result, "step"))));
        json_put(description, "metrics", json_incref(metrics));
    } else {
        state = run_folder_is_in_use(run) ? "running" : result ? "failed" : "unknown";
        json_put(description, "state", json_string(state));
        describe_checkpoint(run, description);
    }
    json_decref(result);
}

static json_t *describe_best(const char *run)
{
    best_checkpoint best;
    levin_error ignored;
    if (run_find_best(run, &best, &ignored) != LEVIN_OK || !best.path[0])
        return json_null();
    return json_pack("{sososIso}", "metric", json_text(best.metric), "value",
                     json_measure(best.value), "step", (json_int_t)best.step, "checkpoint",
                     json_path(best.path));
}

static json_t *describe_options(const char *run)
{
    char path[PATH_MAX];
    struct stat about;
    options *set = NULL;
    levin_error ignored;
    json_t *json = json_null();
    if (path_join(path, run, RUN_OPTIONS, &ignored) == LEVIN_OK && stat(path, &about) == 0 &&
        S_ISREG(about.st_mode) && options_create(&set, &ignored) == LEVIN_OK &&
        options_load(set, path, &ignored) == LEVIN_OK) {
        json = json_object();
        const char *name = NULL;
        for (size_t i = 0; (name = options_name(set, i)); i++)
            json_put(&json, name, json_text(options_get(set, name)->text));
    }
    options_destroy(set);
    return json;
}

static levin_status add_run(const char *run, const char *name, void *runs, levin_error *error)
{
    json_t *description = json_pack("{soso}", "run_dir", json_path(run), "name", json_text(name));
    describe_progress(run, &description);
    json_put(&description, "best", describe_best(run));
    json_put(&description, "options", describe_options(run));
    return json_array_append_new(runs, description) == 0 ? LEVIN_OK : out_of_memory(error);
}

static json_t *options_of(const json_t *runs, size_t index)
{
    return json_object_get(json_array_get(runs, index), "options");
}

/* An option that a run lacks differs from any value. */
static bool differs(const json_t *runs, const char *name, const json_t *value)
{
    for (size_t i = 0; i < json_array_size(runs); i++)
        if (json_is_object(options_of(runs, i)) &&
            !options_same(json_string_value(value),
                          json_string_value(json_object_get(options_of(runs, i), name))))
            return true;
    return false;
}

static levin_status add_differences(const json_t *runs, size_t index, levin_error *error)
{
    json_t *differences = json_object(), *value = NULL;
    const char *name = NULL;
    json_object_foreach(options_of(runs, index), name, value)
    {
        if (!names_include("name|default-root-dir", '|', name) && differs(runs, name, value))
            json_put(&differences, name, json_incref(value));
    }
    return json_object_set_new(json_array_get(runs, index), "differences", differences) == 0
               ? LEVIN_OK
               : out_of_memory(error);
}

levin_status run_list(const run_config *config, json_t **runs, levin_error *error)
{
    if (!(*runs = json_array()))
        return out_of_memory(error);
    LEVIN_TRY(run_visit_all(config, add_run, *runs, error));
    for (size_t i = 0; i < json_array_size(*runs); i++)
        LEVIN_TRY(add_differences(*runs, i, error));
    return LEVIN_OK;
}
