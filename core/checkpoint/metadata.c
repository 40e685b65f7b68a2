#include "core/checkpoint/metadata.h"
#include "core/checkpoint/schema.h"
#include "core/config/config.h"
#include "core/config/json.h"
#include "core/config/paths.h"

#include <inttypes.h>
#include <limits.h>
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

static key plugin_key(const char *group, int32_t kind, const char *name)
{
    key made;
    (void)snprintf(made.text, sizeof made.text, "levin.%s.%s.%s", group, plugin_kind_name(kind),
                   name);
    return made;
}

static key state_key(const instance *plugin)
{
    return plugin_key("state", plugin->identity->kind, plugin->identity->name);
}

static levin_status malformed(const safetensors *file, const char *name, levin_error *error)
{
    return levin_fail(error, LEVIN_INVALID, "%s has no sound %s in its metadata.", file->path,
                      name);
}

levin_status metadata_put(json_t *metadata, const char *name, json_t *value, levin_error *error)
{
    char *text = json_dumps(value, JSON_COMPACT);
    const int failed = !text || json_object_set_new(metadata, key_of(name).text, json_string(text));
    free(text);
    json_decref(value);
    return failed ? out_of_memory(error) : LEVIN_OK;
}

levin_status metadata_get(const safetensors *file, const char *name, json_t **value,
                          levin_error *error)
{
    const char *text = safetensors_metadata(file, key_of(name).text);
    *value = text ? json_loads(text, 0, NULL) : NULL;
    return *value ? LEVIN_OK : malformed(file, key_of(name).text, error);
}

static json_t *options_to_json(const plugin_context *context)
{
    json_t *json = json_object();
    const char *name = NULL;
    for (size_t i = 0; (name = options_name(context->options, i)); i++) {
        const uint32_t role = option_role(name);
        const char *text = options_portable(context->options, name);
        if (!text || !(role & (OPTION_OF_MODEL | OPTION_OF_TRAINING)))
            continue;
        /* A run may be resumed from another folder. */
        char absolute[PATH_MAX];
        const int32_t named = plugin_kind_named(name);
        const int32_t kind = role & OPTION_IS_PATH ? LEVIN_KIND_DATA : named;
        const bool may_name_file =
            kind == LEVIN_KIND_DATA || kind == LEVIN_KIND_MODEL || kind == LEVIN_KIND_TOKENIZER;
        const bool is_file =
            may_name_file ? !registry_lookup(context->plugins, kind, text)
                          : role & OPTION_OF_MODEL && options_is_path(context->options, name);
        if (is_file && realpath(text, absolute))
            text = absolute;
        buffer encoded = {0};
        levin_error ignored;
        const levin_status status =
            options_encode(context->options, name, text, &encoded, &ignored);
        json_put(&json, name, status == LEVIN_OK ? json_text(encoded.data) : NULL);
        buffer_free(&encoded);
    }
    return json;
}

/* The rest of the `index`th key that starts with `prefix`, or NULL. */
static const char *find_key(const safetensors *file, key prefix, size_t index, const char **value)
{
    const char *name = NULL;
    json_t *json = NULL;
    json_object_foreach(json_object_get(file->header, "__metadata__"), name, json)
    {
        *value = json_string_value(json);
        if (*value && strncmp(name, prefix.text, strlen(prefix.text)) == 0 && index-- == 0)
            return name + strlen(prefix.text);
    }
    return NULL;
}

const char *metadata_data_plugin(const safetensors *file)
{
    return find_key(file, plugin_key("state", LEVIN_KIND_DATA, ""), 0, &(const char *){NULL});
}

levin_status metadata_put_plugin_use(json_t *metadata, const instance *plugin, levin_error *error)
{
    if (!plugin)
        return LEVIN_OK;
    const levin_identity *identity = plugin->identity;
    char folder[PATH_MAX];
    plugin_folder(identity, folder);
    const key name = plugin_key("plugin", identity->kind, identity->name);
    return json_object_set_new(metadata, name.text, json_path(folder)) == 0 ? LEVIN_OK
                                                                            : out_of_memory(error);
}

const char *metadata_used_plugin(const safetensors *file, int32_t kind, size_t index,
                                 const char **folder)
{
    if (find_key(file, key_of("plugin."), 0, folder))
        return find_key(file, plugin_key("plugin", kind, ""), index, folder);
    const char *name = find_key(file, plugin_key("state", kind, ""), index, folder);
    *folder = "";
    return name;
}

/* A number in `training_state`. One table serves both directions, so whatever is saved is restored.
 */
typedef struct field {
    const char *name;
    size_t offset;
    enum { INTEGER, REAL, HEX } type;
    int64_t least; /* For an integer. */
} field;

#define AT(member) offsetof(training_state, member)

static const field DATA_FIELDS[] = {
    {"samples", AT(samples)},
    {"fingerprint", AT(fingerprint), HEX},
    {"checksum", AT(checksum), HEX},
    {"global_batch", AT(global_batch), INTEGER, 1},
    {"pass", AT(micro_batch), INTEGER, 1},
    {"epoch_samples", AT(epoch_samples)},
    {NULL},
};

static const field MODEL_FIELDS[] = {
    {"checksum", AT(model_checksum), HEX},
    {NULL},
};

static const field TOKENIZER_FIELDS[] = {
    {"checksum", AT(tokenizer_checksum), HEX},
    {NULL},
};

