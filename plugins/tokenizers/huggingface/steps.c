#include "plugins/tokenizers/huggingface/steps.h"

#include "sdk/support/table.h"

#include <utf8proc.h>

#define GPT2_WORDS                                                                                 \
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"
/* Unicode's punctuation, and ASCII's symbols. */
#define PUNCTUATION "\\p{P}$+<=>^`|~"
#define BERT_CONTROLS                                                                              \
    "[\\x{0}-\\x{8}\\x{b}\\x{c}\\x{e}-\\x{1f}\\x{7f}-\\x{9f}\\x{fffd}\\p{Cf}\\p{Co}]"
#define BERT_IDEOGRAPHS                                                                            \
    "[\\x{3400}-\\x{4dbf}\\x{4e00}-\\x{9fff}\\x{f900}-\\x{faff}\\x{20000}-\\x{2a6df}"              \
    "\\x{2a700}-\\x{2b81f}\\x{2b920}-\\x{2ceaf}\\x{2f800}-\\x{2fa1f}]"

levin_status steps_append(step_list *self, step added, levin_error *error)
{
    if (self->count == MAX_STEPS)
        return levin_fail(error, LEVIN_INVALID,
                          "the normalizers and pre-tokenizers come to more than %d steps.",
                          MAX_STEPS);
    self->steps[self->count++] = added;
    return LEVIN_OK;
}

levin_status step_text_copy(char to[MAX_STEP_TEXT], const char *text, levin_error *error)
{
    if (!text || snprintf(to, MAX_STEP_TEXT, "%s", text) >= MAX_STEP_TEXT)
        return levin_fail(error, LEVIN_INVALID,
                          "a text to insert or replace is missing, or has more than %d bytes.",
                          MAX_STEP_TEXT - 1);
    return LEVIN_OK;
}

/* Appends a step that has a text. */
static levin_status add_text(step_list *self, step_kind kind, int mode, const char *text,
                             levin_error *error)
{
    step added = {kind, mode};
    LEVIN_TRY(step_text_copy(added.text, text, error));
    return steps_append(self, added, error);
}

/* The `set_` functions complete the last step. */
static levin_status set_pattern(step_list *self, const char *source, bool is_literal,
                                levin_error *error)
{
    return pattern_compile(bytes_of_text(source), is_literal, &self->steps[self->count - 1].pattern,
                           error);
}

static levin_status set_pattern_of(step_list *self, const json_t *part, levin_error *error)
{
    const json_t *pattern = member(part, "pattern"), *literal = member(pattern, "String");
    return pattern_compile(string_bytes(literal ? literal : member(pattern, "Regex")),
                           literal != NULL, &self->steps[self->count - 1].pattern, error);
}

static levin_status add_replace(step_list *self, const char *regex, const char *text,
                                levin_error *error)
{
    LEVIN_TRY(add_text(self, STEP_REPLACE, 0, text, error));
    return set_pattern(self, regex, false, error);
}

static levin_status add_split(step_list *self, const char *regex, int mode, levin_error *error)
{
    LEVIN_TRY(steps_append(self, (step){STEP_SPLIT, mode}, error));
    return set_pattern(self, regex, false, error);
}

/* Keeps the matches, and drops the rest. */
static levin_status add_find(step_list *self, const char *regex, levin_error *error)
{
    LEVIN_TRY(steps_append(self, (step){STEP_SPLIT, SPLIT_REMOVED, .inverts = true}, error));
    return set_pattern(self, regex, false, error);
}

static levin_status add_bert_normalizer(step_list *self, const json_t *part, levin_error *error)
{
    const bool lowers = member_flag(part, "lowercase", true);
    if (member_flag(part, "clean_text", true)) {
        LEVIN_TRY(add_replace(self, BERT_CONTROLS, "", error));
        LEVIN_TRY(add_replace(self, "(?! )\\s", " ", error));
    }
    if (member_flag(part, "handle_chinese_chars", true)) {
        LEVIN_TRY(add_text(self, STEP_SURROUND, 0, " ", error));
        LEVIN_TRY(set_pattern(self, BERT_IDEOGRAPHS, false, error));
    }
    if (member_flag(part, "strip_accents", lowers)) {
        LEVIN_TRY(steps_append(self, (step){STEP_NORMALIZE, UTF8PROC_DECOMPOSE}, error));
        LEVIN_TRY(add_replace(self, "\\p{Mn}", "", error));
    }
    return lowers ? steps_append(self, (step){STEP_LOWERCASE}, error) : LEVIN_OK;
}

static levin_status add_strip(step_list *self, const json_t *part, levin_error *error)
{
    if (member_flag(part, "strip_left", true))
        LEVIN_TRY(add_replace(self, "\\A\\s+", "", error));
    if (member_flag(part, "strip_right", true))
        LEVIN_TRY(add_replace(self, "(?<!\\s)\\s++\\z", "", error));
    return LEVIN_OK;
}

