#include "sdk/support/cells.h"

#include <math.h>
#include <string.h>

#define DIGITS "0123456789"

static int is_signed_number(const char *text)
{
    if (*text != '-' && *text != '+')
        return 0;
    size_t digits = strspn(++text, DIGITS);
    text += digits;
    if (*text == '.') {
        const size_t fraction = strspn(++text, DIGITS);
        digits += fraction;
        text += fraction;
    }
    return digits > 0 && *text == '\0';
}

static int is_formula(const char *text)
{
    if (*text == '\t' || *text == '\r')
        return 1;
    text += strspn(text, " \t\r\n");
    return *text != '\0' && strchr("=+-@", *text) && !is_signed_number(text);
}

levin_status cell_append_text(buffer *row, const char *text, levin_error *error)
{
    /* Semicolons and tabs are quoted too, because some spreadsheets split at them. */
    const int quoted = strpbrk(text, ",;\t\"\r\n") != NULL;
    LEVIN_TRY(buffer_printf(row, error, "%s%s", quoted ? "\"" : "", is_formula(text) ? "'" : ""));
    for (const char *quote; (quote = strchr(text, '"')); text = quote + 1) {
        LEVIN_TRY(buffer_append(row, text, (size_t)(quote - text), error));
        LEVIN_TRY(buffer_append(row, "\"\"", 2, error));
    }
    return buffer_printf(row, error, "%s%s", text, quoted ? "\"" : "");
}

levin_status cell_append_number(buffer *row, double value, int digits, levin_error *error)
{
    if (!isfinite(value))
        return buffer_printf(row, error, "%s", isnan(value) ? "nan" : value < 0 ? "-inf" : "inf");
    char text[64];
    (void)snprintf(text, sizeof text, "%.*g", digits < 17 ? digits : 17, value);
    /* The locale's point is whatever is not part of a C number, and may take several bytes. */
    char *point = text + strspn(text, DIGITS "+-e");
    if (*point) {
        const char *fraction = point + strcspn(point, DIGITS);
        *point = '.';
        memmove(point + 1, fraction, strlen(fraction) + 1);
    }
    return buffer_append(row, text, strlen(text), error);
}