static const field POSITION_FIELDS[] = {
    {"step", AT(step)},
    {"epoch", AT(epoch)},
    {"cursor", AT(progress.cursor)},
    {"batch", AT(progress.batch)},
    {"logged_step", AT(progress.logged_step), INTEGER, -1},
    {"validated_step", AT(progress.validated_step), INTEGER, -1},
    {"unfinished", AT(progress.unfinished)},
    {"train_samples", AT(progress.samples[LEVIN_PART_TRAIN])},
    {"val_samples", AT(progress.samples[LEVIN_PART_VALIDATION])},
    {"loss", AT(progress.loss), REAL},
    {"epoch_loss", AT(progress.epoch_loss), REAL},
    {"epoch_weight", AT(progress.epoch_weight), REAL},
    {"learning_rate", AT(learning_rate), REAL},
    {NULL},
};

static json_t *fields_to_json(const field *fields, const training_state *state)
{
    json_t *json = json_object();
    for (const field *item = fields; item->name; item++) {
        const void *at = (const char *)state + item->offset;
        json_put(&json, item->name,
                 item->type == INTEGER ? json_integer(*(const int64_t *)at)
                 : item->type == REAL  ? json_measure(*(const double *)at)
                                       : json_sprintf("%016" PRIx64, *(const uint64_t *)at));
    }
    return json;
}

static levin_status get_fields(const safetensors *file, const char *name, const field *fields,
                               training_state *state, levin_error *error)
{
    json_t *json = NULL;
    LEVIN_TRY(metadata_get(file, name, &json, error));
    int valid = 1;
    for (const field *item = fields; item->name; item++) {
        const json_t *value = json_object_get(json, item->name);
        const json_int_t integer = json_integer_value(value);
        void *at = (char *)state + item->offset;
        if (item->type == REAL)
            *(double *)at = json_measure_value(value);
        else if (item->type == HEX)
            *(uint64_t *)at =
                json_is_string(value) ? strtoull(json_string_value(value), NULL, 16) : 0;
        else
            *(int64_t *)at = integer;
        valid &= integer >= item->least && integer < INT64_MAX / 4;
    }
    json_decref(json);
    return valid ? LEVIN_OK : malformed(file, key_of(name).text, error);
}

levin_status metadata_put_classes(json_t *metadata, const model_data *data, levin_error *error)
{
    if (!data->class_names)
        return LEVIN_OK;
    json_t *names = json_array();
    for (int64_t i = 0; i < data->schema.classes; i++)
        if (json_array_append_new(names, json_string(data->class_names[i])) != 0) {
            json_decref(names);
            return out_of_memory(error);
        }
    return metadata_put(metadata, "classes", names, error);
}

levin_status metadata_get_classes(const safetensors *file, json_t **names, levin_error *error)
{
    *names = NULL;
    if (!safetensors_metadata(file, key_of("classes").text))
        return LEVIN_OK;
    LEVIN_TRY(metadata_get(file, "classes", names, error));
    bool valid = json_array_size(*names) > 0;
    for (size_t i = 0; i < json_array_size(*names); i++)
        valid &= json_is_string(json_array_get(*names, i));
    return valid ? LEVIN_OK : malformed(file, key_of("classes").text, error);
}

levin_status metadata_put_state(json_t *metadata, const training_state *state,
                                const plugin_context *context, levin_error *error)
{
    LEVIN_TRY(metadata_put(metadata, "options", options_to_json(context), error));
    LEVIN_TRY(metadata_put(metadata, "schema", schema_to_json(&state->data), error));
    LEVIN_TRY(metadata_put_classes(metadata, &state->data, error));
    LEVIN_TRY(metadata_put(metadata, "data", fields_to_json(DATA_FIELDS, state), error));
    LEVIN_TRY(metadata_put(metadata, "position", fields_to_json(POSITION_FIELDS, state), error));
    if (state->model_checksum)
        LEVIN_TRY(metadata_put(metadata, "model", fields_to_json(MODEL_FIELDS, state), error));
    if (state->tokenizer_checksum)
        LEVIN_TRY(
            metadata_put(metadata, "tokenizer", fields_to_json(TOKENIZER_FIELDS, state), error));
    if (state->init_weights &&
        json_object_set_new(metadata, key_of("init_weights").text, json_path(state->init_weights)))
        return out_of_memory(error);
    return LEVIN_OK;
}

levin_status metadata_get_state(const safetensors *file, training_state *state, levin_error *error)
{
    state->init_weights = safetensors_metadata(file, key_of("init_weights").text);
    json_t *schema = NULL;
    LEVIN_TRY(metadata_get(file, "schema", &schema, error));
    const levin_status status = schema_from_json(schema, &state->data, error);
    json_decref(schema);
    LEVIN_TRY(status == LEVIN_INVALID ? malformed(file, key_of("schema").text, error) : status);
    if (safetensors_metadata(file, key_of("model").text))
        LEVIN_TRY(get_fields(file, "model", MODEL_FIELDS, state, error));
    if (safetensors_metadata(file, key_of("tokenizer").text))
        LEVIN_TRY(get_fields(file, "tokenizer", TOKENIZER_FIELDS, state, error));
    LEVIN_TRY(get_fields(file, "data", DATA_FIELDS, state, error));
    return get_fields(file, "position", POSITION_FIELDS, state, error);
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

levin_status metadata_put_plugin(json_t *metadata, const instance *plugin, levin_error *error)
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

levin_status metadata_load_plugin(const safetensors *file, const instance *plugin,
                                  levin_error *error)
{
    const char *text = safetensors_metadata(file, state_key(plugin).text);
    if (!text || !plugin->plugin->load_state)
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
