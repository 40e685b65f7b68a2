/* Runs a text through the steps of a pipeline, and each word that comes out through its model. */
#include "plugins/tokenizers/huggingface/pipeline.h"
#include "plugins/tokenizers/huggingface/unicode.h"

/* Each step may hand on MAX_GROWTH times the text, and SLACK more, so that a chain of replacements
 * cannot grow it without bound. NFKD alone can make a text 11 times as long. */
enum { MAX_GROWTH = 32, SLACK = 4096, FLUSH_BYTES = 65536 };

/* The state of one call. Starts zeroed, but for the first three members. */
typedef struct encoder {
    const pipeline *pipeline;
    const levin_sink *sink;
    size_t limit; /* On the bytes that one step writes. */
    pcre2_match_data *match;
    buffer rewritten[MAX_STEPS]; /* Each step's last output. */
    size_t written[MAX_STEPS];   /* The size of all its outputs. */
    bpe_scratch scratch;
    buffer ids; /* Those not yet given to the sink. */
} encoder;

typedef struct piece {
    levin_bytes text;
    bool starts_text; /* It begins where the whole text does. */
} piece;

static piece slice(piece whole, size_t start, size_t end)
{
    return (piece){{(const char *)whole.text.data + start, end - start},
                   whole.starts_text && start == 0};
}

static levin_status replace(encoder *self, const step *each, levin_bytes text, buffer *to,
                            levin_error *error)
{
    const char *bytes = text.data;
    const size_t size = strlen(each->text);
    for (span found = {0}; found.end < text.size && to->size <= self->limit;) {
        const size_t at = found.end;
        LEVIN_TRY(pattern_find(each->pattern, self->match, text, at, &found, error));
        LEVIN_TRY(buffer_append(to, bytes + at, found.start - at, error));
        if (found.start == found.end)
            break;
        LEVIN_TRY(buffer_append(to, each->text, size, error));
        if (each->kind == STEP_SURROUND) {
            LEVIN_TRY(buffer_append(to, bytes + found.start, found.end - found.start, error));
            LEVIN_TRY(buffer_append(to, each->text, size, error));
        }
    }
    return LEVIN_OK;
}

static levin_status prepend(const step *each, piece given, buffer *to, levin_error *error)
{
    const size_t size = strlen(each->text);
    const bool is_missing =
        given.text.size < size || memcmp(given.text.data, each->text, size) != 0;
    if (each->mode == PREPEND_ALWAYS ||
        (is_missing && (each->mode == PREPEND_IF_MISSING || given.starts_text)))
        LEVIN_TRY(buffer_append(to, each->text, size, error));
    return buffer_append(to, given.text.data, given.text.size, error);
}

/* Applies a step that does not cut. The new text is valid until that step runs again. */
static levin_status rewrite(encoder *self, int index, piece *given, levin_error *error)
{
    const step *each = &self->pipeline->steps.steps[index];
    buffer *to = &self->rewritten[index];
    to->size = 0;
    if (each->kind == STEP_PREPEND)
        LEVIN_TRY(prepend(each, *given, to, error));
    else if (each->kind == STEP_NORMALIZE)
        LEVIN_TRY(unicode_normalize(given->text, each->mode, to, error));
    else if (each->kind == STEP_LOWERCASE)
        LEVIN_TRY(unicode_lowercase(given->text, to, error));
    else if (each->kind == STEP_SPELL_BYTES)
        LEVIN_TRY(byte_level_spell(given->text, to, error));
    else
        LEVIN_TRY(replace(self, each, given->text, to, error));
    given->text = (levin_bytes){to->data, to->size};
    self->written[index] += to->size;
    if (self->written[index] > self->limit)
        return levin_fail(error, LEVIN_INVALID,
                          "the tokenizer makes the text more than %d times as long.", MAX_GROWTH);
    return LEVIN_OK;
}

static levin_status flush(encoder *self, levin_error *error)
{
    const size_t size = self->ids.size;
    self->ids.size = 0;
    return size > 0 ? self->sink->write(self->sink->context, self->ids.data, size, error)
                    : LEVIN_OK;
}

static levin_status encode_word(encoder *self, levin_bytes word, levin_error *error)
{
    const pipeline *model = self->pipeline;
    LEVIN_TRY(model->is_wordpiece
                  ? wordpiece_encode(&model->wordpiece, word, &self->ids, error)
                  : bpe_encode(&model->bpe, word, &self->scratch, &self->ids, error));
    return self->ids.size >= FLUSH_BYTES ? flush(self, error) : LEVIN_OK;
}

