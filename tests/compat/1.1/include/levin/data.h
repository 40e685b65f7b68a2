/* A data plugin opens sets of samples and copies out the ones that it is asked for. Order,
 * batching and the division among ranks are Levin's. */
#ifndef LEVIN_DATA_H
#define LEVIN_DATA_H

#include <levin/tokenizer.h>

LEVIN_BEGIN_DECLS

/* One sample's shapes, without a batch axis or data. An image is [C,H,W]. */
typedef struct levin_schema {
    levin_tensor input;  /* LEVIN_F32, or LEVIN_I32 tokens. */
    levin_tensor target; /* LEVIN_I32 classes, LEVIN_F32 values, or type 0 if there are none. */
    int64_t vocabulary;  /* Every token of the input is below this; 0 for real inputs. */
    int64_t classes;     /* Every class of the target is below this; 0 for real targets. */
} levin_schema;

/* Since 1.1. A named part of each sample, such as "attention_mask". */
typedef struct levin_field {
    char name[64];
    int32_t type; /* Any element type but LEVIN_F64. */
    int32_t rank;
    int64_t shape[LEVIN_MAX_RANK]; /* One sample's. */
    /* Bit i: axis i differs from sample to sample, and `shape` has the longest. A batch pads all
     * such axes, of all its fields, to one length. */
    uint32_t variable_axes;
    uint32_t reserved;
} levin_field;

enum { LEVIN_PART_TRAIN, LEVIN_PART_VALIDATION, LEVIN_PART_TEST, LEVIN_PART_PREDICT };

typedef struct levin_data_request {
    uint32_t struct_size;
    int32_t part;
    const char *path; /* NULL if --data named the plugin. */
    /* The user named this file for this purpose: if it has no such part, take its test part or,
     * failing that, its main one. For prediction, targets may be missing. */
    int32_t any_part;
    int64_t context; /* Tokens per sample that the model wants, or 0. */
    /* What the model was built for, or NULL if this set will decide that. A class or token outside
     * it is an error that says where. */
    const levin_schema *expected;

    /* Since 1.1. The model has LEVIN_MODEL_TAKES_FIELDS, so a set may give fields and no schema. */
    int32_t takes_fields;
    int32_t reserved;
    /* Since 1.1. The run's tokenizer, or NULL if it has none. It outlives the plugin. */
    const levin_tokenizer_ref *tokenizer;
} levin_data_request;

/* Since 1.1. */
enum {
    LEVIN_DATASET_OPTIONAL_INPUTS = 1, /* `fill` takes NULL inputs, and gives the targets alone. */
    LEVIN_DATASET_SLOW_FILL = 2,       /* As with decoding: loader threads then run by default. */
    /* The plugin batches for each rank itself, as PyTorch's DistributedSampler does, so ranks get
     * equal parts of a step even if the model couples its samples. */
    LEVIN_DATASET_EQUAL_SHARES = 4,
    /* Some of the schema's targets are -100, which Levin's losses skip. Such a set is refused for a
     * model whose own `forward` or custom operation would be given them. */
    LEVIN_DATASET_IGNORES_LABELS = 8
};

/* Arrives zeroed but for its size. */
typedef struct levin_dataset {
    uint32_t struct_size;
    int64_t count; /* 0 if there is no such part. */
    levin_schema schema;
    uint64_t fingerprint; /* Tells apart sets of one size, without reading all of a large one. */
    void *handle;         /* The plugin's own, freed by `destroy`. */

    /* Since 1.1. The lists live as long as the plugin. */

    uint32_t flags; /* LEVIN_DATASET_*. */
    uint32_t reserved;
    uint64_t checksum; /* A hash of all the content, or 0 where that is too much to read. */
    /* All that a sample has, by name. With them, the schema may be empty, or show two of the fields
     * to the models that take no others. */
    const levin_field *fields;
    /* The names of the texts that identify a sample, such as its path, for `cell`. A .csv file of
     * predictions starts with them. */
    const char *const *columns;
    uint32_t field_count, column_count;
} levin_dataset;

typedef struct levin_batch {
    uint32_t struct_size;
    int64_t count;
    const int64_t *indices;
    /* The same for a whole epoch. Augment sample i from levin_random(random_key, indices[i]), and
     * the result will not depend on the layout. */
    uint64_t random_key;
    int64_t epoch;
    void *inputs;  /* Room for `count` samples, one after another, in host memory. */
    void *targets; /* NULL if they are not wanted. */

    /* Since 1.1, for a set with fields. There `inputs` too is NULL if it is not wanted. */
    void *const *fields; /* Room for each field's samples, or NULL for one that is not wanted. */
    int64_t length;      /* The size of every variable axis there. `fill` writes the padding. */
    /* Since 1.1. What the batch is for. With --val-split a training set also gives batches for
     * LEVIN_PART_VALIDATION, which should not be augmented. */
    int32_t part;
    int32_t reserved;
} levin_batch;

typedef struct levin_data {
    uint32_t struct_size;
    /* Optional. Whether a path looks like this plugin's format. Quick. */
    int32_t (*recognise)(void *self, const char *path);
    /* Opens and checks one part. Every rank opens the same parts in the same order, so it may call
     * the host's `share`, and block. */
    levin_status (*open)(void *self, const levin_data_request *request, levin_dataset *dataset,
                         levin_error *error);
    /* Fills a batch. Loader threads call it, several at once. */
    levin_status (*fill)(void *self, void *handle, const levin_batch *batch, levin_error *error);
    /* Optional. A class's name, or NULL. */
    const char *(*class_name)(void *self, int64_t index);
    /* Optional. Turns predicted values back into the file's units, if `fill` rescaled them. */
    void (*restore_targets)(void *self, float *values, int64_t count);

    /* Since 1.1. */

    /* Required with variable axes. A sample's longest such axis. Quick; any thread. */
    int64_t (*length)(void *self, void *handle, int64_t index);
    /* Required with columns. A sample's text in one, valid until the next call. */
    const char *(*cell)(void *self, void *handle, int64_t index, uint32_t column);
} levin_data;

LEVIN_END_DECLS
#endif
