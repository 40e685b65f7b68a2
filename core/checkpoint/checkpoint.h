/* The checkpoint format, which docs/reference/checkpoint-format.md specifies.
 *
 * A checkpoint is one safetensors file: the weights and buffers under PyTorch's names, the
 * optimizer's state, and metadata (metadata.h) that starts with a checksum of the whole file. It is
 * the same for every strategy and number of ranks, because tensors pass through the strategy's
 * `read` and `write` one unit and one plane at a time. Plane 0 is the weights, and plane 1 + i the
 * optimizer's state i. */
#ifndef LEVIN_CORE_CHECKPOINT_H
#define LEVIN_CORE_CHECKPOINT_H

#include "core/runtime/network.h"
#include "sdk/support/safetensors.h"

/* Version 2 adds buffers, bf16 weights and adapters. A model with none is written as version 1. */
#define CHECKPOINT_VERSION 2
#define CHECKPOINT_VERSION_KEY "levin.version"
#define CHECKPOINT_CHECKSUM_KEY "levin.checksum"
/* Of the weights that a LoRA checkpoint leaves out, as floats in order of declaration. */
#define CHECKPOINT_BASE_KEY "levin.base_checksum"
#define CHECKPOINT_BLANK_CHECKSUM "0000000000000000"
#define CHECKPOINT_STATE_PREFIX "optimizer."

/* Opens a checkpoint and reads it through. A damaged one is LEVIN_INVALID; an intact one of a newer
 * format is LEVIN_UNSUPPORTED. */
levin_status checkpoint_open(safetensors *file, const char *path, levin_error *error);
/* The same for a file that is already open. It takes the descriptor, even if it fails. */
levin_status checkpoint_adopt(safetensors *file, int descriptor, uint64_t size, const char *path,
                              levin_error *error);
/* Where the checksum's digits are within the first bytes of a file, or NULL. */
char *checkpoint_find_checksum(char *head, size_t size);
/* XXH3-64 of any whole file, with a checkpoint's own checksum taken as zeros. */
levin_status checkpoint_hash_file(int descriptor, const char *path, uint64_t file_size,
                                  uint64_t *checksum, levin_error *error);

/* A model's weights and optimizer state, as a strategy holds them, and its network's buffers. */
typedef struct model_state {
    network *network;
    const instance *strategy;
    uint32_t state_count; /* 0 to move the weights alone. */
    const char *state_names[LEVIN_MAX_STATES];
    /* The plane with the average of the trainable weights, which files have in their place; or 0.
     */
    uint32_t averaged_plane;
    /* Under LoRA, if the model itself supplies the frozen weights: their checksum, or else "". */
    char base_checksum[sizeof CHECKPOINT_BLANK_CHECKSUM];
} model_state;

/* The host memory that moving a state takes: one plane of its largest group as floats, or a buffer.
 */
uint64_t model_state_transfer_bytes(const network *net);

/* Streams a checkpoint, a unit at a time, into an empty file. Every rank calls it; one that is not
 * to write gives a descriptor of -1. Refuses values that are not finite. `metadata` is an object of
 * strings. */
levin_status checkpoint_write(const model_state *state, json_t *metadata, int descriptor,
                              const char *path, levin_error *error);

/* The tensor in a file for each of a model's parameters, and then each buffer. */
typedef struct weight_source {
    const safetensors *file;
    const safetensors_entry **entries;
    bool has_states; /* The file's optimizer state counts too. */
    /* The rows of the file's head, if it was passed over because the model's has another number. */
    int64_t other_classes;
    /* If set, the row of the stored or initial head that each class takes. */
    const int64_t *head_rows;
} weight_source;

/* How --init-weights is matched. The model may rename its tensors. */
typedef struct weight_import {
    const instance *model;
    bool is_strict; /* --strict-loading. Without it, a tensor that does not fit is only noted. */
    bool trains;    /* Then the head may be missing, or be for another number of classes. */
} weight_import;

/* Fails, naming the tensor, unless the file holds exactly this model's parameters and buffers,
 * each under any of its names. It may lack a buffer that is not exported, and under LoRA the
 * weights that it pins by a checksum or, if it is imported, the adapters. `import` is NULL for a
 * checkpoint of the run's own model. */
levin_status weight_source_match(weight_source *self, const safetensors *file, const network *net,
                                 const weight_import *import, levin_error *error);
void weight_source_free(weight_source *self);
/* Reads a parameter as floats: from the source if that has it, and else its initial values. It may
 * write zeros up to a multiple of 16. */
levin_status weight_source_read(const weight_source *self, const network *net, uint32_t parameter,
                                uint64_t seed, float *values, levin_error *error);

/* Hands the strategy and the open network their state: from a source or, if that is zeroed, the
 * initial one. Every rank calls it. */
levin_status model_state_load(model_state *state, const weight_source *source, uint64_t seed,
                              levin_error *error);

typedef struct export_request {
    const weight_source *weights;
    const network *network;
    const instance *model;
    uint64_t seed;
    const char *output;
    bool adapter;              /* --adapter. */
    const instance *tokenizer; /* Or NULL. A folder gets its files. */
    const char *model_name;    /* --model as a checkpoint stores it, such as hf:ORG/NAME@COMMIT. */
} export_request;

/* `levin export`: copies the weights and exported buffers, under all their names, to a file or the
 * model's own folder format. LoRA's adapters are merged into their weights, or written alone in
 * PEFT's format. Every rank calls it, and rank 0 writes. */
levin_status weights_export(const export_request *request, levin_error *error);

#endif
