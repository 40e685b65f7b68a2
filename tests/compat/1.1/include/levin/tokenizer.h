/* Since 1.1. A tokenizer turns UTF-8 text into token ids and back.
 *
 * A run has at most one. Levin opens it before the data, lends it to the data plugins, generates
 * with it, and pins it in checkpoints by its checksum. After `open`, every slot but `export_folder`
 * may be called from several threads at once. */
#ifndef LEVIN_TOKENIZER_H
#define LEVIN_TOKENIZER_H

#include <levin/plugin.h>

LEVIN_BEGIN_DECLS

/* Arrives zeroed but for its size. What it points to lives as long as the plugin. */
typedef struct levin_tokenizer_info {
    uint32_t struct_size;
    /* How many ids LEVIN_ENCODE_ADD_SPECIAL puts after a text. Truncation keeps them. */
    uint32_t suffix_length;
    int64_t vocabulary; /* Every id is below this. */
    /* Of all that decides the ids of a text or a chat, and not of where the files lie. Not 0. */
    uint64_t checksum;
    /* The ids that end generation. The first is `eos_token`, which also ends a document. */
    const int32_t *end_ids;
    uint32_t end_count;
    int32_t padding_id; /* `pad_token`, or else any valid id. */
} levin_tokenizer_info;

/* Frames the text as the model expects: add_special_tokens=True in transformers. */
enum { LEVIN_ENCODE_ADD_SPECIAL = 1 };

typedef struct levin_tokenizer {
    uint32_t struct_size;
    /* Optional. Whether a file, or a model's folder, has a tokenizer in this format. Quick. */
    int32_t (*recognise)(void *self, const char *path);
    /* Reads the tokenizer. Called once. `path` is NULL if --tokenizer named the plugin. */
    levin_status (*open)(void *self, const char *path, levin_tokenizer_info *info,
                         levin_error *error);
    /* Writes the text's ids as int32_t, whole ids at a time. A special token that the text spells
     * out becomes its id. It may refuse text that is not UTF-8, as LEVIN_INVALID. */
    levin_status (*encode)(void *self, levin_bytes text, uint32_t flags, const levin_sink *ids,
                           levin_error *error);
    /* Writes the text of the ids, leaving out special tokens and ids that it does not have. The
     * text of a list begins with that of any shorter one, so it may end inside a character. */
    levin_status (*decode)(void *self, const int32_t *ids, int64_t count, const levin_sink *text,
                           levin_error *error);
    /* Optional. Writes a chat as the model's template formats it, to be encoded with no flag.
     * `chat` is a JSON object of the arguments of transformers' apply_chat_template: "messages",
     * and perhaps "tools" and "add_generation_prompt". LEVIN_UNSUPPORTED if there is no template.
     */
    levin_status (*format_chat)(void *self, levin_bytes chat, const levin_sink *text,
                                levin_error *error);
    /* Optional. Writes its files into an exported folder, which exists. Rank 0 only. */
    levin_status (*export_folder)(void *self, const char *folder, levin_error *error);
} levin_tokenizer;

/* The run's open tokenizer, as other plugins get it: `ref->table->encode(ref->self, ...)`. */
typedef struct levin_tokenizer_ref {
    const levin_tokenizer *table;
    void *self;
    const levin_tokenizer_info *info;
} levin_tokenizer_ref;

LEVIN_END_DECLS
#endif
