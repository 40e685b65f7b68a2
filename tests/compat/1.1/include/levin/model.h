/* A model declares its parameters, in units, and its forward pass. It comes in two forms.
 *
 * A graph model describes that pass in `build`, with graph.h. Levin derives the backward pass and
 * plans the memory, and the model runs on any accelerator.
 *
 * A model with its own code declares only units and parameters in `build`, and supplies `forward`
 * and `backward`. Levin calls them a unit at a time, and never for an empty batch. */
#ifndef LEVIN_MODEL_H
#define LEVIN_MODEL_H

#include <levin/accelerator.h>
#include <levin/data.h>

LEVIN_BEGIN_DECLS

typedef struct levin_graph levin_graph;

enum {
    LEVIN_INIT_CONSTANT,
    LEVIN_INIT_UNIFORM,
    LEVIN_INIT_NORMAL,
    LEVIN_INIT_FROM_MODEL /* Since 1.1. The model's `initial_values` fills it. */
};
enum {
    LEVIN_PARAMETER_FROZEN = 1,
    LEVIN_PARAMETER_NO_DECAY = 2,
    LEVIN_PARAMETER_FULL_NAME = 4, /* Since 1.1. Its unit's name does not precede its own. */
    /* Since 1.1. The floats that `initial_values` gives for it are exact in bfloat16. */
    LEVIN_PARAMETER_BF16 = 8,
    /* Since 1.1. Part of a task's head: a fit's --init-weights may lack it, and LoRA trains it. */
    LEVIN_PARAMETER_HEAD = 16
};

typedef struct levin_parameter {
    uint32_t struct_size;
    uint32_t flags;
    const char *name; /* In the checkpoint it follows its unit's name and a dot. */
    int32_t rank;
    int32_t init;
    int64_t shape[LEVIN_MAX_RANK];
    double init_scale; /* The constant, the bound of (-b, b), or the standard deviation. */
} levin_parameter;

enum { LEVIN_PASS_TRAIN = 1, LEVIN_PASS_EVALUATE, LEVIN_PASS_PREDICT };

/* One batch on its way through the model. Every pointer to data is the accelerator's memory. */
typedef struct levin_pass {
    uint32_t struct_size;
    int32_t mode;
    int64_t count; /* Samples. */
    /* Draw sample i's randomness from levin_random(random_key, first_sample + i), and the result
     * will not depend on the layout. */
    int64_t first_sample;
    uint64_t random_key;
    const void *inputs;
    const void *targets; /* NULL when predicting. */

    /* By parameter, in the order of declaration. Only those that the current unit uses are valid,
     * and they may move from one call to the next. Add the gradient of the loss *sum*; a frozen
     * parameter's pointer is NULL. */
    const float *const *weights;
    float *const *gradients;

    levin_totals *totals; /* Add the batch's loss sum and its weight here, unless predicting. */
    /* When predicting, receives for each sample its target's values, or a score for each class of
     * each of its targets. */
    float *outputs;
    const levin_device *device;
} levin_pass;

enum {
    /* `forward` and `backward` can be given memory that is not the host's. */
    LEVIN_MODEL_ON_DEVICE = 1,
    /* Since 1.1. `build` reads the graph's named fields, and needs no input and target. */
    LEVIN_MODEL_TAKES_FIELDS = 2
};

typedef struct levin_model {
    uint32_t struct_size;
    uint32_t flags;
    /* Optional. The tokens per sample that it wants from a stream of them. */
    int64_t (*context)(void *self);
    levin_status (*build)(void *self, levin_graph *graph, levin_error *error);

    /* Own code. `reserve` is optional, and told the largest batch before the first pass. */
    levin_status (*reserve)(void *self, int64_t samples, const levin_device *device,
                            levin_error *error);
    levin_status (*forward)(void *self, const levin_pass *pass, uint32_t unit, levin_error *error);
    levin_status (*backward)(void *self, const levin_pass *pass, uint32_t unit, levin_error *error);

    /* Optional. The parameter for a tensor's name in --init-weights: text that is valid until the
     * next call, such as the name itself; or NULL to pass the tensor over. */
    const char *(*import_name)(void *self, const char *name);
    /* Optional. Writes what belongs beside model.safetensors in an exported folder, which exists.
     * Rank 0 only. */
    levin_status (*export_folder)(void *self, const char *folder, levin_error *error);

    /* Since 1.1. */

    /* Optional. Whether a --model that names no plugin is a path in this plugin's format. Quick.
     * The plugin reads the path from the run's option "model". */
    int32_t (*recognise)(void *self, const char *path);
    /* Optional. Writes the row-major values with which a parameter or a buffer starts, if it was
     * declared to come from the model: floats, or the buffer's type. `name` is its full name. */
    levin_status (*initial_values)(void *self, const char *name, void *values, levin_error *error);
    /* Optional, and called before `build`. The number of classes that the run's initial weights
     * were trained for, or 0 if the model cannot tell; and a class's name, or NULL. Levin compares
     * them with the data's, and replaces or reorders the last layer. */
    int64_t (*classes)(void *self);
    const char *(*class_name)(void *self, int64_t index);
} levin_model;

LEVIN_END_DECLS
#endif
