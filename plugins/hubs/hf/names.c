#include "plugins/hubs/hf/names.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define DIGITS "0123456789"
#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

/* Whether the text is words with slashes between, none of which starts with a dot. */
static bool is_relative_path(const char *text)
{
    const size_t length = strspn(text, LETTERS DIGITS "._+-/");
    return length > 0 && length <= MAX_NAME && !text[length] && !strchr("./", text[0]) &&
           text[length - 1] != '/' && !strstr(text, "//") && !strstr(text, "/.");
}

/* The cache writes the slash as "--", so a name cannot have that. */
bool is_repository(const char *text)
{
    return is_relative_path(text) && strchr(text, '/') == strrchr(text, '/') && !strstr(text, "--");
}

bool is_revision(const char *text)
{
    return is_relative_path(text);
}

static bool is_hex(const char *text, size_t digits)
{
    return strspn(text, DIGITS "abcdef") == digits && !text[digits];
}

bool is_commit(const char *text)
{
    return is_hex(text, SHA1_DIGITS);
}

static void set_etag(file_facts *facts, char *value)
{
    value += strncmp(value, "W/", 2) == 0 ? 2 : 0;
    value += *value == '"';
    value[strcspn(value, "\"")] = '\0';
    facts->etag[0] = '\0';
    if (is_hex(value, SHA1_DIGITS) || is_hex(value, SHA256_DIGITS))
        memcpy(facts->etag, value, strlen(value) + 1);
}

static int64_t parse_size(const char *value)
{
    const size_t digits = strspn(value, DIGITS);
    return digits > 0 && digits <= 15 && !value[digits] ? strtoll(value, NULL, 10) : -1;
}

/* A redirect has an ETag and a length of its own; the linked ones are those of the file. */
void file_facts_add(file_facts *facts, const char *line, size_t length)
{
    char name[256] = {0};
    memcpy(name, line, length < sizeof name ? length : 0);
    char *value = strchr(name, ':');
    if (!value)
        return;
    *value++ = '\0';
    value += strspn(value, " \t");
    value[strcspn(value, " \t\r\n")] = '\0';
    const bool linked_etag = strcasecmp(name, "x-linked-etag") == 0;
    const bool linked_size = strcasecmp(name, "x-linked-size") == 0;
    facts->has_linked_etag |= linked_etag;
    facts->has_linked_size |= linked_size;
    if (linked_etag || (!facts->has_linked_etag && strcasecmp(name, "etag") == 0))
        set_etag(facts, value);
    else if (linked_size || (!facts->has_linked_size && strcasecmp(name, "content-length") == 0))
        facts->size = parse_size(value);
    else if (strcasecmp(name, "x-repo-commit") == 0 && is_commit(value))
        memcpy(facts->commit, value, sizeof facts->commit);
    else if (strcasecmp(name, "x-error-code") == 0 && strlen(value) < sizeof facts->error_code)
        memcpy(facts->error_code, value, strlen(value) + 1);
}