/* NOLINTNEXTLINE(misc-no-recursion): Jansson limits the depth of a file. */
levin_status steps_read_normalizer(step_list *self, const json_t *part, levin_error *error)
{
    static const struct {
        const char *type;
        step step;
    } plain[] = {{"NFC", {STEP_NORMALIZE, UTF8PROC_COMPOSE}},
                 {"NFD", {STEP_NORMALIZE, UTF8PROC_DECOMPOSE}},
                 {"NFKC", {STEP_NORMALIZE, UTF8PROC_COMPOSE | UTF8PROC_COMPAT}},
                 {"NFKD", {STEP_NORMALIZE, UTF8PROC_DECOMPOSE | UTF8PROC_COMPAT}},
                 {"Lowercase", {STEP_LOWERCASE}}};
    for (size_t i = 0; i < LEVIN_COUNT(plain); i++)
        if (has_type(part, plain[i].type))
            return steps_append(self, plain[i].step, error);
    if (has_type(part, "BertNormalizer"))
        return add_bert_normalizer(self, part, error);
    if (has_type(part, "StripAccents"))
        return add_replace(self, "\\p{M}", "", error);
    if (has_type(part, "Strip"))
        return add_strip(self, part, error);
    if (has_type(part, "Prepend"))
        return add_text(self, STEP_PREPEND, PREPEND_ALWAYS, member_text(part, "prepend", NULL),
                        error);
    if (has_type(part, "Replace")) {
        LEVIN_TRY(add_text(self, STEP_REPLACE, 0, member_text(part, "content", NULL), error));
        return set_pattern_of(self, part, error);
    }
    if (part && !has_type(part, "Sequence"))
        return refuse_type("normalizer", part, error);
    const json_t *parts = member(part, "normalizers");
    for (size_t i = 0; i < json_array_size(parts); i++)
        LEVIN_TRY(steps_read_normalizer(self, json_array_get(parts, i), error));
    return LEVIN_OK;
}

static levin_status add_byte_level(step_list *self, const json_t *part, levin_error *error)
{
    if (member_flag(part, "add_prefix_space", true))
        LEVIN_TRY(add_text(self, STEP_PREPEND, PREPEND_IF_MISSING, " ", error));
    if (member_flag(part, "use_regex", true))
        LEVIN_TRY(add_split(self, GPT2_WORDS, SPLIT_ISOLATED, error));
    return steps_append(self, (step){STEP_SPELL_BYTES}, error);
}

bool metaspace_prepends(const json_t *part)
{
    return member_flag(part, "add_prefix_space", true) &&
           strcmp(member_text(part, "prepend_scheme", "always"), "never") != 0;
}

static levin_status add_metaspace(step_list *self, const json_t *part, levin_error *error)
{
    const char *mark = member_text(part, "replacement", NULL);
    const bool only_first = strcmp(member_text(part, "prepend_scheme", ""), "first") == 0;
    LEVIN_TRY(add_replace(self, " ", mark, error));
    if (metaspace_prepends(part))
        LEVIN_TRY(add_text(self, STEP_PREPEND,
                           only_first ? PREPEND_IF_MISSING_AT_START : PREPEND_IF_MISSING, mark,
                           error));
    if (!member_flag(part, "split", true))
        return LEVIN_OK;
    LEVIN_TRY(steps_append(self, (step){STEP_SPLIT, SPLIT_WITH_NEXT}, error));
    return set_pattern(self, mark, true, error);
}

/* Appends a split that still lacks its pattern. */
static levin_status add_split_of(step_list *self, const json_t *part, levin_error *error)
{
    static const char *const names[] = {"Removed", "Isolated", "MergedWithPrevious",
                                        "MergedWithNext", "Contiguous"};
    const char *name = member_text(part, "behavior", "Isolated");
    for (int mode = 0; mode < (int)LEVIN_COUNT(names); mode++)
        if (strcmp(name, names[mode]) == 0)
            return steps_append(self, (step){STEP_SPLIT, mode, member_flag(part, "invert", false)},
                                error);
    return levin_fail(error, LEVIN_INVALID, "the split behavior '%.60s' is not implemented.", name);
}

/* NOLINTNEXTLINE(misc-no-recursion): Jansson limits the depth of a file. */
levin_status steps_read_pre_tokenizer(step_list *self, const json_t *part, levin_error *error)
{
    if (has_type(part, "ByteLevel"))
        return add_byte_level(self, part, error);
    if (has_type(part, "Metaspace"))
        return add_metaspace(self, part, error);
    if (has_type(part, "BertPreTokenizer"))
        return add_find(self, "[" PUNCTUATION "]|[^\\s" PUNCTUATION "]+", error);
    if (has_type(part, "Whitespace"))
        return add_find(self, "\\w+|[^\\w\\s]+", error);
    if (has_type(part, "WhitespaceSplit"))
        return add_find(self, "\\S+", error);
    if (has_type(part, "Digits"))
        return add_split(self, member_flag(part, "individual_digits", false) ? "\\p{N}" : "\\p{N}+",
                         SPLIT_ISOLATED, error);
    if (has_type(part, "Split") || has_type(part, "Punctuation")) {
        LEVIN_TRY(add_split_of(self, part, error));
        return has_type(part, "Split") ? set_pattern_of(self, part, error)
                                       : set_pattern(self, "[" PUNCTUATION "]", false, error);
    }
    if (part && !has_type(part, "Sequence"))
        return refuse_type("pre-tokenizer", part, error);
    const json_t *parts = member(part, "pretokenizers");
    for (size_t i = 0; i < json_array_size(parts); i++)
        LEVIN_TRY(steps_read_pre_tokenizer(self, json_array_get(parts, i), error));
    return LEVIN_OK;
}

void steps_free(step_list *self)
{
    for (int i = 0; i < self->count; i++)
        pcre2_code_free(self->steps[i].pattern);
}
