#include "plugins/data/jsonl/lines.h"

#include "plugins/data/jsonl/chat.h"
#include "sdk/support/integers.h"

#include <string.h>
#include <xxhash.h>

typedef struct line_encoder {
    const token_job *job;
    const line_settings *settings;
    token_chunk *chunk;
    uint64_t offset; /* Of the line. */
    buffer ids, prompt_ids, text;
} line_encoder;

static uint64_t line_end(const token_job *job, uint64_t offset)
{
    const char *text = job->text.data;
    const uint64_t stop =
        (uint64_t)min_i64((int64_t)job->text.size, (int64_t)offset + LINES_MAX_SIZE + 1);
    while (offset < stop && text[offset] != '\n' && text[offset] != '\r')
        offset++;
    return offset;
}

/* Skips white space, and the byte-order marks of files that were joined. */
static uint64_t skip_blank(const token_job *job, uint64_t offset, uint64_t end)
{
    const char *text = job->text.data;
    while (offset < end)
        if (text[offset] && strchr(" \t\r\n", text[offset]))
            offset++;
        else if (end - offset >= 3 && memcmp(text + offset, "\xef\xbb\xbf", 3) == 0)
            offset += 3;
        else
            break;
    return offset;
}

static bool contains(levin_bytes text, const char *part)
{
    return memmem(text.data, text.size, part, strlen(part)) != NULL;
}

static levin_status parse(levin_bytes text, json_t **line, levin_error *error)
{
    const char *start = text.data;
    if (*start == '[')
        return levin_fail(error, LEVIN_INVALID,
                          "this is a JSON array, but JSON Lines has one object on each line. "
                          "Convert the file with jq -c '.[]'.");
    if (text.size > LINES_MAX_SIZE)
        return levin_fail(error, LEVIN_INVALID, "the line is over the limit of %d MiB.",
                          LINES_MAX_SIZE >> 20);
    if (*start != '{')
        return levin_fail(error, LEVIN_INVALID,
                          "each line must be a JSON object, such as {\"text\": \"...\"}.");
    json_error_t problem;
    const size_t flags = JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES;
    *line = json_loadb(start, text.size, flags, &problem);
    /* An ID may be beyond 64 bits. Reading all integers as reals is harmless unless some may reach
     * the template, which would write 3 as 3.0. */
    if (!*line && json_error_code(&problem) == json_error_numeric_overflow &&
        !contains(text, "\"tools\"") && !contains(text, "\"tool_calls\"") &&
        !contains(text, "\"chat_template_kwargs\""))
        *line = json_loadb(start, text.size, flags | JSON_DECODE_INT_AS_REAL, &problem);
    if (*line)
        return LEVIN_OK;
    const enum json_error_code code = json_error_code(&problem);
    if (code == json_error_out_of_memory || !problem.text[0])
        return out_of_memory(error);
    if (code == json_error_numeric_overflow)
        return levin_fail(error, LEVIN_INVALID,
                          "the number that ends at column %d is beyond 64 bits. Put it in quotes.",
                          problem.column);
    return levin_fail(error, LEVIN_INVALID, "this is not valid JSON at column %d: %s.%s",
                      problem.column, problem.text,
                      code == json_error_invalid_utf8 ? " Save the file as UTF-8."
                      : code == json_error_premature_end_of_input
                          ? " The file is cut short, or an object spans lines, which jq -c . mends."
                          : "");
}

static void count_event(line_encoder *self, int kind)
{
    token_event *event = &self->chunk->events[kind];
    if (event->count++ == 0)
        event->first = self->offset;
}

static levin_status append_value(buffer *values, int32_t value, levin_error *error)
{
    return buffer_append(values, &value, sizeof value, error);
}

static levin_status append_string(buffer *text, const json_t *line, const char *key,
                                  levin_error *error)
{
    const json_t *value = member_of(line, key);
    if (!json_is_string(value))
        return levin_fail(error, LEVIN_INVALID, "\"%s\" must be a string.", key);
    return buffer_append(text, json_string_value(value), json_string_length(value), error);
}

static levin_status encode_text(line_encoder *self, buffer *ids, levin_error *error)
{
    const levin_bytes text = {self->text.data, self->text.size};
    return token_job_encode(self->job, text, LEVIN_ENCODE_ADD_SPECIAL, ids, error);
}

/* Adds the end token, unless the text or the tokenizer has ended the sample already. */
static levin_status encode_document(line_encoder *self, levin_error *error)
{
    const levin_tokenizer_info *info = self->job->tokenizer->info;
    LEVIN_TRY(encode_text(self, &self->ids, error));
    const int64_t count = ids_count(&self->ids);
    if (info->suffix_length > 0)
        return LEVIN_OK;
    if (info->end_count == 0)
        count_event(self, EVENT_LACKS_END);
    else if (count == 0 || ids_of(&self->ids)[count - 1] != info->end_ids[0])
        return append_value(&self->ids, info->end_ids[0], error);
    return LEVIN_OK;
}

