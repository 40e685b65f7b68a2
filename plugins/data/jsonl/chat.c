#include "plugins/data/jsonl/chat.h"

#include <stdlib.h>
#include <string.h>

/* Plain letters, which no template trims or escapes. */
static const char MARKER[] = "LevinTurnMarkerQzx";
enum { MARKER_SIZE = sizeof MARKER - 1 };

typedef struct chat_encoder {
    const chat_request *request;
    json_t *arguments;
    buffer text, ids;      /* Of the whole chat. */
    buffer part, part_ids; /* Of some of its messages. */
    buffer marked;         /* The whole chat, with the marker for one turn. */
} chat_encoder;

/* In bytes of the whole text, or in its tokens. */
typedef struct span {
    int64_t begin, end;
} span;

typedef enum { AS_GIVEN, WITH_GENERATION_PROMPT } rendering;
#define NO_MARKER SIZE_MAX

/* Formats the first `count` messages, with the marker in place of the one at `marked`. */
static levin_status render(const chat_encoder *self, size_t count, size_t marked, rendering how,
                           buffer *text, levin_error *error)
{
    const levin_tokenizer_ref *tokenizer = self->request->job->tokenizer;
    json_t *messages = json_array();
    int failed = 0;
    for (size_t i = 0; i < count; i++)
        failed |= json_array_append_new(
            messages, i == marked ? json_pack("{ssss}", "role", "assistant", "content", MARKER)
                                  : json_incref(json_array_get(self->request->messages, i)));
    failed |= json_object_set_new(self->arguments, "messages", messages);
    failed |= json_object_set_new(self->arguments, "add_generation_prompt",
                                  json_boolean(how == WITH_GENERATION_PROMPT));
    char *chat = failed ? NULL : json_dumps(self->arguments, JSON_COMPACT);
    const levin_sink sink = buffer_sink(text);
    text->size = 0;
    levin_status status = chat ? buffer_append(text, "", 0, error) : out_of_memory(error);
    if (status == LEVIN_OK)
        status = tokenizer->table->format_chat(tokenizer->self, (levin_bytes){chat, strlen(chat)},
                                               &sink, error);
    free(chat);
    return status;
}

static size_t common_prefix(const char *first, size_t first_size, const char *second,
                            size_t second_size)
{
    size_t size = 0;
    while (size < first_size && size < second_size && first[size] == second[size])
        size++;
    while (size > 0 && size < first_size && (first[size] & 0xC0) == 0x80)
        size--; /* It ends between two characters. */
    return size;
}

/* Sets `*end` to the size of the first messages' text if the whole text starts with it, or to -1.
 * A template may refuse an unfinished chat. */
static levin_status find_prefix(chat_encoder *self, size_t count, rendering how, int64_t *end,
                                levin_error *error)
{
    *end = (int64_t)self->text.size;
    if (count == json_array_size(self->request->messages))
        return LEVIN_OK;
    const levin_status status =
        count ? render(self, count, NO_MARKER, how, &self->part, error) : LEVIN_INVALID;
    const bool starts = status == LEVIN_OK && self->part.size <= self->text.size &&
                        memcmp(self->part.data, self->text.data, self->part.size) == 0;
    *end = starts ? (int64_t)self->part.size : -1;
    return status == LEVIN_NO_MEMORY ? status : LEVIN_OK;
}

/* Returns the text after the marker, or NULL unless there is exactly one. */
static const char *after_marker(const buffer *text, size_t *size)
{
    const char *marker = memmem(text->data, text->size, MARKER, MARKER_SIZE);
    if (!marker)
        return NULL;
    const char *after = marker + MARKER_SIZE;
    *size = (size_t)(text->data + text->size - after);
    return memmem(after, *size, MARKER, MARKER_SIZE) ? NULL : after;
}

/* Sets those ends of the turn that are -1, where the marker shows them. */
static levin_status find_by_marker(chat_encoder *self, size_t index, span *turn, levin_error *error)
{
    const buffer *text = &self->text, *marked = &self->marked;
    const size_t count = json_array_size(self->request->messages);
    size_t after_size = 0, closing_size = 0;
    LEVIN_TRY(render(self, count, index, AS_GIVEN, &self->marked, error));
    const char *after = after_marker(marked, &after_size);
    if (!after)
        return LEVIN_OK;
    const size_t before = marked->size - after_size - MARKER_SIZE;
    const size_t same = common_prefix(marked->data, before, text->data, text->size);
    if (turn->begin < 0 && same + strspn(marked->data + same, " \n") >= before)
        turn->begin = (int64_t)same;
    if (turn->end >= 0 || after_size > text->size ||
        memcmp(after, text->data + text->size - after_size, after_size) != 0)
        return LEVIN_OK;
    /* What closes the turn is what follows it both here and at the end of a chat. */
    LEVIN_TRY(render(self, index + 1, index, AS_GIVEN, &self->part, error));
    const char *closing = after_marker(&self->part, &closing_size);
    if (closing)
        turn->end = (int64_t)(text->size - after_size +
                              common_prefix(after, after_size, closing, closing_size));
    return LEVIN_OK;
}

