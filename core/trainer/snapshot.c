/* All that a checkpoint holds beside its tensors. docs/checkpoints.md lists the keys. */
#include "core/trainer/json.h"
#include "core/trainer/session.h"
#include "core/trainer/settings.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

typedef struct key {
    char text[96];
} key;

static key key_of(const char *name)
{
    key made;
    (void)snprintf(made.text, sizeof made.text, "levin.%s", name);
    return made;
}

static key state_key(const instance *plugin)
{
    key made;
    (void)snprintf(made.text, sizeof made.text, "levin.state.%s.%s",
                   plugin_kind_name(plugin->identity->kind), plugin->identity->name);
    return made;
}

static levin_status malformed(const safetensors *file, const char *name, levin_error *error)
{
    return levin_fail(error, LEVIN_INVALID, "%s has no sound %s in its metadata.", file->path,
                      name);
}

/* Metadata holds only strings, so each value is JSON in a string. Takes `value`. */
static levin_status put(json_t *metadata, const char *name, json_t *value, levin_error *error)
{
    char *text = json_dumps(value, JSON_COMPACT);
    const int failed = !text || json_object_set_new(metadata, key_of(name).text, json_string(text));
    free(text);
    json_decref(value);
    return failed ? out_of_memory(error) : LEVIN_OK;
}

levin_status snapshot_read(const safetensors *file, const char *name, json_t **json,
                           levin_error *error)
{
    const char *text = safetensors_metadata(file, key_of(name).text);
    *json = text ? json_loads(text, 0, NULL) : NULL;
    return *json ? LEVIN_OK : malformed(file, key_of(name).text, error);
}

static json_t *options_to_json(const session *self)
{
    json_t *json = json_object();
    const char *name = NULL;
    for (size_t i = 0; (name = options_name(self->context.options, i)); i++) {
        const uint32_t role = setting_role(name);
        const char *text = session_option(self, name)->text;
        if (!text || !(role & (SETTING_OF_MODEL | SETTING_OF_TRAINING)))
            continue;
        /* A run may be resumed from another folder. */
        char absolute[PATH_MAX];
        if ((role & SETTING_IS_PATH) &&
            !registry_lookup(self->context.plugins, LEVIN_KIND_DATA, text) &&
            realpath(text, absolute))
            text = absolute;
        json_object_set_new(json, name, json_text(text));
    }
    return json;
}

const char *snapshot_initial_weights(const session *self)
{
    if (self->call->resumes)
        return safetensors_metadata(self->call->checkpoint, key_of("init_weights").text);
    return session_option(self, "init-weights")->text;
}

const char *snapshot_data_plugin(const safetensors *file)
{
    static const char prefix[] = "levin.state.data.";
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach(json_object_get(file->header, "__metadata__"), name, value)
    {
        if (strncmp(name, prefix, strlen(prefix)) == 0)
            return name + strlen(prefix);
    }
    return NULL;
}

static const char *const TYPE_NAMES[] = {"none", "F32", "F64", "I32", "U8"};

static json_t *shape_to_json(const levin_tensor *tensor)
{
    json_t *shape = json_array();
    for (int32_t axis = 0; axis < tensor->rank; axis++)
        json_array_append_new(shape, json_integer(tensor->shape[axis]));
    return json_pack("{ssso}", "type", TYPE_NAMES[tensor->type], "shape", shape);
}

static int shape_from_json(json_t *json, levin_tensor *tensor)
{
    const char *name = NULL;
    json_t *axes = NULL;
    if (json_unpack(json, "{ssso}", "type", &name, "shape", &axes) != 0 ||
        json_array_size(axes) >= LEVIN_MAX_RANK)
        return 0;
    int64_t shape[LEVIN_MAX_RANK];
    int64_t count = 1;
    const int32_t rank = (int32_t)json_array_size(axes);
    for (int32_t axis = 0; axis < rank; axis++) {
        shape[axis] = json_integer_value(json_array_get(axes, (size_t)axis));
        if (shape[axis] < 1 || __builtin_mul_overflow(count, shape[axis], &count))
            return 0;
    }
    for (int32_t type = 0; type < (int32_t)LEVIN_COUNT(TYPE_NAMES); type++) {
        if (strcmp(name, TYPE_NAMES[type]) == 0) {
            *tensor = levin_tensor_of(NULL, type, rank, shape);
            return 1;
        }
    }
    return 0;
}

static json_t *schema_to_json(const levin_schema *schema)
{
    return json_pack("{sososIsI}", "input", shape_to_json(&schema->input), "target",
                     shape_to_json(&schema->target), "vocabulary", (json_int_t)schema->vocabulary,
                     "classes", (json_int_t)schema->classes);
}

