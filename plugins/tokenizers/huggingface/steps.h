/* The normalizers and pre-tokenizers of tokenizer.json, lowered to a few kinds of step.
 *
 * A step takes a piece of text, and either rewrites it or cuts it into smaller pieces. encoder.c
 * runs a text through the list, depth first, and gives what comes out to the model as words. */
#ifndef LEVIN_TOKENIZER_STEPS_H
#define LEVIN_TOKENIZER_STEPS_H

#include "plugins/tokenizers/huggingface/added.h"
#include "plugins/tokenizers/huggingface/document.h"

enum { MAX_STEPS = 48, MAX_STEP_TEXT = 64 };

typedef enum step_kind {
    STEP_ADDED,     /* Cuts out the `added` tokens. */
    STEP_SPLIT,     /* Cuts at the matches of `pattern`; `mode` is a SPLIT_*. */
    STEP_REPLACE,   /* Puts `text` in place of each match. */
    STEP_SURROUND,  /* Puts `text` before and after each match. */
    STEP_PREPEND,   /* Puts `text` first; `mode` is a PREPEND_*. */
    STEP_NORMALIZE, /* `mode` is a form of `unicode_normalize`. */
    STEP_LOWERCASE,
    STEP_SPELL_BYTES
} step_kind;

/* What becomes of a match, in the order of the "behavior" names. */
enum { SPLIT_REMOVED, SPLIT_ISOLATED, SPLIT_WITH_PREVIOUS, SPLIT_WITH_NEXT, SPLIT_CONTIGUOUS };
enum { PREPEND_ALWAYS, PREPEND_IF_MISSING, PREPEND_IF_MISSING_AT_START };

typedef struct step {
    step_kind kind;
    int mode;
    bool inverts; /* The matches and the text between them change roles. */
    pcre2_code *pattern;
    const added_tokens *added;
    char text[MAX_STEP_TEXT];
} step;

/* Starts zeroed. */
typedef struct step_list {
    step steps[MAX_STEPS];
    int count;
} step_list;

levin_status steps_append(step_list *self, step added, levin_error *error);
/* These two append the steps of a part of the file, which may be NULL. */
levin_status steps_read_normalizer(step_list *self, const json_t *part, levin_error *error);
levin_status steps_read_pre_tokenizer(step_list *self, const json_t *part, levin_error *error);
void steps_free(step_list *self);

/* Whether a Metaspace pre-tokenizer or decoder adds a space to the start of a text. */
bool metaspace_prepends(const json_t *part);
/* Copies a text of the file, which may be NULL if it was missing, into a step. */
levin_status step_text_copy(char to[MAX_STEP_TEXT], const char *text, levin_error *error);

#endif