/* Turns a position in the text into the number of tokens that end at or before it. */
static levin_status count_tokens(chat_encoder *self, int64_t *position, levin_error *error)
{
    if (*position == (int64_t)self->text.size) {
        *position = ids_count(&self->ids);
        return LEVIN_OK;
    }
    const levin_bytes start = {self->text.data, (uint64_t)*position};
    LEVIN_TRY(token_job_encode(self->request->job, start, 0, &self->part_ids, error));
    *position = ids_common_prefix(&self->part_ids, &self->ids);
    return LEVIN_OK;
}

static levin_status find_turn(chat_encoder *self, size_t index, span *turn, levin_error *error)
{
    LEVIN_TRY(find_prefix(self, index, WITH_GENERATION_PROMPT, &turn->begin, error));
    LEVIN_TRY(find_prefix(self, index + 1, AS_GIVEN, &turn->end, error));
    if ((turn->begin < 0 || turn->end < 0) &&
        find_by_marker(self, index, turn, error) == LEVIN_NO_MEMORY)
        return LEVIN_NO_MEMORY;
    if (turn->begin < 0 || turn->end < turn->begin)
        return levin_fail(error, LEVIN_INVALID,
                          "the chat template's text does not show where message %zu, the "
                          "assistant's, begins and ends. Format the chat yourself, as \"prompt\" "
                          "and \"completion\".",
                          index + 1);
    LEVIN_TRY(count_tokens(self, &turn->begin, error));
    return count_tokens(self, &turn->end, error);
}

/* Ends a turn at its last end token, after which the model writes nothing. */
static bool stop_at_end_token(const chat_encoder *self, span *turn)
{
    const levin_tokenizer_info *info = self->request->job->tokenizer->info;
    for (int64_t i = turn->end - 1; i >= turn->begin; i--)
        for (uint32_t k = 0; k < info->end_count; k++)
            if (ids_of(&self->ids)[i] == info->end_ids[k]) {
                turn->end = i + 1;
                return true;
            }
    return false;
}

static bool is_trained(const json_t *message)
{
    const json_t *weight = member_of(message, "weight");
    return strcmp(json_string_value(json_object_get(message, "role")), "assistant") == 0 &&
           (!weight || json_number_value(weight) != 0);
}

bool chat_has_other_role(const json_t *messages)
{
    static const char *const usual[] = {"user", "assistant", "system", "developer",
                                        "tool", "function",  "ipython"};
    for (size_t i = 0; i < json_array_size(messages); i++) {
        const char *role = json_string_value(json_object_get(json_array_get(messages, i), "role"));
        size_t known = 0;
        while (known < LEVIN_COUNT(usual) && strcmp(role, usual[known]) != 0)
            known++;
        if (known == LEVIN_COUNT(usual))
            return true;
    }
    return false;
}

static levin_status check_messages(const json_t *messages, levin_error *error)
{
    const size_t count = json_array_size(messages);
    if (count == 0 || count > CHAT_MAX_MESSAGES)
        return levin_fail(error, LEVIN_INVALID, "a chat must be a list of 1 to %d messages.",
                          CHAT_MAX_MESSAGES);
    for (size_t i = 0; i < count; i++) {
        const json_t *message = json_array_get(messages, i);
        const json_t *content = member_of(message, "content"),
                     *weight = member_of(message, "weight");
        if (!json_is_string(member_of(message, "role")) ||
            (content ? !json_is_string(content) && !json_is_array(content)
                     : !member_of(message, "tool_calls")))
            return levin_fail(error, LEVIN_INVALID,
                              "message %zu needs a \"role\" and a \"content\", as strings.", i + 1);
        if (weight && (!json_is_number(weight) ||
                       (json_number_value(weight) != 0 && json_number_value(weight) != 1)))
            return levin_fail(error, LEVIN_INVALID, "the \"weight\" of message %zu must be 0 or 1.",
                              i + 1);
    }
    return LEVIN_OK;
}

