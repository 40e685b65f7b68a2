#include "plugins/strategies/deepspeed/config.h"

#include "plugins/strategies/deepspeed/hjson.h"
#include "sdk/support/cells.h"
#include "sdk/support/files.h"

#include <locale.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MAX_COUNT 1e15
#define MAX_FILE (1 << 20)

levin_status config_fail(const config *self, levin_error *error, const char *format, ...)
{
    char text[sizeof error->message];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    return levin_fail(error, LEVIN_INVALID, "%s: %s", self->path, text);
}

static levin_status read_json(const config *self, buffer *json, levin_error *error)
{
    int descriptor = -1;
    uint64_t size = 0;
    LEVIN_TRY(file_open(self->path, &descriptor, &size, error));
    char *text = size <= MAX_FILE ? calloc(size + 1, 1) : NULL;
    levin_status status = text ? file_read(descriptor, self->path, 0, text, size, error)
                          : size <= MAX_FILE
                              ? out_of_memory(error)
                              : config_fail(self, error, "it is larger than the limit of 1 MiB.");
    close(descriptor);
    if (text && status == LEVIN_OK && strlen(text) < size)
        status = config_fail(self, error, "it is not text in UTF-8.");
    if (text && status == LEVIN_OK)
        status = hjson_to_json(text + (strncmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0), json, error);
    free(text);
    return status;
}

levin_status config_open(config *self, const levin_host *host, const char *path, levin_error *error)
{
    *self = (config){.host = host, .path = path, .consumed = json_array()};
    if (!self->consumed)
        return out_of_memory(error);
    buffer json = {0};
    json_error_t parse_error;
    const levin_status status = read_json(self, &json, error);
    self->root = json_loadb(json.data, json.size, JSON_REJECT_DUPLICATES | JSON_DECODE_INT_AS_REAL,
                            &parse_error);
    buffer_free(&json);
    LEVIN_TRY(status);
    if (!self->root)
        return config_fail(self, error, "line %d is not valid JSON: %s.", parse_error.line,
                           parse_error.text);
    if (!json_is_object(self->root))
        return config_fail(self, error, "a DeepSpeed configuration is a JSON object, not a list.");
    return LEVIN_OK;
}

void config_close(config *self)
{
    json_decref(self->root);
    json_decref(self->consumed);
}

/* Returns the object that holds `key`, and sets `*name` to its last component. */
static json_t *parent_of(const config *self, const char *key, const char **name)
{
    json_t *parent = self->root;
    for (const char *dot = NULL; (dot = strchr(key, '.')) != NULL; key = dot + 1) {
        char section[64];
        (void)snprintf(section, sizeof section, "%.*s", (int)(dot - key), key);
        parent = json_object_get(parent, section);
    }
    *name = key;
    return parent;
}

json_t *config_find(const config *self, const char *key)
{
    const char *name = NULL;
    const json_t *parent = parent_of(self, key, &name);
    return json_object_get(parent, name);
}

static int is_nonnegative(const json_t *value)
{
    return json_is_number(value) && json_number_value(value) >= 0;
}

static int has_type(const json_t *value, int type)
{
    const double number = json_number_value(value);
    switch (type) {
    case CONFIG_BOOLEAN:
        return json_is_boolean(value);
    case CONFIG_COUNT:
        return is_nonnegative(value) && number == floor(number) && number <= MAX_COUNT;
    case CONFIG_NUMBER:
        return is_nonnegative(value);
    case CONFIG_TEXT:
        return json_is_string(value);
    default:
        return json_array_size(value) == 2 && is_nonnegative(json_array_get(value, 0)) &&
               is_nonnegative(json_array_get(value, 1));
    }
}

levin_status config_consume(config *self, const char *key, int type, setting *found,
                            levin_error *error)
{
    static const char *const expected[] = {"true or false", "a whole number that is not negative",
                                           "a number that is not negative", "a string",
                                           "a list of two numbers that are not negative"};
    const char *name = NULL;
    json_t *parent = parent_of(self, key, &name);
    json_t *value = json_object_get(parent, name);
    *found = (setting){SETTING_ABSENT, 0, "", value};
    if (!value)
        return LEVIN_OK;
    if (json_array_append(self->consumed, value) != 0)
        return out_of_memory(error);
    json_object_del(parent, name);
    if (json_is_null(value))
        return LEVIN_OK;

    if (json_is_string(value))
        found->text = json_string_value(value);
    found->state = strcmp(found->text, "auto") == 0 ? SETTING_AUTO : SETTING_GIVEN;
    found->number = json_is_true(value) ? 1 : json_number_value(value);
    if (found->state == SETTING_AUTO || has_type(value, type))
        return LEVIN_OK;
    return config_fail(self, error, "%s must be %s, or \"auto\".", key, expected[type]);
}

levin_status config_set_text(const config *self, const char *key, const char *option,
                             const char *text, levin_error *error)
{
    levin_error cause;
    if (self->host->set_option(self->host, option, text, &cause) != LEVIN_OK)
        return config_fail(self, error, "%s: %s", key, cause.message);
    return LEVIN_OK;
}

/* Parses a number in the C locale; NaN if there is none. */
static double read_number(const char *text)
{
    char *end = NULL;
    const locale_t c_locale = newlocale(LC_NUMERIC_MASK, "C", (locale_t)0);
    if (!c_locale)
        return NAN;
    const double number = strtod_l(text, &end, c_locale);
    freelocale(c_locale);
    return end == text ? NAN : number;
}

static levin_status format_numbers(buffer *text, const double *numbers, size_t count,
                                   levin_error *error)
{
    for (size_t index = 0; index < count; index++) {
        if (index > 0)
            LEVIN_TRY(buffer_append(text, ",", 1, error));
        /* 15 digits reproduce most numbers as the user wrote them, and 17 round-trip any. */
        const size_t start = text->size;
        LEVIN_TRY(cell_append_number(text, numbers[index], 15, error));
        if (read_number(text->data + start) != numbers[index]) {
            text->size = start;
            LEVIN_TRY(cell_append_number(text, numbers[index], 17, error));
        }
    }
    return LEVIN_OK;
}

levin_status config_set_numbers(const config *self, const char *key, const char *option,
                                const double *numbers, size_t count, levin_error *error)
{
    buffer text = {0};
    levin_status status = format_numbers(&text, numbers, count, error);
    if (status == LEVIN_OK)
        status = config_set_text(self, key, option, text.data, error);
    buffer_free(&text);
    return status;
}

levin_status config_set_number(const config *self, const char *key, const char *option,
                               double number, levin_error *error)
{
    return config_set_numbers(self, key, option, &number, 1, error);
}

double config_option(const config *self, const char *option, double fallback)
{
    const char *text = self->host->run_option(self->host, option)->text;
    const double number = text ? read_number(text) : NAN;
    return isfinite(number) ? number : fallback;
}
