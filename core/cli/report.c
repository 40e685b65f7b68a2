/* Results for people, made from the JSON that --json prints, so that the two cannot disagree. */
#include "core/cli/cli.h"

#include <jansson.h>
#include <string.h>

int report_status(levin_status status, const levin_error *error)
{
    if (status == LEVIN_OK)
        return EXIT_DONE;
    fprintf(stderr, "levin: %s\n", error->message);
    return status == LEVIN_INVALID || status == LEVIN_UNSUPPORTED ? EXIT_WRONG : EXIT_FAILED;
}

static const char *text_at(const json_t *object, const char *key, const char *otherwise)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : otherwise;
}

/* Passes over what was not measured. */
static void print_row(const char *label, const json_t *value)
{
    if (json_is_string(value))
        printf("%-17s %s\n", label, json_string_value(value));
    else if (json_is_integer(value))
        printf("%-17s %" JSON_INTEGER_FORMAT "\n", label, json_integer_value(value));
    else if (json_is_real(value))
        printf("%-17s %.6g\n", label, json_real_value(value));
}

static void print_rows(const json_t *object, const char *const *keys, size_t count)
{
    for (size_t i = 0; i < count; i++)
        print_row(keys[i], json_object_get(object, keys[i]));
}

static double number_at(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}

/* The name comes last, where its width on a terminal does not matter. */
static void print_classes(const json_t *classes)
{
    enum { MOST_ROWS = 100 };
    const size_t count = json_array_size(classes);
    if (count > 0)
        printf("\nprecision  recall      f1   support  class\n");
    for (size_t i = 0; i < count && i < MOST_ROWS; i++) {
        const json_t *row = json_array_get(classes, i);
        printf("%9.3f %7.3f %7.3f %9.0f  ", number_at(row, "precision"), number_at(row, "recall"),
               number_at(row, "f1"), number_at(row, "support"));
        for (const char *at = text_at(row, "name", ""); *at; at++)
            putchar((unsigned char)*at < ' ' ? ' ' : *at);
        putchar('\n');
    }
    if (count > MOST_ROWS)
        printf("--json has all %zu classes.\n", count);
}

void report_outcome(const char *json)
{
    static const char *const keys[] = {"global_step", "step_ms", "checkpoint", "tokens", "output"};
    json_t *outcome = json_loads(json, JSON_ALLOW_NUL, NULL);
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach(json_object_get(outcome, "metrics"), name, value) print_row(name, value);
    print_rows(outcome, keys, LEVIN_COUNT(keys));
    print_classes(json_object_get(outcome, "classes"));
    json_decref(outcome);
}

static void print_bytes(const char *label, const json_t *value)
{
    static const char *const units[] = {"KiB", "MiB", "GiB", "TiB"};
    if (!json_is_number(value))
        return;
    double size = json_number_value(value) / 1024;
    size_t unit = 0;
    for (; size >= 1024 && unit + 1 < LEVIN_COUNT(units); unit++)
        size /= 1024;
    printf("%-17s %.1f %s per rank\n", label, size, units[unit]);
}

static void print_batching(const json_t *batching)
{
    static const char *const keys[] = {"global_batch", "micro_batch"};
    print_rows(batching, keys, LEVIN_COUNT(keys));
    if (json_is_object(batching))
        printf("%-17s %s: %s\n", "samples", text_at(batching, "samples", ""),
               text_at(batching, "reason", ""));
}

void report_plan(const char *json)
{
    static const char *const keys[] = {"strategy",     "environment", "accelerator", "collective",
                                       "world_size",   "global_rank", "local_rank",  "node_rank",
                                       "main_address", "main_port"};
    json_t *plan = json_loads(json, 0, NULL);
    const char *graph = text_at(plan, "graph", NULL);
    if (graph)
        printf("%s\n", graph);
    print_rows(plan, keys, LEVIN_COUNT(keys));
    print_batching(json_object_get(plan, "batching"));
    const json_t *memory = json_object_get(plan, "memory");
    print_bytes("state", json_object_get(memory, "state_bytes"));
    print_bytes("activations", json_object_get(memory, "activation_bytes"));
    print_bytes("memory", json_object_get(memory, "total_bytes"));
    const json_t *reasons = json_object_get(plan, "reasons");
    for (size_t i = 0; i < json_array_size(reasons); i++)
        printf("%s  %s\n", i == 0 ? "\nWhy:\n" : "", json_string_value(json_array_get(reasons, i)));
    json_decref(plan);
}

static void print_plugin(const json_t *plugin, int name_width)
{
    printf("%-12s %-*s %-8s %s\n", text_at(plugin, "kind", "-"), name_width,
           text_at(plugin, "name", "-"), text_at(plugin, "version", "-"),
           text_at(plugin, "path", "-"));
    const char *reason = text_at(plugin, "reason", NULL);
    const char *summary = text_at(plugin, "summary", NULL);
    const char *aliases = text_at(plugin, "aliases", NULL);
    if (reason)
        printf("%-12s   %s: %s\n", "", text_at(plugin, "status", ""), reason);
    else if (summary && aliases)
        printf("%-12s   %s (also: %s)\n", "", summary, aliases);
    else if (summary)
        printf("%-12s   %s\n", "", summary);
}

void report_plugins(const char *json)
{
    json_t *list = json_loads(json, 0, NULL);
    size_t width = strlen("NAME");
    for (size_t i = 0; i < json_array_size(list); i++) {
        const size_t length = strlen(text_at(json_array_get(list, i), "name", ""));
        width = length > width ? length : width;
    }
    printf("%-12s %-*s %-8s %s\n", "KIND", (int)width, "NAME", "VERSION", "PATH");
    for (size_t i = 0; i < json_array_size(list); i++)
        print_plugin(json_array_get(list, i), (int)width);
    json_decref(list);
}