levin_status snapshot_restore_schema(session *self, levin_error *error)
{
    json_t *json = NULL;
    LEVIN_TRY(snapshot_read(self->call->checkpoint, "schema", &json, error));
    levin_schema *schema = &self->schema;
    const int sound = shape_from_json(json_object_get(json, "input"), &schema->input) &&
                      shape_from_json(json_object_get(json, "target"), &schema->target);
    schema->vocabulary = json_integer_value(json_object_get(json, "vocabulary"));
    schema->classes = json_integer_value(json_object_get(json, "classes"));
    json_decref(json);
    return sound ? LEVIN_OK : malformed(self->call->checkpoint, "levin.schema", error);
}

static json_t *data_to_json(const session *self)
{
    const levin_dataset *train = &self->parts[LEVIN_PART_TRAIN].set;
    char fingerprint[17];
    (void)snprintf(fingerprint, sizeof fingerprint, "%016" PRIx64, train->fingerprint);
    return json_pack("{sIsssIsIsI}", "samples", (json_int_t)train->count, "fingerprint",
                     fingerprint, "global_batch", (json_int_t)self->batching.global, "pass",
                     (json_int_t)self->saved_pass, "epoch_samples",
                     (json_int_t)self->epoch_samples);
}

levin_status snapshot_read_data(const safetensors *file, snapshot_data *data, levin_error *error)
{
    json_t *json = NULL;
    LEVIN_TRY(snapshot_read(file, "data", &json, error));
    const char *fingerprint = json_string_value(json_object_get(json, "fingerprint"));
    *data = (snapshot_data){json_integer_value(json_object_get(json, "samples")),
                            json_integer_value(json_object_get(json, "global_batch")),
                            json_integer_value(json_object_get(json, "pass")),
                            json_integer_value(json_object_get(json, "epoch_samples")),
                            fingerprint ? strtoull(fingerprint, NULL, 16) : 0};
    json_decref(json);
    const int sound =
        data->global_batch > 0 && data->global_batch < INT64_MAX / 4 && data->pass > 0;
    return sound ? LEVIN_OK : malformed(file, "levin.data", error);
}

/* One list serves both directions, so that nothing is saved and then not restored. */
typedef struct field {
    const char *name;
    int64_t *integer;
    double *real;
} field;

enum { FIELD_COUNT = 13 };

static void list_fields(session *self, field fields[FIELD_COUNT])
{
    progress *at = &self->position;
    const field list[FIELD_COUNT] = {
        {"step", &self->run.step},
        {"epoch", &self->run.epoch},
        {"cursor", &at->cursor},
        {"batch", &at->batch},
        {"logged_step", &at->logged_step},
        {"validated_step", &at->validated_step},
        {"unfinished", &at->unfinished},
        {"train_samples", &at->samples[LEVIN_PART_TRAIN]},
        {"val_samples", &at->samples[LEVIN_PART_VALIDATION]},
        {"loss", NULL, &at->loss},
        {"epoch_loss", NULL, &at->epoch_loss},
        {"epoch_weight", NULL, &at->epoch_weight},
        {"learning_rate", NULL, &self->run.learning_rate},
    };
    memcpy(fields, list, sizeof list);
}

static json_t *position_to_json(session *self)
{
    field fields[FIELD_COUNT];
    list_fields(self, fields);
    json_t *json = json_object();
    for (const field *item = fields; item < fields + FIELD_COUNT; item++)
        json_object_set_new(json, item->name,
                            item->integer ? json_integer(*item->integer)
                                          : json_measure(*item->real));
    return json;
}

static levin_status restore_fields(session *self, levin_error *error)
{
    json_t *json = NULL;
    LEVIN_TRY(snapshot_read(self->call->checkpoint, "position", &json, error));
    field fields[FIELD_COUNT];
    list_fields(self, fields);
    int sound = 1;
    for (const field *item = fields; item < fields + FIELD_COUNT; item++) {
        const json_t *value = json_object_get(json, item->name);
        if (item->integer)
            *item->integer = json_integer_value(value);
        else
            *item->real = json_measure_value(value);
        sound &= !item->integer || (*item->integer >= -1 && *item->integer < INT64_MAX / 4);
    }
    json_decref(json);
    sound &= self->run.step >= 0 && self->run.epoch >= 0 && self->position.cursor >= 0;
    return sound ? LEVIN_OK : malformed(self->call->checkpoint, "levin.position", error);
}

static levin_status check_same_data(const session *self, levin_error *error)
{
    const safetensors *file = self->call->checkpoint;
    const levin_dataset *train = &self->parts[LEVIN_PART_TRAIN].set;
    snapshot_data saved;
    LEVIN_TRY(snapshot_read_data(file, &saved, error));
    if (saved.count == train->count && saved.fingerprint == train->fingerprint)
        return LEVIN_OK;
    if (self->position.cursor > 0)
        return levin_fail(error, LEVIN_INVALID,
                          "%s stands in the middle of an epoch of other data (%" PRId64
                          " samples then, %" PRId64 " now). Give the same data, or start anew from "
                          "its weights with --init-weights.",
                          file->path, saved.count, train->count);
    levin_say(&self->context.services, LEVIN_WARNING,
              "the training data is not what %s was trained on, so this is no exact resume.",
              file->path);
    return LEVIN_OK;
}

