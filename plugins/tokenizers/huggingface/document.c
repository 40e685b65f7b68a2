#include "plugins/tokenizers/huggingface/document.h"

#include "sdk/support/files.h"

levin_status document_read_text(const char *path, buffer *text, levin_error *error)
{
    const levin_sink sink = buffer_sink(text);
    LEVIN_TRY(buffer_append(text, "", 0, error));
    const levin_status status = file_read_all(path, &sink, error);
    if (status != LEVIN_OK)
        return status == LEVIN_NO_MEMORY ? status : LEVIN_INVALID;
    if (strncmp(text->data, "\xef\xbb\xbf", 3) == 0) {
        text->size -= 3;
        memmove(text->data, text->data + 3, text->size + 1);
    }
    return LEVIN_OK;
}

/* Returns the closing quote of the string whose content starts at `at`, or the text's end. */
static char *string_end(char *at)
{
    while (*at && *at != '"')
        at += at[0] == '\\' && at[1] ? 2 : 1;
    return at;
}

/* Rewrites each \u0000 in a key as NUL_IN_KEY, in place. */
static void hide_nul_in_keys(char *text)
{
    for (char *at = strchr(text, '"'); at; at = strchr(at + 1, '"')) {
        char *end = string_end(at + 1);
        if (!*end)
            return;
        const bool is_key = end[1 + strspn(end + 1, " \t\r\n")] == ':';
        for (; is_key && at < end; at += *at == '\\' ? 2 : 1)
            if (strncmp(at, "\\u0000", 6) == 0)
                at[2] = 'F', at[3] = at[4] = 'D';
        at = end;
    }
}

levin_status document_read(const char *path, json_t **object, levin_error *error)
{
    buffer text = {0};
    json_error_t problem;
    levin_status status = document_read_text(path, &text, error);
    if (status == LEVIN_OK && strstr(text.data, "\\u0000"))
        hide_nul_in_keys(text.data);
    if (status == LEVIN_OK && strncmp(text.data, "version https://git-lfs", 23) == 0)
        status = levin_fail(error, LEVIN_INVALID,
                            "%s is a Git LFS pointer. Fetch the file with `git lfs pull`.", path);
    const size_t flags = JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL;
    if (status == LEVIN_OK && !(*object = json_loadb(text.data, text.size, flags, &problem)))
        status = levin_fail(error, LEVIN_INVALID, "%s is not JSON: line %d: %s.", path,
                            problem.line, problem.text);
    if (status == LEVIN_OK && !json_is_object(*object))
        status = levin_fail(error, LEVIN_INVALID, "%s does not hold a JSON object.", path);
    buffer_free(&text);
    return status;
}