/* The two are encoded as one text. A token that spans both belongs to the completion. */
static levin_status encode_completion(line_encoder *self, const json_t *line, levin_error *error)
{
    LEVIN_TRY(append_string(&self->text, line, "prompt", error));
    LEVIN_TRY(encode_text(self, &self->prompt_ids, error));
    LEVIN_TRY(append_string(&self->text, line, "completion", error));
    LEVIN_TRY(encode_document(self, error));
    const int64_t masked =
        min_i64(ids_common_prefix(&self->prompt_ids, &self->ids),
                ids_count(&self->prompt_ids) - self->job->tokenizer->info->suffix_length);
    for (int64_t i = 0; i < masked; i++)
        ids_of(&self->ids)[i] = ~ids_of(&self->ids)[i];
    return LEVIN_OK;
}

/* `context` is NULL, or messages that come first and are not trained on. */
static levin_status encode_chat(line_encoder *self, json_t *line, json_t *context, json_t *messages,
                                levin_error *error)
{
    if (!json_is_array(messages))
        return levin_fail(error, LEVIN_INVALID, "\"%s\" must be a list of messages.",
                          context ? "completion" : "messages");
    const chat_request request = {self->job, line, json_array(), json_array_size(context),
                                  self->settings->max_length};
    bool lacks_end = false;
    const levin_status status = (context && json_array_extend(request.messages, context) != 0) ||
                                        json_array_extend(request.messages, messages) != 0
                                    ? out_of_memory(error)
                                    : chat_encode(&request, &self->ids, &lacks_end, error);
    if (status == LEVIN_OK && chat_has_other_role(request.messages))
        count_event(self, EVENT_OTHER_ROLE);
    json_decref(request.messages);
    if (lacks_end)
        count_event(self, EVENT_LACKS_END);
    return status;
}

static levin_status refuse_keys(json_t *line, levin_error *error)
{
    name_list keys = {0};
    for (void *each = json_object_iter(line); each; each = json_object_iter_next(line, each))
        if (!json_is_null(json_object_iter_value(each)))
            name_list_add(&keys, "\"", json_object_iter_key(each));
    return levin_fail(error, LEVIN_INVALID,
                      "a line needs \"text\", \"prompt\" and \"completion\", \"messages\", or "
                      "\"text\" and \"label\". This one has %s.",
                      keys.count ? keys.text : "no value");
}

static bool is_plain_text(const json_t *line)
{
    return member_of(line, "text") && !member_of(line, "messages") &&
           !member_of(line, "completion");
}

static levin_status encode_for_language(line_encoder *self, json_t *line, levin_error *error)
{
    json_t *prompt = member_of(line, "prompt"), *completion = member_of(line, "completion");
    if (member_of(line, "messages"))
        return encode_chat(self, line, NULL, member_of(line, "messages"), error);
    if (prompt && completion)
        return json_is_array(prompt) ? encode_chat(self, line, prompt, completion, error)
                                     : encode_completion(self, line, error);
    if (!is_plain_text(line))
        return refuse_keys(line, error);
    if (member_of(line, "label"))
        return levin_fail(error, LEVIN_INVALID,
                          "this line has a \"label\", but the first has none.");
    LEVIN_TRY(append_string(&self->text, line, "text", error));
    return encode_document(self, error);
}

static levin_status append_label(buffer *values, const json_t *label, levin_error *error)
{
    const double number = json_number_value(label);
    if (json_is_boolean(label))
        return append_value(values, json_is_true(label), error);
    if (json_is_number(label) && number >= 0 && number <= LINES_MAX_LABEL &&
        number == (int32_t)number)
        return append_value(values, (int32_t)number, error);
    const char *name = json_string_value(label);
    const size_t size = json_string_length(label);
    if (size == 0 || size > LINES_MAX_NAME || strlen(name) != size)
        return levin_fail(error, LEVIN_INVALID,
                          "\"label\" must be a whole number from 0 to %d, true or false, or a name "
                          "of 1 to %d bytes.",
                          LINES_MAX_LABEL, LINES_MAX_NAME);
    for (size_t i = 0; i < size; i++)
        LEVIN_TRY(append_value(values, (unsigned char)name[i], error));
    return append_value(values, ~(int32_t)size, error);
}