/* NOLINTBEGIN(misc-no-recursion): each call goes one step further, so MAX_STEPS bounds the depth.
 */

static levin_status run(encoder *self, int index, piece given, levin_error *error);

static levin_status cut_added(encoder *self, int index, piece given, levin_error *error)
{
    const added_tokens *added = self->pipeline->steps.steps[index].added;
    for (span found = {0}; found.end < given.text.size;) {
        const size_t at = found.end;
        const int32_t id = added_find(added, given.text, at, &found);
        LEVIN_TRY(run(self, index + 1, slice(given, at, found.start), error));
        if (id != NO_TOKEN)
            LEVIN_TRY(ids_append(&self->ids, id, error));
    }
    return LEVIN_OK;
}

/* Whether two neighbouring segments, each a delimiter or not, stay in one piece. */
static bool stay_joined(int mode, bool left, bool right)
{
    return mode == SPLIT_WITH_PREVIOUS ? !left && right
           : mode == SPLIT_WITH_NEXT   ? left && !right
                                       : mode == SPLIT_CONTIGUOUS && left == right;
}

/* The segments are the matches and the texts between them. */
static levin_status split(encoder *self, int index, piece given, levin_error *error)
{
    const step *each = &self->pipeline->steps.steps[index];
    size_t start = 0;
    bool was_delimiter = false;
    span found = {0};
    for (size_t at = 0, end = 0; at < given.text.size; at = end) {
        if (at == found.end)
            LEVIN_TRY(pattern_find(each->pattern, self->match, given.text, at, &found, error));
        const bool is_delimiter = (at == found.start) != each->inverts;
        end = at == found.start ? found.end : found.start;
        if (!stay_joined(each->mode, was_delimiter, is_delimiter)) {
            LEVIN_TRY(run(self, index + 1, slice(given, start, at), error));
            start = is_delimiter && each->mode == SPLIT_REMOVED ? end : at;
        }
        was_delimiter = is_delimiter;
    }
    return run(self, index + 1, slice(given, start, given.text.size), error);
}

static levin_status run(encoder *self, int index, piece given, levin_error *error)
{
    const step_list *list = &self->pipeline->steps;
    for (; given.text.size > 0; index++) {
        if (index == list->count)
            return encode_word(self, given.text, error);
        if (list->steps[index].kind == STEP_ADDED)
            return cut_added(self, index, given, error);
        if (list->steps[index].kind == STEP_SPLIT)
            return split(self, index, given, error);
        LEVIN_TRY(rewrite(self, index, &given, error));
    }
    return LEVIN_OK;
}

/* NOLINTEND(misc-no-recursion) */

static levin_status encoder_open(encoder *self, levin_bytes text, levin_error *error)
{
    self->limit = MAX_GROWTH * text.size + SLACK;
    self->match = pcre2_match_data_create(1, NULL);
    return self->match ? unicode_check(text, error) : out_of_memory(error);
}

static void encoder_close(encoder *self)
{
    pcre2_match_data_free(self->match);
    for (int i = 0; i < self->pipeline->steps.count; i++)
        buffer_free(&self->rewritten[i]);
    bpe_scratch_free(&self->scratch);
    buffer_free(&self->ids);
}

levin_status pipeline_encode(const pipeline *self, levin_bytes text, bool adds_special,
                             const levin_sink *ids, levin_error *error)
{
    encoder call = {self, ids};
    levin_status status = encoder_open(&call, text, error);
    if (status == LEVIN_OK && adds_special)
        status = buffer_append(&call.ids, self->prefix.data, self->prefix.size, error);
    if (status == LEVIN_OK)
        status = run(&call, 0, (piece){text, true}, error);
    if (status == LEVIN_OK && adds_special)
        status = buffer_append(&call.ids, self->suffix.data, self->suffix.size, error);
    if (status == LEVIN_OK)
        status = flush(&call, error);
    encoder_close(&call);
    return status;
}

levin_status pipeline_normalize(const pipeline *self, levin_bytes text, buffer *to,
                                levin_error *error)
{
    encoder call = {self};
    piece given = {text, true};
    levin_status status = encoder_open(&call, text, error);
    for (int i = 1; i < self->steps.count && given.text.size > 0 && status == LEVIN_OK; i++)
        status = rewrite(&call, i, &given, error);
    if (status == LEVIN_OK)
        status = buffer_append(to, given.text.data, given.text.size, error);
    encoder_close(&call);
    return status;
}
