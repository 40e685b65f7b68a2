#include "plugins/data/csv/encoding.h"

#include "sdk/support/cells.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { VERSION = 1 };

void encoding_free(encoding *self)
{
    for (size_t i = 0; i < self->count; i++) {
        json_decref(self->fields[i].name);
        json_decref(self->fields[i].categories);
    }
    free(self->fields);
    json_decref(self->class_names);
    *self = (encoding){0};
}

int64_t encoding_width(const encoding *self)
{
    int64_t width = 0;
    for (size_t i = 0; i + 1 < self->count; i++)
        width += field_width(&self->fields[i]);
    return width;
}

levin_status encoding_key(const encoding *self, const field *categorical, const table *rows,
                          binding place, const record *row, buffer *key, levin_error *error)
{
    const char *cell = row->cells[place.column];
    if (categorical->numeric_keys) {
        const double value = cell_read(cell).values[place.mark];
        key->size = 0;
        if (!isnan(value))
            return cell_append_number(key, value, fabs(value) < 1e15 ? 15 : 17, error);
        if (cell_is_missing(cell))
            return buffer_append(key, "", 0, error);
    }
    return table_key(rows, row, place.column, self->match_case, key, error);
}

levin_status encoding_foresee(const encoding *self, foresight *known, levin_error *error)
{
    if (self->count == 0)
        return LEVIN_OK;
    known->inputs = json_object();
    known->categories = json_object();
    known->match_case = self->match_case;
    known->unnamed = self->unnamed;
    int failed = !known->inputs || !known->categories;
    buffer key = {0};
    for (const field *at = self->fields; at < self->fields + self->count && !failed; at++) {
        const levin_status status = cell_key(field_name(at), 0, &key, error);
        /* No table has such a name, which is reported when its column is looked for. */
        if (status == LEVIN_INVALID)
            continue;
        failed =
            status != LEVIN_OK ||
            (at != encoding_target(self) &&
             json_object_set(known->inputs, key.data, at->name) != 0) ||
            (at->categories && json_object_set(known->categories, key.data, at->categories) != 0);
    }
    buffer_free(&key);
    return failed ? out_of_memory(error) : LEVIN_OK;
}

static json_t *describe(const field *self)
{
    json_t *commas = self->had_commas ? json_true() : NULL;
    if (self->categories)
        return json_pack("{s:O,s:O,s:b,s:o*}", "name", self->name, "categories", self->categories,
                         "numeric", self->numeric_keys, "commas", commas);
    return json_pack("{s:O,s:f,s:f,s:o*}", "name", self->name, "mean", self->mean, "scale",
                     self->scale, "commas", commas);
}

levin_status encoding_save(const encoding *self, buffer *text, levin_error *error)
{
    json_t *fields = json_array();
    int failed = 0;
    for (size_t i = 0; i < self->count; i++)
        failed |= json_array_append_new(fields, describe(&self->fields[i]));
    json_t *root = json_pack("{s:i,s:b,s:I,s:o,s:O}", "version", VERSION, "match_case",
                             self->match_case, "unnamed", (json_int_t)self->unnamed, "fields",
                             fields, "classes", self->class_names);
    char *dumped = failed ? NULL : json_dumps(root, JSON_COMPACT);
    const levin_status status =
        dumped ? buffer_append(text, dumped, strlen(dumped), error) : out_of_memory(error);
    free(dumped);
    json_decref(root);
    return status;
}

static int restore_field(field *self, const json_t *description)
{
    *self = (field){json_incref(json_object_get(description, "name")),
                    json_incref(json_object_get(description, "categories")),
                    json_is_true(json_object_get(description, "numeric")),
                    json_number_value(json_object_get(description, "mean")),
                    json_number_value(json_object_get(description, "scale")),
                    json_is_true(json_object_get(description, "commas"))};
    const int64_t width = field_width(self);
    for (void *at = json_object_iter(self->categories); at;
         at = json_object_iter_next(self->categories, at)) {
        const json_int_t index = json_integer_value(json_object_iter_value(at));
        if (index < 0 || index >= width)
            return 0;
    }
    return json_is_string(self->name) && width > 0 && width <= ENCODING_MAX_CATEGORIES &&
           (self->categories || self->scale > 0);
}

static int restore(encoding *self, const json_t *root)
{
    const json_t *fields = json_object_get(root, "fields");
    const size_t count = json_array_size(fields);
    if (json_integer_value(json_object_get(root, "version")) != VERSION || count < 2)
        return 0;
    self->match_case = json_is_true(json_object_get(root, "match_case"));
    self->unnamed = json_integer_value(json_object_get(root, "unnamed"));
    self->class_names = json_incref(json_object_get(root, "classes"));
    self->fields = calloc(count, sizeof *self->fields);
    int sound = self->fields && json_is_array(self->class_names);
    for (; sound && self->count < count; self->count++)
        sound = restore_field(&self->fields[self->count], json_array_get(fields, self->count));
    return sound && encoding_width(self) <= ENCODING_MAX_INPUTS;
}

levin_status encoding_load(encoding *self, levin_bytes text, levin_error *error)
{
    json_t *root =
        text.size <= ENCODING_MAX_BYTES ? json_loadb(text.data, text.size, 0, NULL) : NULL;
    const int sound = restore(self, root);
    json_decref(root);
    if (sound)
        return LEVIN_OK;
    encoding_free(self);
    return levin_fail(
        error, LEVIN_INVALID,
        "the checkpoint's description of the table is damaged, or from a newer Levin.");
}
