/* What a model declares apart from its computation: units, parameters, buffers and named outputs.
 * The front end fills it in, and the passes and the runtime read it. */
#ifndef LEVIN_CORE_COMPILER_MODEL_H
#define LEVIN_CORE_COMPILER_MODEL_H

#include <levin/strategy.h>
#include <levin/tensor.h>
#include <stdbool.h>

/* A label that no loss or count takes, as in PyTorch. */
enum { IGNORED_LABEL = -100 };

/* --loss. */
typedef enum { LOSS_AUTO, LOSS_CROSS_ENTROPY, LOSS_MSE, LOSS_L1, LOSS_BCE } loss_kind;

/* What a model is built for. The fields must outlive the model. */
typedef struct model_data {
    levin_schema schema;
    const levin_field *fields; /* None if the data has only the schema's input and target. */
    uint32_t field_count;
    bool ignores_labels;
    loss_kind loss;
    double smoothing;    /* --label-smoothing. */
    bool weighs_classes; /* --class-weights, whose values follow; see model_spec. */
    /* When evaluation is to write its scores; see model_scores. */
    enum { SCORES_NEVER, SCORES_FOR_ONE_LABEL, SCORES_ALWAYS } wants_scores;
    /* A name for each of the schema's classes, or NULL. See core/trainer/model_classes.c. */
    const char *const *class_names;
} model_data;

/* A batch's tensors are numbered: the schema's two, and then the named fields. */
enum { SLOT_INPUT, SLOT_TARGET, SLOT_FIELDS };

typedef struct model_parameter {
    levin_parameter spec;
    uint32_t unit;
    int64_t count;
    /* LoRA: the index of its lora_A, which lora_B follows; or 0. `transposed` is [I,O]. */
    uint32_t adapter;
    bool transposed;

    /* How it is stored. The type is LEVIN_BF16 only if it is frozen and its values allow. */
    bool fits_bf16;
    int32_t type;
    /* Every program reads it only rounded to bf16. It is given to them so if its group is too. */
    bool is_rounded;
    uint32_t group;
    int64_t offset; /* Floats within the group: a multiple of 16. */
} model_parameter;

typedef struct model_unit {
    const char *name;
    uint32_t last_user; /* The last unit that uses its weights; its own index if none is tied. */
} model_unit;

/* --lora.*. The adapters are the parameters from `first` on. */
typedef struct model_lora {
    int64_t rank; /* 0 without LoRA. */
    double alpha, dropout;
    uint32_t first;
} model_lora;

/* A buffer or a constant: a row-major tensor that no gradient trains. Every rank has all of it. */
typedef struct model_buffer {
    const char *name; /* NULL for a constant. */
    levin_shape shape;
    int64_t count;
    uint32_t flags;     /* LEVIN_BUFFER_*. */
    double fill;        /* Its initial value, unless that comes from the model. */
    const void *values; /* A constant's. */
    int64_t sum;        /* Its place among the step's sums, or -1 if training never updates it. */
} model_buffer;

/* A further name under which a parameter or a buffer is exported. */
typedef struct model_alias {
    const char *name;
    bool is_buffer;
    uint32_t index;
} model_alias;

/* The scores that the loss compares with the targets. Evaluation writes them to the pass's
 * `outputs`, as rows of `width` floats in the order of the batch's tensor `slot`. */
typedef struct model_scores {
    enum {
        SCORES_NONE,
        SCORES_OF_CLASSES, /* A row has a logit for each class, and one label. */
        SCORES_OF_LABELS,  /* Each is a logit, and has a target from 0 to 1. */
        SCORES_OF_VALUES   /* Each is an estimate of its target. */
    } kind;
    uint32_t slot;
    int32_t type; /* Of the targets. */
    int64_t width, ignored_label;
} model_scores;

typedef struct model_spec {
    const char *name; /* The plugin's. */
    /* Its schema has the vocabulary and the classes widened to all that the model takes. */
    model_data data;

    /* In order of declaration. */
    model_unit *units;
    model_parameter *parameters;
    model_buffer *buffers, *constants;
    model_alias *aliases;
    const char **metrics, **predictions;
    uint32_t unit_count, parameter_count, buffer_count, constant_count;
    uint32_t alias_count, metric_count, prediction_count;

    /* The doubles that a training step sums over its micro-batches: a sum and a weight for each
     * metric and then, if any buffer is updated, the samples and those buffers' new values. */
    int64_t sum_count;
    /* A metric that depends on how a batch is cut, in a mode where the loss does not; or NULL. */
    const char *coupled_metric;
    model_lora lora;

    model_scores scores;
    bool loss_is_likelihood; /* It is one mean cross-entropy, without weights or smoothing. */
    /* With `weighs_classes`: a constant's values, to be filled in before the model is planned. */
    float *class_weights;
    int64_t class_count;

    /* Storage groups, which a strategy knows as units; see core/runtime/groups.c. Group i has the
     * parameters members[first_members[i]] up to members[first_members[i + 1]], by rising offset.
     */
    levin_unit *groups;
    uint8_t *rounded_groups; /* See levin_workload. */
    uint32_t group_count;
    uint32_t *members, *first_members;
} model_spec;

/* Whether a program finds a parameter's values as bf16. */
static inline bool model_gives_bf16(const model_spec *spec, int64_t index)
{
    const model_parameter *parameter = &spec->parameters[index];
    return parameter->type == LEVIN_BF16 || spec->rounded_groups[parameter->group];
}

#endif
