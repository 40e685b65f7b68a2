/* A data plugin opens sets of samples and copies out the ones that it is asked for. Order,
 * batching and the division among ranks are Levin's. */
#ifndef LEVIN_DATA_H
#define LEVIN_DATA_H

#include <levin/plugin.h>

LEVIN_BEGIN_DECLS

/* One sample's shapes, without a batch axis or data. An image is [C,H,W]. */
typedef struct levin_schema {
    levin_tensor input;  /* LEVIN_F32, or LEVIN_I32 tokens. */
    levin_tensor target; /* LEVIN_I32 classes, LEVIN_F32 values, or type 0 if there are none. */
    int64_t vocabulary;  /* Every token of the input is below this; 0 for real inputs. */
    int64_t classes;     /* Every class of the target is below this; 0 for real targets. */
} levin_schema;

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
} levin_data_request;

/* Arrives zeroed but for its size. */
typedef struct levin_dataset {
    uint32_t struct_size;
    int64_t count; /* 0 if there is no such part. */
    levin_schema schema;
    uint64_t fingerprint; /* Tells apart sets of one size, without reading all of a large one. */
    void *handle;         /* The plugin's own, freed by `destroy`. */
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
} levin_data;

LEVIN_END_DECLS
#endif
