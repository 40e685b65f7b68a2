#include "plugins/data/csv/encoding.h"

#include <stdlib.h>
#include <string.h>

enum { VERSION = 1 };

void encoding_free(encoding *self)
{
    for (size_t i = 0; i < self->count; i++) {
        json_decref(self->features[i].name);
        json_decref(self->features[i].categories);
    }
    free(self->features);
    json_decref(self->class_names);
    json_decref(self->positions);
    *self = (encoding){0};
}

int64_t encoding_width(const encoding *self)
{
    int64_t width = 0;
    for (size_t i = 0; i + 1 < self->count; i++)
        width += feature_width(&self->features[i]);
    return width;
}

levin_status encoding_index(encoding *self, levin_error *error)
{
    self->positions = json_object();
    for (size_t i = 0; i < self->count; i++) {
        key_space space;
        const char *key = cell_key(feature_name(&self->features[i]), 0, &space);
        if (key && json_object_set_new(self->positions, key, json_integer((json_int_t)i)) != 0)
            return out_of_memory(error);
    }
    return LEVIN_OK;
}

static json_t *describe(const feature *self)
{
    if (self->is_text)
        return json_pack("{s:O,s:b}", "name", self->name, "text", 1);
    json_t *commas = self->decimal_comma ? json_true() : NULL;
    if (self->categories)
        return json_pack("{s:O,s:O,s:b,s:o*}", "name", self->name, "categories", self->categories,
                         "numeric", self->numeric_keys, "commas", commas);
    return json_pack("{s:O,s:f,s:f,s:o*}", "name", self->name, "mean", self->mean, "scale",
                     self->scale, "commas", commas);
}

levin_status encoding_save(const encoding *self, buffer *text, levin_error *error)
{
    json_t *features = json_array();
    int failed = 0;
    for (size_t i = 0; i < self->count; i++)
        failed |= json_array_append_new(features, describe(&self->features[i]));
    json_t *root = json_pack("{s:i,s:b,s:I,s:o,s:O}", "version", VERSION, "match_case",
                             self->match_case, "unnamed", (json_int_t)self->headerless_width,
                             "fields", features, "classes", self->class_names);
    char *dumped = failed ? NULL : json_dumps(root, JSON_COMPACT);
    const levin_status status =
        dumped ? buffer_append(text, dumped, strlen(dumped), error) : out_of_memory(error);
    free(dumped);
    json_decref(root);
    return status;
}

static int restore_feature(feature *self, const json_t *description)
{
    *self = (feature){json_incref(json_object_get(description, "name")),
                      json_incref(json_object_get(description, "categories")),
                      json_is_true(json_object_get(description, "numeric")),
                      json_number_value(json_object_get(description, "mean")),
                      json_number_value(json_object_get(description, "scale")),
                      json_is_true(json_object_get(description, "commas")),
                      json_is_true(json_object_get(description, "text"))};
    const int64_t width = feature_width(self);
    for (void *at = json_object_iter(self->categories); at;
         at = json_object_iter_next(self->categories, at)) {
        const json_int_t index = json_integer_value(json_object_iter_value(at));
        if (index < 0 || index >= width)
            return 0;
    }
    return json_is_string(self->name) && width > 0 && width <= ENCODING_MAX_CATEGORIES &&
           (self->categories || self->scale > 0 || self->is_text);
}

static int restore(encoding *self, const json_t *root, const json_t *features)
{
    const size_t count = json_array_size(features);
    if (json_integer_value(json_object_get(root, "version")) != VERSION || count < 2)
        return 0;
    self->match_case = json_is_true(json_object_get(root, "match_case"));
    self->headerless_width = json_integer_value(json_object_get(root, "unnamed"));
    self->class_names = json_incref(json_object_get(root, "classes"));
    int valid = json_is_array(self->class_names);
    for (; valid && self->count < count; self->count++)
        valid =
            restore_feature(&self->features[self->count], json_array_get(features, self->count));
    return valid && encoding_width(self) <= ENCODING_MAX_INPUTS;
}

levin_status encoding_load(encoding *self, levin_bytes text, levin_error *error)
{
    json_t *root =
        text.size <= ENCODING_MAX_BYTES ? json_loadb(text.data, text.size, 0, NULL) : NULL;
    const json_t *features = json_object_get(root, "fields");
    self->features = calloc(json_array_size(features) + 1, sizeof *self->features);
    const int valid = self->features && restore(self, root, features);
    json_decref(root);
    if (!self->features)
        return out_of_memory(error);
    if (valid)
        return encoding_index(self, error);
    encoding_free(self);
    return levin_fail(
        error, LEVIN_INVALID,
        "the checkpoint's description of the table is damaged, or from a newer Levin.");
}
