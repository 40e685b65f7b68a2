#include "plugins/strategies/deepspeed/hjson.h"

#include <string.h>

/* Returns the end of the spaces and comments at `text`. */
static const char *skip_gap(const char *text)
{
    for (;;) {
        text += strspn(text, " \t\r\n");
        const char *close = strncmp(text, "/*", 2) == 0 ? strstr(text + 2, "*/") : NULL;
        if (close)
            text = close + 2;
        else if (*text == '#' || strncmp(text, "//", 2) == 0)
            text += strcspn(text, "\r\n");
        else
            return text;
    }
}

/* Returns the end of the string, punctuation mark or bare word at `text`. */
static const char *skip_token(const char *text)
{
    if (strchr("{}[]:,", *text))
        return text + 1;
    if (*text != '"')
        return text + 1 + strcspn(text + 1, "{}[]:,\"#/ \t\r\n");
    for (text++; *text && *text != '"'; text++)
        text += *text == '\\' && text[1];
    return text + (*text == '"');
}

levin_status hjson_to_json(const char *text, buffer *json, levin_error *error)
{
    int after_value = 0;
    LEVIN_TRY(buffer_append(json, "", 0, error));
    for (;;) {
        const char *token = skip_gap(text);
        const int on_new_line = memchr(text, '\n', (size_t)(token - text)) != NULL;
        if (after_value && on_new_line && !strchr("}]:,", *token))
            LEVIN_TRY(buffer_append(json, ",", 1, error));
        for (; text < token; text++)
            LEVIN_TRY(buffer_append(json, *text == '\n' ? "\n" : " ", 1, error));
        if (!*token)
            return LEVIN_OK;
        text = skip_token(token);
        if (*token != ',' || !after_value || !strchr("}]", *skip_gap(text)))
            LEVIN_TRY(buffer_append(json, token, (size_t)(text - token), error));
        after_value = !strchr("{[:,", *token);
    }
}
