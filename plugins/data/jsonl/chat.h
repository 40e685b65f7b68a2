/* Encodes a chat, and finds the assistant's tokens in it from the template's output alone.
 *
 * A turn begins where the earlier messages and the generation prompt end, and ends where the chat
 * ends if it stops after that turn. That holds only if those texts start the whole chat's text, and
 * some templates rewrite earlier turns. The turn is then replaced by a marker: what the template
 * writes around the marker must surround the turn in the whole text, or the chat is refused. */
#ifndef LEVIN_DATA_JSONL_CHAT_H
#define LEVIN_DATA_JSONL_CHAT_H

#include "plugins/data/common/token_cache.h"

#include <jansson.h>
#include <stdbool.h>

#define CHAT_MAX_MESSAGES 1024

/* Returns NULL for a member that is missing or null, as a table's empty cell is when saved. */
static inline json_t *member_of(const json_t *object, const char *key)
{
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

typedef struct chat_request {
    const token_job *job;
    json_t *line;       /* Its "tools" and "chat_template_kwargs" go to the template. */
    json_t *messages;   /* An array. */
    size_t first;       /* No message before this one is trained on. */
    int64_t max_length; /* Turns that begin beyond this many tokens are not looked for. */
} chat_request;

/* Replaces `ids`, with ~id for each token that is not trained on. `*lacks_end` tells of a
 * turn that the template does not close with an end token. */
levin_status chat_encode(const chat_request *request, buffer *ids, bool *lacks_end,
                         levin_error *error);
/* Whether a message of a chat that has been encoded has none of the usual roles. */
bool chat_has_other_role(const json_t *messages);

#endif