static levin_status make_arguments(chat_encoder *self, levin_error *error)
{
    json_t *more = member_of(self->request->line, "chat_template_kwargs");
    json_t *tools = member_of(self->request->line, "tools");
    if ((more && !json_is_object(more)) || (tools && !json_is_array(tools)))
        return levin_fail(error, LEVIN_INVALID,
                          "\"tools\" must be a list, and \"chat_template_kwargs\" an object.");
    self->arguments = json_object();
    if (!self->arguments || (more && json_object_update(self->arguments, more) != 0) ||
        (tools && json_object_set(self->arguments, "tools", tools) != 0))
        return out_of_memory(error);
    return LEVIN_OK;
}

/* Most templates take only text, and their own error would not say so. */
static levin_status render_whole(chat_encoder *self, levin_error *error)
{
    const json_t *messages = self->request->messages;
    const size_t count = json_array_size(messages);
    const levin_status status = render(self, count, NO_MARKER, AS_GIVEN, &self->text, error);
    for (size_t i = 0; status == LEVIN_INVALID && i < count; i++) {
        const json_t *content = member_of(json_array_get(messages, i), "content");
        if (json_is_string(content))
            continue;
        const levin_error cause = *error;
        return levin_fail(error, status,
                          "the \"content\" of message %zu is %s, not text, and the chat template "
                          "fails. Make it a string. %.700s",
                          i + 1, content ? "a list" : "null", cause.message);
    }
    return status;
}

/* A template that knows no tools gives the same text without the calls. */
static levin_status check_tool_calls(chat_encoder *self, levin_error *error)
{
    const size_t count = json_array_size(self->request->messages);
    size_t first = 0;
    while (first < count && !json_array_size(member_of(
                                json_array_get(self->request->messages, first), "tool_calls")))
        first++;
    if (first == count)
        return LEVIN_OK;
    chat_request without = *self->request;
    without.messages = json_deep_copy(without.messages);
    if (!without.messages)
        return out_of_memory(error);
    for (size_t i = first; i < count; i++)
        json_object_del(json_array_get(without.messages, i), "tool_calls");
    const levin_status status = render(&(chat_encoder){&without, self->arguments}, count, NO_MARKER,
                                       AS_GIVEN, &self->part, error);
    json_decref(without.messages);
    if (status != LEVIN_OK || self->part.size != self->text.size ||
        memcmp(self->part.data, self->text.data, self->text.size) != 0)
        return status == LEVIN_NO_MEMORY ? status : LEVIN_OK;
    return levin_fail(error, LEVIN_INVALID,
                      "the chat template drops the \"tool_calls\" of message %zu. Write the calls "
                      "into its \"content\", or use a template that knows tools.",
                      first + 1);
}

static levin_status encode(chat_encoder *self, buffer *ids, bool *lacks_end, levin_error *error)
{
    const chat_request *request = self->request;
    const size_t count = json_array_size(request->messages);
    if (!request->job->tokenizer->table->format_chat)
        return levin_fail(error, LEVIN_INVALID, "the tokenizer has no chat template.");
    LEVIN_TRY(check_messages(request->messages, error));
    LEVIN_TRY(make_arguments(self, error));
    LEVIN_TRY(render_whole(self, error));
    LEVIN_TRY(check_tool_calls(self, error));
    const levin_bytes text = {self->text.data, self->text.size};
    LEVIN_TRY(token_job_encode(request->job, text, 0, &self->ids, error));
    ids->size = 0;
    for (int64_t i = 0; i < ids_count(&self->ids); i++)
        LEVIN_TRY(buffer_append(ids, &(int32_t){~ids_of(&self->ids)[i]}, sizeof(int32_t), error));
    span turn = {0};
    for (size_t index = request->first; index < count && turn.end < request->max_length; index++) {
        if (!is_trained(json_array_get(request->messages, index)))
            continue;
        LEVIN_TRY(find_turn(self, index, &turn, error));
        *lacks_end |= !stop_at_end_token(self, &turn);
        for (int64_t i = turn.begin; i < turn.end; i++)
            ids_of(ids)[i] = ids_of(&self->ids)[i];
    }
    return LEVIN_OK;
}

levin_status chat_encode(const chat_request *request, buffer *ids, bool *lacks_end,
                         levin_error *error)
{
    chat_encoder self = {request};
    const levin_status status = encode(&self, ids, lacks_end, error);
    json_decref(self.arguments);
    buffer_free(&self.text);
    buffer_free(&self.ids);
    buffer_free(&self.part);
    buffer_free(&self.part_ids);
    buffer_free(&self.marked);
    return status == LEVIN_UNSUPPORTED ? LEVIN_INVALID : status;
}