void lines_read_label(const token_cache *cache, int64_t index, labelled_text *sample)
{
    const int32_t *last = (const int32_t *)cache->values + cache->offsets[index + 1] - 1;
    const int32_t size = *last < 0 ? ~*last : 0;
    sample->number = *last < 0 ? -1 : *last;
    for (int32_t i = 0; i < size; i++)
        sample->name[i] = (char)last[i - size];
    sample->name[size] = '\0';
}

/* The first token is never a target, since nothing comes before it. */
static bool has_target(const line_encoder *self)
{
    if (self->settings->classifies || self->settings->predicts)
        return ids_count(&self->ids) > 0;
    for (int64_t i = 1; i < ids_count(&self->ids); i++)
        if (ids_of(&self->ids)[i] >= 0)
            return true;
    return false;
}

static levin_status encode_line(line_encoder *self, json_t *line, levin_error *error)
{
    const line_settings *settings = self->settings;
    buffer *values = &self->chunk->values;
    self->text.size = 0;
    if (settings->classifies)
        LEVIN_TRY(append_string(&self->text, line, "text", error));
    LEVIN_TRY(settings->classifies ? encode_text(self, &self->ids, error)
                                   : encode_for_language(self, line, error));
    const bool is_long = ids_count(&self->ids) > settings->max_length;
    ids_truncate(&self->ids, settings->max_length,
                 settings->classifies ? self->job->tokenizer->info->suffix_length : 0);
    if (!has_target(self)) {
        count_event(self, is_long ? EVENT_SKIPPED_AS_LONG : EVENT_SKIPPED);
        return settings->predicts ? levin_fail(error, LEVIN_INVALID, "the text has no tokens.")
                                  : LEVIN_OK;
    }
    if (is_long)
        count_event(self, EVENT_TRUNCATED);
    LEVIN_TRY(buffer_append(values, self->ids.data, self->ids.size, error));
    if (settings->classifies)
        LEVIN_TRY(settings->predicts ? append_value(values, 0, error)
                                     : append_label(values, member_of(line, "label"), error));
    const uint64_t end = (uint64_t)ids_count(values);
    return buffer_append(&self->chunk->ends, &end, sizeof end, error);
}

static levin_bytes line_at(const token_job *job, uint64_t offset)
{
    return (levin_bytes){(const char *)job->text.data + offset, line_end(job, offset) - offset};
}

static levin_status encode_lines(const token_job *job, token_chunk *chunk, levin_error *error)
{
    line_encoder self = {job, job->settings.data, chunk, chunk->begin};
    levin_status status = LEVIN_OK;
    while (status == LEVIN_OK &&
           (self.offset = skip_blank(job, self.offset, chunk->end)) < chunk->end) {
        const levin_bytes text = line_at(job, self.offset);
        json_t *line = NULL;
        status = parse(text, &line, error);
        if (status == LEVIN_OK)
            status = encode_line(&self, line, error);
        if (status != LEVIN_OK)
            status = token_job_fail_at(job, self.offset, status, error);
        json_decref(line);
        self.offset += text.size;
    }
    buffer_free(&self.ids);
    buffer_free(&self.prompt_ids);
    buffer_free(&self.text);
    return status;
}

/* A cut within a line that is too long does no harm: the chunk with its start refuses it. */
static levin_status cut_at_line(const token_job *job, token_chunk *chunk, levin_error *error)
{
    (void)error;
    chunk->end = line_end(
        job, (uint64_t)min_i64((int64_t)job->text.size, (int64_t)chunk->begin + TOKEN_CHUNK_BYTES));
    return LEVIN_OK;
}

levin_status lines_prepare(token_job *job, line_settings *settings, levin_error *error)
{
    job->settings = (levin_bytes){settings, sizeof *settings};
    job->value_size = sizeof(int32_t);
    job->cut = cut_at_line;
    job->encode = encode_lines;
    token_chunk first = {.begin = skip_blank(job, 0, job->text.size)};
    if (first.begin == job->text.size)
        return levin_fail(error, LEVIN_INVALID, "%s has only blank lines.", job->path);
    first.end = line_end(job, first.begin);
    json_t *line = NULL;
    levin_status status = parse(line_at(job, first.begin), &line, error);
    if (status != LEVIN_OK)
        return token_job_fail_at(job, first.begin, status, error);
    /* A tokenizer without an end token is an encoder's, such as BERT's. */
    const bool is_for_encoder = settings->predicts && job->tokenizer->info->end_count == 0 &&
                                job->tokenizer->info->suffix_length > 0;
    settings->classifies |= is_plain_text(line) && (member_of(line, "label") || is_for_encoder);
    json_decref(line);
    status = encode_lines(job, &first, error);
    job->sample_hash = XXH3_64bits(first.values.data, first.values.size);
    buffer_free(&first.values);
    buffer_free(&first.ends);
    return status;
}
