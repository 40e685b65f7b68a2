/* `levin runs`: a table of the runs, made from the JSON that --json prints. */
#include "core/checkpoint/run_list.h"
#include "core/cli/cli.h"
#include "core/config/names.h"

#include <string.h>

/* Text from a run's files must not steer the terminal. */
static void print_padded(const char *text, size_t width)
{
    for (const char *at = text; *at; at++)
        putchar((unsigned char)*at < ' ' || *at == 0x7f ? '?' : *at);
    printf("%*s", width > strlen(text) ? (int)(width - strlen(text)) : 0, "");
}

static json_t *format_number(const json_t *value)
{
    if (json_is_integer(value))
        return json_sprintf("%" JSON_INTEGER_FORMAT, json_integer_value(value));
    return json_is_real(value) ? json_sprintf("%.4g", json_real_value(value)) : json_string("-");
}

static const char *text_at(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

static json_t *format_best(const json_t *best)
{
    if (!json_is_object(best))
        return json_string("-");
    return json_sprintf("%s=%.4g@%" JSON_INTEGER_FORMAT, text_at(best, "metric"),
                        json_number_value(json_object_get(best, "value")),
                        json_integer_value(json_object_get(best, "step")));
}

static json_t *format_differences(json_t *differences)
{
    json_t *line = json_string(""), *value = NULL;
    const char *name = NULL;
    json_object_foreach(differences, name, value)
    {
        json_t *longer =
            line ? json_sprintf("%s%s--%s=%s", json_string_value(line),
                                json_string_length(line) ? " " : "", name, json_string_value(value))
                 : NULL;
        json_decref(line);
        line = longer;
    }
    return line;
}

/* The metrics that get a column, as the keys of an object. */
static json_t *choose_metrics(const json_t *runs)
{
    json_t *chosen = json_object(), *value = NULL;
    const char *name = NULL;
    for (size_t i = 0; i < json_array_size(runs); i++)
        json_object_foreach(json_object_get(json_array_get(runs, i), "metrics"), name, value)
        {
            if (strcmp(name, "train_loss") == 0 || strncmp(name, "val_", 4) == 0 ||
                strncmp(name, "test_", 5) == 0)
                json_object_set_new(chosen, name, json_null());
        }
    return chosen;
}

/* An array of texts: the headings if `run` is NULL. Returns NULL for want of memory. */
static json_t *format_row(const json_t *run, json_t *metrics)
{
    json_t *row =
        run ? json_pack("[OOoo]", json_object_get(run, "run_dir"), json_object_get(run, "state"),
                        format_number(json_object_get(run, "step")),
                        format_best(json_object_get(run, "best")))
            : json_pack("[ssss]", "RUN", "STATE", "STEP", "BEST");
    const json_t *values = json_object_get(run, "metrics");
    const char *name = NULL;
    json_t *unused = NULL;
    int failed = 0;
    json_object_foreach(metrics, name, unused)
    {
        failed |= json_array_append_new(row, run ? format_number(json_object_get(values, name))
                                                 : json_string(name));
    }
    failed |=
        json_array_append_new(row, run ? format_differences(json_object_get(run, "differences"))
                                       : json_string("OPTIONS"));
    if (failed)
        json_decref(row);
    return failed ? NULL : row;
}

static size_t column_width(const json_t *rows, size_t column)
{
    size_t width = 0;
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const size_t length = json_string_length(json_array_get(json_array_get(rows, i), column));
        width = length > width ? length : width;
    }
    return width;
}

static levin_status print_table(const json_t *runs, levin_error *error)
{
    json_t *metrics = choose_metrics(runs), *rows = json_array();
    int failed = json_array_append_new(rows, format_row(NULL, metrics));
    for (size_t i = 0; i < json_array_size(runs); i++)
        failed |= json_array_append_new(rows, format_row(json_array_get(runs, i), metrics));
    for (size_t i = 0; !failed && i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        for (size_t column = 0; column < json_array_size(row); column++)
            print_padded(json_string_value(json_array_get(row, column)),
                         column + 1 < json_array_size(row) ? column_width(rows, column) + 2 : 0);
        putchar('\n');
    }
    json_decref(metrics);
    json_decref(rows);
    return failed ? out_of_memory(error) : LEVIN_OK;
}

static levin_status configure(const invocation *given, options *set, run_config *config,
                              levin_error *error)
{
    LEVIN_TRY(options_parse(set, given->count, given->words, error));
    const char *name = NULL;
    for (size_t i = 0; (name = options_name(set, i)); i++)
        if (!names_include("default-root-dir|name", '|', name))
            return levin_fail(error, LEVIN_INVALID,
                              "`levin runs` has no option --%s. It takes --default-root-dir, "
                              "--name and --json.",
                              name);
    return config_create(config, set, LEVIN_COMMAND_PLAN, false, error);
}

static levin_status print_runs(const invocation *given, const run_config *config,
                               const json_t *runs, levin_error *error)
{
    if (given->json) {
        (void)json_dumpf(runs, stdout, JSON_COMPACT);
        putchar('\n');
    } else if (json_array_size(runs) == 0) {
        fprintf(stderr, "levin: there are no runs under %s/levin_logs/%s\n",
                config->default_root_dir, config->name ? config->name : "");
    } else {
        return print_table(runs, error);
    }
    return LEVIN_OK;
}

int list_runs(const invocation *given)
{
    options *set = NULL;
    run_config config = {0};
    json_t *runs = NULL;
    levin_error error;
    levin_status status = options_create(&set, &error);
    if (status == LEVIN_OK)
        status = configure(given, set, &config, &error);
    if (status == LEVIN_OK)
        status = run_list(&config, &runs, &error);
    if (status == LEVIN_OK)
        status = print_runs(given, &config, runs, &error);
    json_decref(runs);
    options_destroy(config.options);
    options_destroy(set);
    return report_status(status, &error);
}
