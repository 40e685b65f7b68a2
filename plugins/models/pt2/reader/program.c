#include "plugins/models/pt2/reader/parse.h"

enum { SCHEMA_MAJOR = 8 };

static levin_status parse_program(parser *self, scope *names, const json_t *json)
{
    const json_int_t major =
        json_integer_value(json_object_get(json_object_get(json, "schema_version"), "major"));
    if (major != SCHEMA_MAJOR)
        return levin_fail(self->error, LEVIN_INVALID,
                          "%s has the export schema %lld, from PyTorch %.40s, and Levin reads "
                          "schema %d, which PyTorch 2.11 to 2.13 write.",
                          self->program->archive.path, major, text_at(json, "torch_version"),
                          SCHEMA_MAJOR);
    const json_t *module = json_object_get(json, "graph_module");
    names->graph = json_object_get(module, "graph");
    self->program->ranges = json_incref(json_object_get(json, "range_constraints"));
    LEVIN_TRY(parse_inputs(self, names, module));
    LEVIN_TRY(parse_storage(self));
    LEVIN_TRY(parse_nodes(self, names));
    return parse_outputs(self, names, module);
}

levin_status program_open(program *self, const char *path, levin_error *error)
{
    json_t *json = NULL;
    LEVIN_TRY(archive_open(&self->archive, path, error));
    LEVIN_TRY(archive_json(&self->archive, "models/model.json", &json, error));
    parser reading = {self, &self->nodes, error};
    scope names = {0};
    const levin_status status = parse_program(&reading, &names, json);
    table_free(&names.values);
    json_decref(json);
    return status;
}

stored_tensor *program_find(const program *self, const char *name)
{
    const levin_bytes *found = table_get(&self->stored_names, bytes_of_text(name));
    int32_t position = 0;
    if (found)
        memcpy(&position, found->data, sizeof position);
    return found ? &self->stored[position] : NULL;
}

void program_close(program *self)
{
    archive_close(&self->archive);
    pool_free(&self->pool);
    table_free(&self->stored_names);
    json_decref(self->ranges);
    *self = (program){0};
}
