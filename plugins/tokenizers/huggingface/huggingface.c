/* The tokenizer of a Hugging Face model: tokenizer.json, and the settings beside it. */
#include "plugins/common/plugin.h"
#include "plugins/tokenizers/huggingface/jinja/jinja.h"
#include "plugins/tokenizers/huggingface/pipeline.h"
#include "plugins/tokenizers/huggingface/settings.h"
#include "sdk/support/files.h"

#include <config.h>
#include <levin/tokenizer.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct tokenizer {
    char path[PATH_MAX];
    const char *folder; /* Of the settings, or NULL. */
    char folder_text[PATH_MAX];
    pipeline pipeline;
    settings settings;
    buffer end_ids;
    jinja_template *template;
    levin_error template_fault; /* Why there is none. Only a chat needs one. */
} tokenizer;

static bool is_folder(const char *path)
{
    struct stat about;
    return stat(path, &about) == 0 && S_ISDIR(about.st_mode);
}

static int32_t recognise(void *self, const char *path)
{
    (void)self;
    char inside[PATH_MAX];
    levin_error ignored;
    const char *suffix = strrchr(path, '.');
    if (!is_folder(path))
        return suffix && strcasecmp(suffix, ".json") == 0;
    return path_join(inside, path, TOKENIZER_FILE, &ignored) == LEVIN_OK &&
           access(inside, F_OK) == 0;
}

/* A file of another name may lie beside some other tokenizer's settings, so it gets none. */
static levin_status locate(tokenizer *self, const char *path, levin_error *error)
{
    if (!path)
        return levin_fail(error, LEVIN_INVALID,
                          "--tokenizer needs the path of a " TOKENIZER_FILE ", or of its folder.");
    const bool names_folder = is_folder(path);
    const size_t length = strlen(path) - (names_folder ? 0 : strlen(basename(path)));
    (void)snprintf(self->folder_text, PATH_MAX, "%.*s", length ? (int)length : 1,
                   length ? path : ".");
    if (names_folder || strcmp(basename(path), TOKENIZER_FILE) == 0)
        self->folder = self->folder_text;
    return names_folder ? path_join(self->path, path, TOKENIZER_FILE, error)
                        : path_join(self->path, "", path, error);
}

static levin_status read_pipeline(tokenizer *self, const json_t *file, levin_error *error)
{
    json_t *listed = member(file, "added_tokens"), *added = json_array();
    levin_error reason;
    levin_status status = LEVIN_OK;
    if (!added || (json_is_array(listed) && json_array_extend(added, listed) != 0) ||
        json_array_extend(added, self->settings.added_tokens) != 0)
        status = out_of_memory(error);
    else if ((status = pipeline_read(&self->pipeline, file, added, &reason)) != LEVIN_OK)
        levin_error_set(error, "%.500s: %.500s", self->path, reason.message);
    json_decref(added);
    return status;
}

/* Returns NO_TOKEN if the settings name no such token. */
static int32_t special_id(const tokenizer *self, const char *name)
{
    const char *text = member_text(self->settings.special_tokens, name, NULL);
    return text ? pipeline_find(&self->pipeline, text) : NO_TOKEN;
}

static levin_status list_end_ids(tokenizer *self, levin_error *error)
{
    const json_t *listed = self->settings.end_ids;
    const int32_t first = special_id(self, "eos_token");
    if (first != NO_TOKEN)
        LEVIN_TRY(ids_append(&self->end_ids, first, error));
    for (size_t i = 0; i < json_array_size(listed); i++) {
        const int32_t id = token_id(json_array_get(listed, i), self->pipeline.vocabulary.count);
        if (id != NO_TOKEN && id != first)
            LEVIN_TRY(ids_append(&self->end_ids, id, error));
    }
    return LEVIN_OK;
}

static levin_status describe(const tokenizer *self, levin_tokenizer_info *info, levin_error *error)
{
    const buffer *template = &self->settings.chat_template;
    const int32_t padding = special_id(self, "pad_token");
    info->suffix_length = (uint32_t)(self->pipeline.suffix.size / sizeof(int32_t));
    info->vocabulary = self->pipeline.vocabulary.count;
    info->end_ids = (const int32_t *)self->end_ids.data;
    info->end_count = (uint32_t)(self->end_ids.size / sizeof(int32_t));
    info->padding_id = padding != NO_TOKEN ? padding : info->end_count ? info->end_ids[0] : 0;
    info->checksum = self->pipeline.checksum;
    checksum_add(&info->checksum, info->end_ids, info->end_count ? sizeof(int32_t) : 0);
    if (!template->data)
        return LEVIN_OK;
    checksum_add(&info->checksum, template->data, template->size);
    return checksum_add_json(&info->checksum, self->settings.special_tokens, error);
}

