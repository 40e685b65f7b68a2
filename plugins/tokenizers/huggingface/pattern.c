#include "plugins/tokenizers/huggingface/pattern.h"

#include "sdk/support/buffer.h"

#include <ctype.h>
#include <string.h>

enum { MAX_PATTERN_BYTES = 16384 };

/* The members of \s and \w by Unicode's definitions. PCRE2's own \s has U+180E too, and its \w
 * lacks the marks. */
#define SPACES "\\t-\\r\\x{85}\\p{Z}"
#define WORD_CHARACTERS                                                                            \
    "\\p{L}\\p{M}\\p{Nd}\\p{Nl}\\p{Pc}\\x{200c}\\x{200d}\\x{24b6}-\\x{24e9}"                       \
    "\\x{1f130}-\\x{1f149}\\x{1f150}-\\x{1f169}\\x{1f170}-\\x{1f189}"

static levin_status refuse_syntax(const char *at, levin_error *error)
{
    return levin_fail(error, LEVIN_INVALID,
                      "the syntax at '%.12s' in a regular expression is not implemented.", at);
}

static levin_status translate_escape(const char *at, bool in_class, buffer *to, levin_error *error)
{
    const char letter = at[1];
    const char *members = letter == 's' || letter == 'S'   ? SPACES
                          : letter == 'w' || letter == 'W' ? WORD_CHARACTERS
                                                           : NULL;
    const bool is_negated = letter == 'S' || letter == 'W';
    if (members && !in_class)
        return buffer_printf(to, error, "[%s%s]", is_negated ? "^" : "", members);
    if (members && !is_negated)
        return buffer_printf(to, error, "%s", members);
    if (!letter || (isalnum((unsigned char)letter) && !strchr("ADPSdfnprtxz", letter)))
        return refuse_syntax(at, error);
    return buffer_append(to, at, 2, error);
}

/* Oniguruma nests and intersects classes, and takes {n,m}+ for two repetitions. */
static levin_status translate(const char *source, buffer *to, levin_error *error)
{
    bool in_class = false;
    for (const char *at = source; *at; at++) {
        if (*at == '\\') {
            LEVIN_TRY(translate_escape(at++, in_class, to, error));
            continue;
        }
        if (in_class ? *at == '[' || strncmp(at, "&&", 2) == 0
                     : isdigit((unsigned char)*at) && strncmp(at + 1, "}+", 2) == 0)
            return refuse_syntax(at, error);
        in_class = *at == '[' || (in_class && *at != ']');
        LEVIN_TRY(buffer_append(to, at, 1, error));
    }
    return LEVIN_OK;
}

static levin_status compile(levin_bytes pattern, uint32_t options, pcre2_code **code,
                            levin_error *error)
{
    int problem = 0;
    PCRE2_SIZE offset = 0;
    PCRE2_UCHAR reason[120];
    uint32_t matches_empty = 0;
    *code = pcre2_compile(pattern.data, pattern.size, PCRE2_UTF | options, &problem, &offset, NULL);
    if (!*code) {
        pcre2_get_error_message(problem, reason, sizeof reason);
        return levin_fail(error, LEVIN_INVALID, "a regular expression is malformed: %s.",
                          (const char *)reason);
    }
    pcre2_pattern_info(*code, PCRE2_INFO_MATCHEMPTY, &matches_empty);
    if (matches_empty)
        return levin_fail(error, LEVIN_INVALID,
                          "a pattern that can match the empty text is not implemented.");
    /* Where this fails, PCRE2 interprets the pattern. */
    (void)pcre2_jit_compile(*code, PCRE2_JIT_COMPLETE);
    return LEVIN_OK;
}

levin_status pattern_compile(levin_bytes source, bool is_literal, pcre2_code **code,
                             levin_error *error)
{
    if (source.size == 0 || source.size > MAX_PATTERN_BYTES ||
        (!is_literal && memchr(source.data, 0, source.size)))
        return levin_fail(error, LEVIN_INVALID, "a pattern must be a text of 1 to %d bytes.",
                          MAX_PATTERN_BYTES);
    if (is_literal)
        return compile(source, PCRE2_LITERAL, code, error);
    buffer translated = {0};
    levin_status status = translate(source.data, &translated, error);
    if (status == LEVIN_OK)
        status = compile((levin_bytes){translated.data, translated.size},
                         PCRE2_UCP | PCRE2_MULTILINE, code, error);
    buffer_free(&translated);
    return status;
}

levin_status pattern_find(const pcre2_code *code, pcre2_match_data *match, levin_bytes text,
                          size_t from, span *found, levin_error *error)
{
    const int result = pcre2_match(code, text.data, text.size, from,
                                   PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY, match, NULL);
    const PCRE2_SIZE *offsets = pcre2_get_ovector_pointer(match);
    *found = result >= 0 ? (span){offsets[0], offsets[1]} : (span){text.size, text.size};
    if (result >= 0 || result == PCRE2_ERROR_NOMATCH)
        return LEVIN_OK;
    PCRE2_UCHAR reason[120];
    pcre2_get_error_message(result, reason, sizeof reason);
    return levin_fail(error, LEVIN_INVALID, "the tokenizer's regular expression gave up: %s.",
                      (const char *)reason);
}
