/* Names of options and plugins, in which `-` and `_` are the same. */
#ifndef LEVIN_CORE_NAMES_H
#define LEVIN_CORE_NAMES_H

#include <stdint.h>

int names_equal(const char *left, const char *right);
/* Whether `name` is one of the names in `list`, which has `separator` between them. */
int names_include(const char *list, char separator, const char *name);
/* Whether a parameter's name matches a shell pattern, which also covers what lies below it: "h.0"
 * matches "h.0.ln_1.weight". */
int name_matches(const char *pattern, const char *name);
/* Letters, digits, `-` and `_`, and at least one of them. */
int name_is_plain(const char *name);

/* A copy with `?` for each byte outside ASCII, for formats that take only UTF-8; or NULL. */
char *name_to_ascii(const char *name);

/* The best guess so far at what `wanted` was meant to be. Set `wanted` and zero the rest. */
typedef struct name_guess {
    const char *wanted, *nearest;
    int64_t distance;
} name_guess;

void name_guess_offer(name_guess *guess, const char *candidate);
/* Whether a typing error could explain the difference: one edit in four letters, three at most. */
int name_guess_is_close(const name_guess *guess);
/* Our name for an option or a command that other trainers call `name`; or NULL. */
const char *name_usual(const char *name);

#endif
