/* Prints the options that the core and some plugins declare, for option_list.py:
 *
 *     option_tables [KIND NAME]...
 *
 * The output is a JSON value per line: the core's list of options, and then each plugin's. A plugin
 * that `configure` left out has null, and an unknown one an empty list. */
#include "core/config/config.h"
#include "core/config/declared.h"
#include "core/registry/instance.h"

#include <jansson.h>

static void print_declared(const options *set)
{
    json_t *list = json_array();
    for (const declaration *each = NULL; (each = options_next_declared(set, each));) {
        const levin_option *schema = &each->schema;
        json_array_append_new(list, json_pack("{ss, ss, si, ss?, ss?, ss?}", "title", each->title,
                                              "name", schema->name, "type", schema->type, "default",
                                              schema->fallback, "allowed", schema->allowed, "help",
                                              schema->help));
    }
    (void)json_dumpf(list, stdout, 0);
    putchar('\n');
    json_decref(list);
}

static levin_status print_plugin(registry *plugins, int32_t kind, const char *name,
                                 levin_error *error)
{
    plugin_entry *entry = registry_lookup(plugins, kind, name);
    if (!entry) {
        puts(registry_left_out(kind, name) ? "null" : "[]");
        return LEVIN_OK;
    }
    plugin_context context = {.plugins = plugins};
    levin_status status = options_create(&context.options, error);
    if (status == LEVIN_OK)
        status = instance_declare(&context, entry, error);
    if (status == LEVIN_OK)
        print_declared(context.options);
    options_destroy(context.options);
    return status;
}

int main(int argc, char **argv)
{
    options *none = NULL;
    run_config config = {0};
    registry *plugins = NULL;
    levin_error error;
    levin_status status = options_create(&none, &error);
    if (status == LEVIN_OK)
        status = config_create(&config, none, LEVIN_COMMAND_FIT, true, &error);
    if (status == LEVIN_OK) {
        print_declared(config.options);
        status = registry_create(&plugins, &error);
    }
    if (status == LEVIN_OK)
        status = registry_scan(plugins, &config.plugin_dir, &error);
    for (int i = 1; status == LEVIN_OK && i + 1 < argc; i += 2)
        status = print_plugin(plugins, plugin_kind_named(argv[i]), argv[i + 1], &error);
    if (status != LEVIN_OK)
        (void)fprintf(stderr, "%s\n", error.message);
    registry_destroy(plugins);
    options_destroy(config.options);
    options_destroy(none);
    return status != LEVIN_OK;
}
