/* Lays out the declared options for --help. */
#include "core/config/declared.h"
#include "sdk/support/buffer.h"

#include <string.h>

enum { HELP_COLUMN = 36, PAGE_WIDTH = 100 };

static const char *placeholder(int32_t type)
{
    switch (type) {
    case LEVIN_OPTION_TEXT:
        return "TEXT";
    case LEVIN_OPTION_PATH:
        return "PATH";
    case LEVIN_OPTION_BOOLEAN:
        return "BOOLEAN";
    case LEVIN_OPTION_INTEGER:
        return "N";
    case LEVIN_OPTION_REAL:
        return "NUMBER";
    case LEVIN_OPTION_DURATION:
        return "TIME";
    default:
        return "LIST";
    }
}

/* Adds words to a line that has reached `*column`, wrapping into the column of the help. */
static levin_status add_words(buffer *page, size_t *column, const char *text, levin_error *error)
{
    for (text += strspn(text, " "); *text; text += strspn(text, " ")) {
        const size_t length = strcspn(text, " ");
        if (*column > HELP_COLUMN && *column + 1 + length > PAGE_WIDTH) {
            LEVIN_TRY(buffer_append(page, "\n", 1, error));
            *column = 0;
        }
        const size_t gap = *column < HELP_COLUMN ? HELP_COLUMN - *column : 1;
        LEVIN_TRY(buffer_printf(page, error, "%*s%.*s", (int)gap, "", (int)length, text));
        *column += gap + length;
        text += length;
    }
    return LEVIN_OK;
}

static levin_status add_option(buffer *page, const levin_option *schema, levin_error *error)
{
    const size_t start = page->size;
    const int has_default = schema->fallback && *schema->fallback;
    LEVIN_TRY(buffer_printf(page, error, "  --%s=%s", schema->name,
                            has_default ? schema->fallback : placeholder(schema->type)));
    size_t column = page->size - start;
    if (column + 2 > HELP_COLUMN) {
        LEVIN_TRY(buffer_append(page, "\n", 1, error));
        column = 0;
    }
    LEVIN_TRY(add_words(page, &column, schema->help ? schema->help : "", error));
    if (schema->allowed && (schema->type & ~LEVIN_OPTION_LIST) == LEVIN_OPTION_TEXT) {
        char choices[256];
        (void)snprintf(choices, sizeof choices, "(%s)", schema->allowed);
        LEVIN_TRY(add_words(page, &column, choices, error));
    }
    return buffer_append(page, "\n", 1, error);
}

static levin_status add_options(buffer *page, const options *self, levin_error *error)
{
    const char *title = "";
    for (const declaration *each = NULL; (each = options_next_declared(self, each));) {
        if (strcmp(each->title, title) != 0)
            LEVIN_TRY(buffer_printf(page, error, "\n%s:\n", each->title));
        title = each->title;
        LEVIN_TRY(add_option(page, &each->schema, error));
    }
    return LEVIN_OK;
}

levin_status options_write_help(const options *self, const levin_sink *sink, levin_error *error)
{
    buffer page = {0};
    levin_status status = add_options(&page, self, error);
    if (status == LEVIN_OK && page.size > 0)
        status = sink->write(sink->context, page.data, page.size, error);
    buffer_free(&page);
    return status;
}