static levin_status compile_template(tokenizer *self, levin_error *error)
{
    const buffer *source = &self->settings.chat_template;
    levin_error reason;
    levin_error_set(
        &self->template_fault,
        "%.700s has no chat template. Use an instruction-tuned model's tokenizer, or put a "
        "chat_template.jinja beside " TOKENIZER_FILE ".",
        self->path);
    const levin_status status =
        source->data
            ? jinja_compile((levin_bytes){source->data, source->size}, &self->template, &reason)
            : LEVIN_OK;
    if (status != LEVIN_OK)
        levin_error_set(&self->template_fault, "%.300s: %.700s", self->folder, reason.message);
    return status == LEVIN_NO_MEMORY ? out_of_memory(error) : LEVIN_OK;
}

static levin_status open_tokenizer(void *state, const char *path, levin_tokenizer_info *info,
                                   levin_error *error)
{
    tokenizer *self = state;
    json_t *file = NULL;
    LEVIN_TRY(locate(self, path, error));
    LEVIN_TRY(settings_read(&self->settings, self->folder, error));
    levin_status status = document_read(self->path, &file, error);
    if (status == LEVIN_OK)
        status = read_pipeline(self, file, error);
    json_decref(file);
    LEVIN_TRY(status);
    LEVIN_TRY(list_end_ids(self, error));
    LEVIN_TRY(compile_template(self, error));
    return describe(self, info, error);
}

static levin_status encode(void *self, levin_bytes text, uint32_t flags, const levin_sink *ids,
                           levin_error *error)
{
    return pipeline_encode(&((const tokenizer *)self)->pipeline, text,
                           flags & LEVIN_ENCODE_ADD_SPECIAL, ids, error);
}

static levin_status decode(void *self, const int32_t *ids, int64_t count, const levin_sink *text,
                           levin_error *error)
{
    const pipeline *read = &((const tokenizer *)self)->pipeline;
    return decoder_run(&read->decoder, &read->vocabulary, ids, count, text, error);
}

/* The variables are those that transformers passes. Each call makes its own, since Jansson's values
 * are not for several threads. */
static levin_status format_chat(void *state, levin_bytes chat, const levin_sink *text,
                                levin_error *error)
{
    const tokenizer *self = state;
    if (!self->template)
        return levin_fail(error,
                          self->settings.chat_template.data ? LEVIN_INVALID : LEVIN_UNSUPPORTED,
                          "%s", self->template_fault.message);
    json_error_t problem;
    json_t *variables = json_loadb(chat.data, chat.size, JSON_ALLOW_NUL, &problem);
    if (!variables)
        return levin_fail(error, LEVIN_INVALID, "a chat is not JSON: %s.", problem.text);
    json_t *defaults = json_pack("{snsnsb}", "tools", "documents", "add_generation_prompt", 0);
    const char *name = NULL;
    json_t *value = NULL;
    bool failed = !defaults;
    json_object_foreach(self->settings.special_tokens, name, value) failed |=
        json_object_set_new(defaults, name, json_string(json_string_value(value))) != 0;
    buffer formatted = {0};
    levin_status status = failed || json_object_update_missing(variables, defaults) != 0
                              ? out_of_memory(error)
                              : jinja_render(self->template, variables, &formatted, error);
    if (status == LEVIN_OK)
        status = text->write(text->context, formatted.data, formatted.size, error);
    buffer_free(&formatted);
    json_decref(defaults);
    json_decref(variables);
    return status;
}

static levin_status export_folder(void *state, const char *folder, levin_error *error)
{
    const tokenizer *self = state;
    LEVIN_TRY(copy_into_folder(self->path, folder, TOKENIZER_FILE, error));
    return settings_export(self->folder, folder, error);
}

static levin_status create(const levin_host *host, void **self, levin_error *error)
{
    (void)host;
    *self = calloc(1, sizeof(tokenizer));
    return *self ? LEVIN_OK : out_of_memory(error);
}

static void destroy(void *state)
{
    tokenizer *self = state;
    pipeline_free(&self->pipeline);
    settings_free(&self->settings);
    jinja_free(self->template);
    buffer_free(&self->end_ids);
    free(self);
}

static const levin_tokenizer table = {.struct_size = sizeof table,
                                      .recognise = recognise,
                                      .open = open_tokenizer,
                                      .encode = encode,
                                      .decode = decode,
                                      .format_chat = format_chat,
                                      .export_folder = export_folder};
DEFINE_PLUGIN(table, .create = create, .destroy = destroy);

LEVIN_PLUGIN(plugin, LEVIN_KIND_TOKENIZER, "huggingface", "", PACKAGE_VERSION, 0,
             "tokenizer.json: byte-level BPE, BPE with byte fallback, and WordPiece");
