#include "plugins/tokenizers/huggingface/pipeline.h"

#include <xxhash.h>

enum { MAX_ADDED_BYTES = 1 << 20, MAX_SPECIAL_IDS = 64 };

void checksum_add(uint64_t *checksum, const void *data, size_t size)
{
    *checksum = XXH3_64bits_withSeed(data, size, *checksum);
}

int32_t pipeline_find(const pipeline *self, const char *text)
{
    const json_t *added = json_object_get(self->added_ids, text);
    return added ? (int32_t)json_integer_value(added)
                 : vocabulary_find(&self->vocabulary, text, strlen(text));
}

/* Older files give the model no type. */
static levin_status read_model(pipeline *self, const json_t *model, size_t added,
                               levin_error *error)
{
    const bool has_no_type = !member(model, "type");
    if (!model)
        return levin_fail(error, LEVIN_INVALID, "it has no \"model\", so it is no tokenizer.json.");
    if (has_no_type && json_is_array(member(model, "vocab")))
        return levin_fail(error, LEVIN_INVALID, "the model 'Unigram' is not implemented.");
    self->is_wordpiece =
        has_type(model, "WordPiece") || (has_no_type && member(model, "max_input_chars_per_word"));
    if (!self->is_wordpiece && !has_type(model, "BPE") && !has_no_type)
        return refuse_type("model", model, error);
    LEVIN_TRY(vocabulary_read(&self->vocabulary, member(model, "vocab"), added, error));
    return self->is_wordpiece ? wordpiece_read(&self->wordpiece, model, &self->vocabulary, error)
                              : bpe_read(&self->bpe, model, &self->vocabulary, error);
}

/* An added token as the tries take it. */
typedef struct added_entry {
    size_t start, size; /* In the texts of all of them. */
    int32_t id;
    uint32_t flags;
    bool is_normalized;
} added_entry;

/* As in `tokenizers`, a token that the model lacks takes the next id, whatever the file says, and
 * is decoded in the form that is matched. */
static levin_status define_added(pipeline *self, const json_t *about, buffer *entries,
                                 buffer *texts, levin_error *error)
{
    const levin_bytes content = string_bytes(member(about, "content"));
    if (content.size == 0 || json_object_get(self->added_ids, content.data))
        return LEVIN_OK;
    const bool is_special = member_flag(about, "special", false);
    added_entry entry = {.start = texts->size,
                         .id = vocabulary_find(&self->vocabulary, content.data, content.size),
                         .flags =
                             (member_flag(about, "single_word", false) ? ADDED_SINGLE_WORD : 0) |
                             (member_flag(about, "lstrip", false) ? ADDED_LEFT_STRIP : 0) |
                             (member_flag(about, "rstrip", false) ? ADDED_RIGHT_STRIP : 0),
                         .is_normalized = member_flag(about, "normalized", !is_special)};
    LEVIN_TRY(entry.is_normalized ? pipeline_normalize(self, content, texts, error)
                                  : buffer_append(texts, content.data, content.size, error));
    entry.size = texts->size - entry.start;
    if (texts->size > MAX_ADDED_BYTES || entry.size > MAX_TOKEN_BYTES)
        return levin_fail(error, LEVIN_INVALID,
                          "the added tokens are limited to %d bytes each, and %d in all.",
                          MAX_TOKEN_BYTES, MAX_ADDED_BYTES);
    if (entry.id == NO_TOKEN)
        LEVIN_TRY(vocabulary_add(&self->vocabulary,
                                 (levin_bytes){texts->data + entry.start, entry.size}, &entry.id,
                                 error));
    self->vocabulary.tokens[entry.id].is_special = is_special;
    if (json_object_set_new(self->added_ids, content.data, json_integer(entry.id)) != 0)
        return out_of_memory(error);
    return buffer_append(entries, &entry, sizeof entry, error);
}

static levin_status read_added(pipeline *self, const json_t *list, levin_error *error)
{
    buffer entries = {0}, texts = {0};
    self->added_ids = json_object();
    levin_status status =
        self->added_ids ? buffer_append(&texts, "", 0, error) : out_of_memory(error);
    for (size_t i = 0; i < json_array_size(list) && status == LEVIN_OK; i++)
        status = define_added(self, json_array_get(list, i), &entries, &texts, error);
    for (size_t i = 0; i < LEVIN_COUNT(self->added) && status == LEVIN_OK; i++)
        status = pair_map_create(&self->added[i].edges, texts.size, error);
    for (size_t i = 0; i < entries.size / sizeof(added_entry) && status == LEVIN_OK; i++) {
        const added_entry *entry = (const added_entry *)entries.data + i;
        const uint32_t facts[] = {(uint32_t)entry->id, entry->flags, entry->is_normalized};
        added_insert(&self->added[entry->is_normalized],
                     (levin_bytes){texts.data + entry->start, entry->size}, entry->id,
                     entry->flags);
        checksum_add(&self->checksum, facts, sizeof facts);
    }
    buffer_free(&entries);
    buffer_free(&texts);
    return status;
}

static levin_status add_special_id(const pipeline *self, const json_t *number, buffer *ids,
                                   levin_error *error)
{
    const int32_t id = token_id(number, self->vocabulary.count);
    if (id == NO_TOKEN || ids->size == MAX_SPECIAL_IDS * sizeof id)
        return levin_fail(error, LEVIN_INVALID,
                          "the post-processor adds an id that no token has, or more than %d ids.",
                          MAX_SPECIAL_IDS);
    return ids_append(ids, id, error);
}

