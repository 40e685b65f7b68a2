/* JSON for values that Jansson refuses: numbers that are not finite, and text that is not UTF-8. */
#ifndef LEVIN_CORE_JSON_H
#define LEVIN_CORE_JSON_H

#include <jansson.h>
#include <math.h>

static inline json_t *json_measure(double value)
{
    return isfinite(value) ? json_real(value) : json_null();
}

static inline double json_measure_value(const json_t *json)
{
    return json_is_number(json) ? json_number_value(json) : NAN;
}

/* Adds `value`, which it takes, to an object. Out of memory, it frees the object and leaves NULL,
 * so that one check at the end finds any failure. */
void json_put(json_t **object, const char *key, json_t *value);

/* Jansson ignores some failed allocations, and then reads or writes a text with bytes missing.
 * Between these two calls, one failed allocation makes all its later ones on that thread fail too,
 * which it does report. The second call returns whether that happened. */
void json_guard_begin(void);
int json_guard_end(void);

int text_is_utf8(const char *text);
/* Null for NULL. In text that is not UTF-8, each byte past ASCII becomes a question mark. */
json_t *json_text(const char *text);

#endif
