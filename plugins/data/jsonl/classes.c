#include "plugins/data/jsonl/classes.h"

#include "sdk/support/integers.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

static int compare_names(const void *first, const void *second)
{
    return strcmp(*(const char *const *)first, *(const char *const *)second);
}

/* Takes the keys of an object as the names. */
static levin_status take_names(class_list *self, data_source *source, json_t *set,
                               levin_error *error)
{
    const char **names =
        (const char **)source_allocate(source, json_object_size(set) * sizeof *names);
    size_t count = 0;
    for (void *each = json_object_iter(set); each; each = json_object_iter_next(set, each)) {
        const char *name = json_object_iter_key(each);
        char *copy = names ? source_allocate(source, strlen(name) + 1) : NULL;
        if (!copy)
            return out_of_memory(error);
        names[count++] = memcpy(copy, name, strlen(name) + 1);
    }
    if (count > 0) {
        qsort((void *)names, count, sizeof *names, compare_names);
        *self = (class_list){(int64_t)count, names};
    }
    return LEVIN_OK;
}

levin_status classes_learn(class_list *self, data_source *source, const token_cache *cache,
                           levin_error *error)
{
    json_t *set = json_object();
    levin_status status = LEVIN_OK;
    for (int64_t i = 0; status == LEVIN_OK && i < cache->sample_count; i++) {
        labelled_text sample;
        lines_read_label(cache, i, &sample);
        self->count = max_i64(self->count, sample.number + 1);
        if (sample.number < 0 && json_object_set_new(set, sample.name, json_null()) != 0)
            status = out_of_memory(error);
        if (json_object_size(set) > LINES_MAX_LABEL + 1)
            status = levin_fail(error, LEVIN_INVALID, "there are over %d different labels.",
                                LINES_MAX_LABEL + 1);
    }
    if (status == LEVIN_OK)
        status = take_names(self, source, set, error);
    json_decref(set);
    return status;
}

int32_t classes_find(const class_list *self, const labelled_text *sample)
{
    if (!self->names)
        return sample->number < self->count ? sample->number : -1;
    const char *name = sample->name;
    const char **found = (const char **)bsearch((const void *)&name, (const void *)self->names,
                                                (size_t)self->count, sizeof name, compare_names);
    return found ? (int32_t)(found - self->names) : -1;
}

/* The state is JSON: the number of classes, or an object whose keys are their names. */
levin_status classes_save(const class_list *self, const levin_sink *sink, levin_error *error)
{
    if (self->count == 0)
        return LEVIN_OK;
    json_t *state = self->names ? json_object() : json_integer(self->count);
    int failed = 0;
    for (int64_t i = 0; self->names && i < self->count; i++)
        failed |= json_object_set_new(state, self->names[i], json_integer(i));
    char *text = failed ? NULL : json_dumps(state, JSON_COMPACT | JSON_ENCODE_ANY);
    const levin_status status =
        text ? sink->write(sink->context, text, strlen(text), error) : out_of_memory(error);
    free(text);
    json_decref(state);
    return status;
}

levin_status classes_load(class_list *self, data_source *source, levin_bytes state,
                          levin_error *error)
{
    if (state.size == 0)
        return LEVIN_OK;
    json_t *saved = json_loadb(state.data, state.size, JSON_DECODE_ANY, NULL);
    self->count = json_integer_value(saved);
    const levin_status status = take_names(self, source, saved, error);
    json_decref(saved);
    if (status == LEVIN_OK && (self->count <= 0 || self->count > LINES_MAX_LABEL + 1))
        return levin_fail(error, LEVIN_INVALID, "the checkpoint's list of classes is damaged.");
    return status;
}