static levin_status read_template(pipeline *self, const json_t *part, levin_error *error)
{
    const json_t *items = member(part, "single");
    int texts = 0;
    for (size_t i = 0; i < json_array_size(items); i++) {
        const json_t *special = member(json_array_get(items, i), "SpecialToken");
        const char *name = member_text(special, "id", "");
        const json_t *ids = member(member(member(part, "special_tokens"), name), "ids");
        texts += !special;
        if (special && !ids)
            return levin_fail(error, LEVIN_INVALID, "the post-processor has no ids for '%.60s'.",
                              name);
        for (size_t j = 0; special && j < json_array_size(ids); j++)
            LEVIN_TRY(add_special_id(self, json_array_get(ids, j),
                                     texts ? &self->suffix : &self->prefix, error));
    }
    if (texts != 1)
        return levin_fail(error, LEVIN_INVALID,
                          "the post-processor's template must hold the text once.");
    return LEVIN_OK;
}

/* The ByteLevel post-processor changes only offsets. */
/* NOLINTNEXTLINE(misc-no-recursion): Jansson limits the depth of a file. */
static levin_status read_post_processor(pipeline *self, const json_t *part, levin_error *error)
{
    const bool is_pair = has_type(part, "BertProcessing") || has_type(part, "RobertaProcessing");
    const bool is_template = has_type(part, "TemplateProcessing");
    if ((is_pair || is_template) && self->prefix.size + self->suffix.size > 0)
        return levin_fail(error, LEVIN_INVALID,
                          "two post-processors that add tokens are not implemented.");
    if (is_template)
        return read_template(self, part, error);
    if (is_pair) {
        LEVIN_TRY(
            add_special_id(self, json_array_get(member(part, "cls"), 1), &self->prefix, error));
        return add_special_id(self, json_array_get(member(part, "sep"), 1), &self->suffix, error);
    }
    if (part && !has_type(part, "Sequence") && !has_type(part, "ByteLevel"))
        return refuse_type("post-processor", part, error);
    const json_t *parts = member(part, "processors");
    for (size_t i = 0; i < json_array_size(parts); i++)
        LEVIN_TRY(read_post_processor(self, json_array_get(parts, i), error));
    return LEVIN_OK;
}

levin_status checksum_add_json(uint64_t *checksum, const json_t *value, levin_error *error)
{
    char *text = json_dumps(value ? value : json_null(), JSON_SORT_KEYS | JSON_ENCODE_ANY);
    if (!text)
        return out_of_memory(error);
    checksum_add(checksum, text, strlen(text));
    free(text);
    return LEVIN_OK;
}

/* Stored checkpoints hold this value, so it depends on the content alone, and not on the layout of
 * any table. */
static levin_status add_to_checksum(pipeline *self, const json_t *file, levin_error *error)
{
    const bpe *merger = &self->bpe;
    uint64_t *sum = &self->checksum, merges = 0;
    for (uint32_t id = 0; id < self->vocabulary.count; id++) {
        const levin_bytes text = vocabulary_text(&self->vocabulary, (int32_t)id);
        checksum_add(sum, text.data, text.size);
    }
    for (size_t i = 0; merger->merges.entries && i < (size_t)1 << merger->merges.bits; i++)
        if (merger->merges.entries[i].key)
            merges += XXH3_64bits(&merger->merges.entries[i], sizeof(pair_entry));
    const int32_t settings[] = {merger->unknown,         merger->fuses_unknown,
                                merger->ignores_merges,  merger->byte_ids[0],
                                self->wordpiece.unknown, self->wordpiece.max_characters};
    checksum_add(sum, &merges, sizeof merges);
    checksum_add(sum, settings, sizeof settings);
    checksum_add(sum, self->wordpiece.prefix, strlen(self->wordpiece.prefix));
    checksum_add(sum, self->prefix.data, self->prefix.size);
    checksum_add(sum, self->suffix.data, self->suffix.size);
    LEVIN_TRY(checksum_add_json(sum, member(file, "normalizer"), error));
    return checksum_add_json(sum, member(file, "pre_tokenizer"), error);
}

levin_status pipeline_read(pipeline *self, const json_t *file, const json_t *added,
                           levin_error *error)
{
    step_list *steps = &self->steps;
    LEVIN_TRY(read_model(self, member(file, "model"), json_array_size(added), error));
    LEVIN_TRY(steps_append(steps, (step){STEP_ADDED, .added = &self->added[0]}, error));
    LEVIN_TRY(steps_read_normalizer(steps, member(file, "normalizer"), error));
    LEVIN_TRY(read_added(self, added, error));
    LEVIN_TRY(steps_append(steps, (step){STEP_ADDED, .added = &self->added[1]}, error));
    LEVIN_TRY(steps_read_pre_tokenizer(steps, member(file, "pre_tokenizer"), error));
    LEVIN_TRY(read_post_processor(self, member(file, "post_processor"), error));
    LEVIN_TRY(decoder_read(&self->decoder, member(file, "decoder"), error));
    return add_to_checksum(self, file, error);
}

void pipeline_free(pipeline *self)
{
    vocabulary_free(&self->vocabulary);
    for (size_t i = 0; i < LEVIN_COUNT(self->added); i++)
        free(self->added[i].edges.entries);
    steps_free(&self->steps);
    free(self->bpe.merges.entries);
    buffer_free(&self->prefix);
    buffer_free(&self->suffix);
    json_decref(self->added_ids);
}
