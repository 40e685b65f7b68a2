/* Turns an option's text into a checked value, the same in every locale. */
#ifndef LEVIN_CORE_VALUES_H
#define LEVIN_CORE_VALUES_H

#include "sdk/support/buffer.h"

#include <levin/plugin.h>

/* `name` is for messages. The value borrows `text`, which may be NULL, and owns its items. */
levin_status value_parse(const levin_option *schema, const char *name, const char *text,
                         levin_value *value, levin_error *error);
void value_free(levin_value *value);

/* These append an option's text, with `path_expand` or `path_to_text` applied to each path in it.
 * `schema` may be NULL. */
levin_status value_expand(const levin_option *schema, const char *text, buffer *expanded,
                          levin_error *error);
levin_status value_encode(const levin_option *schema, const char *text, buffer *encoded,
                          levin_error *error);

/* Whether two texts mean the same: item by item, with numbers as numbers. */
int options_same(const char *left, const char *right);

/* Whether the type, the allowed values and the default make sense together. */
levin_status value_check_schema(const levin_option *schema, levin_error *error);

#endif
