/* The regular expressions of tokenizer.json, which are written for Oniguruma, run by PCRE2. */
#ifndef LEVIN_TOKENIZER_PATTERN_H
#define LEVIN_TOKENIZER_PATTERN_H

#include <levin/types.h>
#include <stdbool.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

/* Refuses a pattern that can match nothing, and syntax that the two libraries read differently.
 * The caller frees `*code` with pcre2_code_free. */
levin_status pattern_compile(levin_bytes source, bool is_literal, pcre2_code **code,
                             levin_error *error);

/* A range of bytes in a text. */
typedef struct span {
    size_t start, end;
} span;

/* Finds the first match at or after `from` in valid UTF-8. If there is none, `*found` is the empty
 * span at the text's end. */
levin_status pattern_find(const pcre2_code *code, pcre2_match_data *match, levin_bytes text,
                          size_t from, span *found, levin_error *error);

#endif
