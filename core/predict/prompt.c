#include "core/predict/prompt.h"

#include "core/config/json.h"
#include "sdk/support/table.h"

#include <stdlib.h>

static levin_status format_chat(const levin_tokenizer_ref *tokenizer, const char *content,
                                buffer *text, levin_error *error)
{
    if (!tokenizer || !tokenizer->table->format_chat)
        return levin_fail(
            error, LEVIN_INVALID,
            "--chat needs a tokenizer with a chat template, and this model has none.");
    json_t *chat = json_pack("{s[{ssss}]sb}", "messages", "role", "user", "content", content,
                             "add_generation_prompt", 1);
    char *dumped = json_dumps(chat, JSON_COMPACT);
    const levin_sink sink = buffer_sink(text);
    const levin_status status =
        dumped ? tokenizer->table->format_chat(tokenizer->self, bytes_of_text(dumped), &sink, error)
               : out_of_memory(error);
    free(dumped);
    json_decref(chat);
    return status;
}

static levin_status encode_text(prompt *self, const levin_tokenizer_ref *tokenizer,
                                levin_bytes text, uint32_t flags, levin_error *error)
{
    const levin_sink sink = buffer_sink(&self->ids);
    if (tokenizer)
        return tokenizer->table->encode(tokenizer->self, text, flags, &sink, error);
    for (uint64_t i = 0; i < text.size; i++)
        LEVIN_TRY(buffer_append(&self->ids, &(int32_t){((const uint8_t *)text.data)[i]},
                                sizeof(int32_t), error));
    return LEVIN_OK;
}

static levin_status encode_chat(prompt *self, const levin_tokenizer_ref *tokenizer,
                                const char *content, levin_error *error)
{
    buffer text = {0};
    levin_status status = format_chat(tokenizer, content, &text, error);
    if (status == LEVIN_OK)
        status = encode_text(self, tokenizer, (levin_bytes){text.data, text.size}, 0, error);
    buffer_free(&text);
    return status;
}

/* A model needs one token to start from. For an empty prompt that is the end of a text, or else of
 * a line. */
levin_status prompt_encode(prompt *self, const run_config *config,
                           const levin_tokenizer_ref *tokenizer, levin_error *error)
{
    if (tokenizer && !text_is_utf8(config->prompt))
        return levin_fail(error, LEVIN_INVALID, "--prompt is not UTF-8.");
    LEVIN_TRY(config->chat ? encode_chat(self, tokenizer, config->prompt, error)
                           : encode_text(self, tokenizer, bytes_of_text(config->prompt),
                                         LEVIN_ENCODE_ADD_SPECIAL, error));
    if (self->ids.size == 0)
        LEVIN_TRY(tokenizer && tokenizer->info->end_count > 0
                      ? buffer_append(&self->ids, tokenizer->info->end_ids, sizeof(int32_t), error)
                      : encode_text(self, tokenizer, bytes_of_text("\n"), 0, error));
    if (self->ids.size == 0)
        return levin_fail(error, LEVIN_INVALID, "--prompt has no tokens.");
    return LEVIN_OK;
}

uint32_t prompt_find_field(const model_data *data)
{
    uint32_t index = 0;
    while (index < data->field_count && strcmp(data->fields[index].name, TOKENS_FIELD) != 0)
        index++;
    return index;
}

/* Variable lengths need an accelerator with instructions, which a model of windows of a stream does
 * not. A byte-level one is small, and keeps its windows everywhere. */
bool prompt_describe(prompt *self, const data_module *module, const instance *model,
                     const instance *accelerator, model_data *data)
{
    const levin_model *table = model->table;
    const levin_schema *schema = &data->schema;
    const int64_t context = table->context ? table->context(model->self) : 0;
    const bool has_windows =
        schema->vocabulary > 0 && levin_tensor_count(&schema->input) == context;
    if (!(table->flags & LEVIN_MODEL_TAKES_FIELDS) || context <= 0 ||
        (prompt_find_field(data) == data->field_count &&
         !(has_windows && module->tokenizer.plugin &&
           ((const levin_accelerator *)accelerator->table)->execute)))
        return false;
    const int64_t total =
        (int64_t)(self->ids.size / sizeof(int32_t)) + module->config->max_new_tokens;
    self->field =
        (levin_field){TOKENS_FIELD, LEVIN_I32, 1, {min_i64(context, total)}, .variable_axes = 1};
    *data = (model_data){.schema = {.vocabulary = max_i64(schema->vocabulary, schema->classes)},
                         .fields = &self->field,
                         .field_count = 1};
    return true;
}
