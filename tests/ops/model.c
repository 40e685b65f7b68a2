/* A model plugin that builds its graph from a script. */
#include "tests/ops/script.h"

static const levin_option options[] = {{"script", LEVIN_OPTION_TEXT, NULL, "The JSON file", NULL}};

static levin_status build(void *self, levin_graph *graph, levin_error *error)
{
    const levin_host *host = self;
    json_error_t fault;
    json_t *script = json_load_file(host->option(host, "script")->text, 0, &fault);
    if (!script)
        return levin_fail(error, LEVIN_INVALID, "%s", fault.text);
    const levin_status status = script_build(script, graph, error);
    json_decref(script);
    return status;
}

static const levin_model model = {sizeof model, LEVIN_MODEL_TAKES_FIELDS, .build = build};
static const levin_plugin plugin = {sizeof plugin, LEVIN_COUNT(options), options, &model};

LEVIN_PLUGIN(plugin, LEVIN_KIND_MODEL, "script", "", "1.0", 0, "Any graph, for tests");
