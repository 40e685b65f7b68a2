/* Reads the JSON files of a tokenizer, and the members of their objects. */
#ifndef LEVIN_TOKENIZER_DOCUMENT_H
#define LEVIN_TOKENIZER_DOCUMENT_H

#include "sdk/support/buffer.h"

#include <jansson.h>
#include <stdbool.h>
#include <string.h>

/* Jansson takes no U+0000 in a key, which Mistral's vocabulary has. This noncharacter, U+FDD0,
 * stands for it there. */
#define NUL_IN_KEY "\xef\xb7\x90"

/* Reads a file of at most 64 MiB, without its byte order mark. */
levin_status document_read_text(const char *path, buffer *text, levin_error *error);
/* Reads a file that holds a JSON object. */
levin_status document_read(const char *path, json_t **object, levin_error *error);

/* A string's bytes; `data` is NULL for any other value. */
static inline levin_bytes string_bytes(const json_t *string)
{
    return (levin_bytes){json_string_value(string), json_string_length(string)};
}

/* NULL if the member is missing or null. */
static inline json_t *member(const json_t *object, const char *key)
{
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

static inline bool member_flag(const json_t *object, const char *key, bool fallback)
{
    const json_t *value = member(object, key);
    return value ? json_is_true(value) : fallback;
}

static inline const char *member_text(const json_t *object, const char *key, const char *fallback)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : fallback;
}

static inline bool has_type(const json_t *object, const char *type)
{
    return strcmp(member_text(object, "type", ""), type) == 0;
}

/* Fails with the name of a part, such as a "normalizer", of a type that is not implemented. */
static inline levin_status refuse_type(const char *part, const json_t *object, levin_error *error)
{
    return levin_fail(error, LEVIN_INVALID, "the %s '%.60s' is not implemented.", part,
                      member_text(object, "type", "without a type"));
}

#endif