levin_status snapshot_restore_position(session *self, levin_error *error)
{
    if (!self->call->checkpoint || (session_trains(self) && !self->call->resumes))
        return LEVIN_OK;
    LEVIN_TRY(restore_fields(self, error));
    if (!self->call->resumes) {
        self->position = (progress){.loss = NAN, .cursor = self->position.cursor};
        return LEVIN_OK;
    }
    LEVIN_TRY(check_same_data(self, error));
    json_t *json = NULL;
    LEVIN_TRY(snapshot_read(self->call->checkpoint, "metrics", &json, error));
    levin_status status = metrics_from_json(&self->latest, json_object_get(json, "latest"), error);
    if (status == LEVIN_OK && self->run.rank == 0)
        status = metrics_from_json(&self->pending, json_object_get(json, "pending"), error);
    json_decref(json);
    return status;
}

static const char DIGITS[] = "0123456789abcdef";

static levin_status write_hex(void *text, const void *data, uint64_t size, levin_error *error)
{
    const unsigned char *bytes = data;
    for (uint64_t i = 0; i < size; i++)
        LEVIN_TRY(
            buffer_append(text, (char[]){DIGITS[bytes[i] >> 4], DIGITS[bytes[i] & 15]}, 2, error));
    return LEVIN_OK;
}

static levin_status put_state(json_t *metadata, const instance *plugin, levin_error *error)
{
    if (!plugin || !plugin->plugin->save_state)
        return LEVIN_OK;
    buffer text = {0};
    levin_status status =
        plugin->plugin->save_state(plugin->self, &(levin_sink){&text, write_hex}, error);
    if (status == LEVIN_OK && text.size > 0 &&
        json_object_set_new(metadata, state_key(plugin).text, json_string(text.data)) != 0)
        status = out_of_memory(error);
    buffer_free(&text);
    return status;
}

levin_status snapshot_restore_plugin(const session *self, instance *plugin, levin_error *error)
{
    const safetensors *file = self->call->checkpoint;
    const int32_t kind = plugin->identity->kind;
    if (!file || !plugin->plugin->load_state ||
        !(self->call->resumes || kind == LEVIN_KIND_MODEL || kind == LEVIN_KIND_DATA))
        return LEVIN_OK;
    const char *text = safetensors_metadata(file, state_key(plugin).text);
    if (!text)
        return LEVIN_OK;
    const size_t size = strspn(text, DIGITS) / 2;
    if (text[2 * size])
        return malformed(file, state_key(plugin).text, error);
    unsigned char *bytes = calloc(size + 1, 1);
    if (!bytes)
        return out_of_memory(error);
    for (size_t i = 0; i < 2 * size; i++)
        bytes[i / 2] = (unsigned char)(bytes[i / 2] << 4 | (strchr(DIGITS, text[i]) - DIGITS));
    const levin_status status =
        plugin->plugin->load_state(plugin->self, (levin_bytes){bytes, size}, error);
    free(bytes);
    return status;
}

static levin_status put_training(session *self, json_t *metadata, levin_error *error)
{
    metrics pending = {0};
    levin_status status = metrics_merge(&self->pending, self->device.ranks, &pending, error);
    if (status == LEVIN_OK)
        status = put(metadata, "metrics",
                     json_pack("{soso}", "latest", metrics_to_json(&self->latest), "pending",
                               metrics_to_json(&pending)),
                     error);
    metrics_free(&pending);
    if (status != LEVIN_OK || self->run.rank != 0)
        return status;
    LEVIN_TRY(put_state(metadata, self->optimizer, error));
    LEVIN_TRY(put_state(metadata, self->strategy, error));
    for (size_t i = 0; i < self->observer_count; i++)
        LEVIN_TRY(put_state(metadata, self->observers[i], error));
    return LEVIN_OK;
}

levin_status snapshot_take(session *self, int whole, json_t *metadata, levin_error *error)
{
    /* Evaluating changes nothing, and may not have opened what the checkpoint describes. */
    const safetensors *source = self->call->checkpoint;
    if (source && !session_trains(self))
        return json_object_update(metadata, json_object_get(source->header, "__metadata__")) == 0
                   ? LEVIN_OK
                   : out_of_memory(error);
    if (whole)
        LEVIN_TRY(put_training(self, metadata, error));
    if (whole && self->run.rank != 0)
        return LEVIN_OK;
    LEVIN_TRY(put(metadata, "options", options_to_json(self), error));
    LEVIN_TRY(put(metadata, "schema", schema_to_json(&self->schema), error));
    LEVIN_TRY(put(metadata, "data", data_to_json(self), error));
    LEVIN_TRY(put(metadata, "position", position_to_json(self), error));
    const char *initial = snapshot_initial_weights(self);
    if (initial && json_object_set_new(metadata, key_of("init_weights").text, json_text(initial)))
        return out_of_memory(error);
    LEVIN_TRY(put_state(metadata, self->model, error));
    return put_state(metadata, self->data[0], error);
}
