#include "plugins/tokenizers/huggingface/settings.h"

#include "sdk/support/files.h"

#include <unistd.h>

#define CONFIG_FILE "tokenizer_config.json"
#define SPECIAL_TOKENS_FILE "special_tokens_map.json"
#define TEMPLATE_FILE "chat_template.jinja"
#define GENERATION_FILE "generation_config.json"

static bool find_file(const char *folder, const char *name, char path[PATH_MAX])
{
    levin_error ignored;
    return folder && path_join(path, folder, name, &ignored) == LEVIN_OK && access(path, F_OK) == 0;
}

/* Leaves `*object` as it is if there is no such file. */
static levin_status read_if_present(const char *folder, const char *name, json_t **object,
                                    levin_error *error)
{
    char path[PATH_MAX];
    return find_file(folder, name, path) ? document_read(path, object, error) : LEVIN_OK;
}

/* A special token is its text, or an object with that as its "content". */
static levin_status read_special_tokens(settings *self, const json_t *config, const json_t *map,
                                        levin_error *error)
{
    static const char *const names[] = {"bos_token", "eos_token", "unk_token", "sep_token",
                                        "pad_token", "cls_token", "mask_token"};
    for (size_t i = 0; i < LEVIN_COUNT(names); i++) {
        json_t *given = member(member(config, names[i]) ? config : map, names[i]);
        json_t *text = json_is_object(given) ? member(given, "content") : given;
        if (json_is_string(text) && json_object_set(self->special_tokens, names[i], text) != 0)
            return out_of_memory(error);
    }
    return LEVIN_OK;
}

static levin_status read_added_tokens(settings *self, const json_t *config, levin_error *error)
{
    const char *id = NULL;
    json_t *about = NULL;
    json_object_foreach(member(config, "added_tokens_decoder"), id,
                        about) if (json_array_append(self->added_tokens, about) !=
                                   0) return out_of_memory(error);
    return LEVIN_OK;
}

/* The file wins over the setting, which is one template or a list of named ones. */
static levin_status read_template(settings *self, const char *folder, const json_t *config,
                                  levin_error *error)
{
    char path[PATH_MAX];
    if (find_file(folder, TEMPLATE_FILE, path))
        return document_read_text(path, &self->chat_template, error);
    const json_t *given = member(config, "chat_template");
    levin_bytes text = string_bytes(given);
    for (size_t i = 0; i < json_array_size(given); i++)
        if (strcmp(member_text(json_array_get(given, i), "name", ""), "default") == 0)
            text = string_bytes(member(json_array_get(given, i), "template"));
    return text.data ? buffer_append(&self->chat_template, text.data, text.size, error) : LEVIN_OK;
}

static levin_status read_end_ids(settings *self, const char *folder, const char *name,
                                 levin_error *error)
{
    json_t *file = NULL;
    levin_status status = read_if_present(folder, name, &file, error);
    json_t *ids = member(file, "eos_token_id");
    if (status == LEVIN_OK && ids &&
        (json_is_array(ids) ? json_array_extend : json_array_append)(self->end_ids, ids) != 0)
        status = out_of_memory(error);
    json_decref(file);
    return status;
}

levin_status settings_read(settings *self, const char *folder, levin_error *error)
{
    *self = (settings){json_object(), json_array(), json_array()};
    if (!self->special_tokens || !self->end_ids || !self->added_tokens)
        return out_of_memory(error);
    LEVIN_TRY(read_end_ids(self, folder, GENERATION_FILE, error));
    if (json_array_size(self->end_ids) == 0)
        LEVIN_TRY(read_end_ids(self, folder, "config.json", error));
    json_t *config = NULL, *map = NULL;
    levin_status status = read_if_present(folder, CONFIG_FILE, &config, error);
    if (status == LEVIN_OK)
        status = read_if_present(folder, SPECIAL_TOKENS_FILE, &map, error);
    if (status == LEVIN_OK)
        status = read_special_tokens(self, config, map, error);
    if (status == LEVIN_OK)
        status = read_added_tokens(self, config, error);
    if (status == LEVIN_OK)
        status = read_template(self, folder, config, error);
    json_decref(config);
    json_decref(map);
    return status;
}

void settings_free(settings *self)
{
    json_decref(self->special_tokens);
    json_decref(self->end_ids);
    json_decref(self->added_tokens);
    buffer_free(&self->chat_template);
}

levin_status copy_into_folder(const char *path, const char *folder, const char *name,
                              levin_error *error)
{
    char target[PATH_MAX];
    buffer text = {0};
    LEVIN_TRY(path_join(target, folder, name, error));
    levin_status status = document_read_text(path, &text, error);
    if (status == LEVIN_OK)
        status = file_replace(target, text.data, text.size, error);
    buffer_free(&text);
    return status;
}

/* A file left from another tokenizer would change this one, so it goes. The generation settings are
 * the model's too, so those stay. */
levin_status settings_export(const char *from, const char *to, levin_error *error)
{
    static const char *const names[] = {CONFIG_FILE, SPECIAL_TOKENS_FILE, TEMPLATE_FILE,
                                        GENERATION_FILE};
    char path[PATH_MAX];
    for (size_t i = 0; i < LEVIN_COUNT(names); i++) {
        if (find_file(from, names[i], path))
            LEVIN_TRY(copy_into_folder(path, to, names[i], error));
        else if (strcmp(names[i], GENERATION_FILE) != 0 && find_file(to, names[i], path) &&
                 unlink(path) != 0)
            return file_fail(error, LEVIN_FAILED, "remove", path);
    }
    return LEVIN_OK;
}
