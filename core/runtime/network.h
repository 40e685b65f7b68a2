/* A network is a built model: its parameters in units, its buffers, and a compiled program for each
 * mode. Its life is build, mark, plan, open, and then any number of runs.
 *
 * A step is one `network_run` for each micro-batch. These add the loss to the pass's totals, and
 * the metrics and the buffers' new values to `network_sums`. The trainer all-reduces both, and in
 * training then calls `network_commit`. */
#ifndef LEVIN_CORE_NETWORK_H
#define LEVIN_CORE_NETWORK_H

#include "core/compiler/model.h"
#include "core/registry/instance.h"
#include "sdk/support/buffer.h"

typedef struct network network;

/* Runs the model's `build`. Allocates nothing in proportion to the model's size. */
levin_status network_build(instance *model, const model_data *data, network **built,
                           levin_error *error);
void network_destroy(network *self);

const model_spec *network_spec(const network *self);
/* NULL if samples are independent in that mode. Otherwise the reason, such as "batch norm at
 * model.py:12", why the result depends on how a batch is cut into micro-batches. */
const char *network_coupling(const network *self, int32_t mode);

typedef struct parameter_range {
    uint32_t first, end;
} parameter_range;

/* A classifier's head: the parameters of the last layer, if each has a row for each class. */
parameter_range network_head(const network *self);
/* Makes the head's initial values random, as nn.Linear's, where they would come from the model. */
void network_reset_head(network *self);

/* These three come before `network_plan`, which settles the storage groups. */

/* Adds LEVIN_PARAMETER_* flags. */
void network_mark(network *self, uint32_t parameter, uint32_t flags);
/* Says that a parameter's values are exact in bf16, and the strategy can hold them so. */
void network_allow_bf16(network *self, uint32_t parameter);
/* Adds LoRA's adapters to the parameters; see `lora_declare`. */
levin_status network_adapt(network *self, model_lora lora,
                           bool (*chosen)(void *context, const char *name, bool by_default),
                           void *context, levin_error *error);

/* A parameter's initial values, and zeros up to a multiple of 16: the model's own, or a function of
 * the seed and the position alone. */
levin_status network_initialise_parameter(const network *self, uint32_t index, uint64_t seed,
                                          float *values, levin_error *error);
/* Those of a whole group, none of whose parameters is bf16. */
levin_status network_initialise(const network *self, uint32_t group, uint64_t seed, float *values,
                                levin_error *error);
/* A buffer's initial values. */
levin_status network_initialise_buffer(const network *self, uint32_t index, void *values,
                                       levin_error *error);

typedef struct network_use {
    int64_t samples;     /* The most in one micro-batch. */
    int32_t mode;        /* LEVIN_PASS_*; a plan for training also serves evaluation. */
    int32_t recompute;   /* --activation-checkpointing. */
    int64_t length;      /* The most that variable axes are padded to, or 0 if there are none. */
    uint32_t prediction; /* The one to write, among the spec's. */
    /* If set, receives the graph as text, as it is after the named pass, or with "" the last. */
    buffer *dump;
    const char *dump_after;
    bool is_estimate;   /* An instruction that the accelerator lacks is only a warning. */
    bool autocast;      /* --precision=bf16-mixed. */
    bool rounds_groups; /* The strategy and the accelerator can keep bf16 copies of weights. */
    /* To generate: the tokens of a whole text, whose keys and values are kept between runs. */
    int64_t cache_length;
} network_use;

/* Compiles the model and places every activation. The accelerator need not be open. The bytes
 * include the buffers and constants. */
levin_status network_plan(network *self, const instance *accelerator, const network_use *use,
                          uint64_t *activation_bytes, levin_error *error);
/* Whether the plan for a mode reads that tensor of a batch, a SLOT_*. */
bool network_reads(const network *self, int32_t mode, uint32_t slot);
/* Whether the plan for a mode may count right answers in the totals. */
bool network_counts_accuracy(const network *self, int32_t mode);
/* Whether the plan keeps keys and values. If not, each run needs the whole text. */
bool network_has_cache(const network *self);
/* What a plan for predicting writes for each sample, as floats. Sizes may depend on the length. */
levin_tensor network_prediction(const network *self, int64_t length);

/* Allocates what was planned, and gives the buffers their initial values. The device must outlive
 * the network. */
levin_status network_open(network *self, const levin_device *device, levin_error *error);
/* Copy a whole buffer from and to host memory, and wait for it. */
levin_status network_write_buffer(network *self, uint32_t index, const void *values,
                                  levin_error *error);
levin_status network_read_buffer(network *self, uint32_t index, void *values, levin_error *error);
/* Prepares the kernels for one mode and size, which `network_run` otherwise does when it first
 * meets them. */
levin_status network_prepare(network *self, int32_t mode, int64_t samples, int64_t length,
                             levin_error *error);

typedef struct network_batch {
    levin_pass pass;           /* All but its weights, gradients and device. */
    const void *const *fields; /* Device memory, by field; NULL for one that is not read. */
    int64_t length;            /* What the variable axes are padded to. */
    int64_t step_samples;      /* The samples of the whole step, on all ranks. */
    uint32_t index, per_step;  /* This micro-batch, among this rank's of the step. */
    int64_t past;              /* With a cache: the tokens that earlier runs took. 0 empties it. */
} network_batch;

/* Runs a micro-batch forward and, in training, backward, taking the strategy through each unit.
 * With no samples the strategy sees the same visits, and gradients of zero. */
levin_status network_run(network *self, const instance *strategy, const network_batch *batch,
                         levin_error *error);

/* The step's sums so far, in device memory; see model_spec. Micro-batch 0 clears them. Evaluation
 * has only the metrics', and a metric that a mode lacks has a weight of 0. `*count` may be 0. */
double *network_sums(const network *self, int32_t mode, int64_t *count);
/* Ends a training step: sets the buffers from the sums, which must be those of all ranks. */
levin_status network_commit(network *self, levin_error *error);

#endif
