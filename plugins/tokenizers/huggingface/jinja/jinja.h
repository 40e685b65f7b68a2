/* The part of Jinja that chat templates use, with the settings of the transformers library:
 * trim_blocks, lstrip_blocks, loop controls, its `tojson`, `raise_exception` and `strftime_now`.
 * docs/reference/tokenizers.md lists the subset and its limits. Anything else is refused by name.
 *
 * A template is untrusted. It can reach nothing but its variables, and its time and memory are
 * bounded in proportion to their size. */
#ifndef LEVIN_JINJA_H
#define LEVIN_JINJA_H

#include "sdk/support/buffer.h"

#include <jansson.h>

typedef struct jinja_template jinja_template;

levin_status jinja_compile(levin_bytes source, jinja_template **compiled, levin_error *error);
/* Ignores NULL. */
void jinja_free(jinja_template *self);
/* Appends to `out`. `variables` is an object. Several threads may render one template at once. */
levin_status jinja_render(const jinja_template *self, json_t *variables, buffer *out,
                          levin_error *error);

#endif
