/* The graph compiler: turns a model's graph into a program for one mode and accelerator.
 *
 *     model plugin -> frontend/ -> graph (ir/, ops/) -> passes/ -> program -> core/runtime
 *
 * passes/pipeline.c lists the passes in order. */
#ifndef LEVIN_CORE_COMPILER_H
#define LEVIN_CORE_COMPILER_H

#include "core/compiler/frontend/frontend.h"
#include "core/compiler/program.h"
#include "sdk/support/buffer.h"

typedef struct compile_options {
    int32_t mode; /* LEVIN_PASS_*. */
    bool recompute;
    uint32_t prediction;
    dim_values largest;
    int64_t cache_length; /* The tokens to keep keys and values for, or 0. */
    bool autocast;        /* --precision=bf16-mixed. */

    const levin_accelerator *accelerator; /* It need not be open. */
    void *accelerator_self;
    const char *accelerator_name;

    buffer *dump; /* If set, receives the graph as text after the pass `dump_after`. */
    const char *dump_after;
} compile_options;

/* `compiled` starts zeroed, and needs `program_free` even on failure. */
levin_status compile_model(source_model *source, const compile_options *options, program *compiled,
                           levin_error *error);
/* Compiles only as far as `weight_reads`. The result cannot be run. */
levin_status compile_weight_reads(source_model *source, const compile_options *options,
                                  program *compiled, levin_error *error);
/* The program that ends a training step, by setting the buffers from the step's sums. */
levin_status compile_commit(source_model *source, const compile_options *options, program *compiled,
                            levin_error *error);
void program_free(program *self);

/* Whether to adapt the weight of that name. `by_default` is false for the model's output layer. */
typedef bool (*lora_filter)(void *context, const char *name, bool by_default);
/* Freezes every parameter, and declares adapters for the linear layers that are chosen. */
levin_status lora_declare(source_model *source, model_lora lora, lora_filter chosen, void *context,
                          levin_error *error);

/* Sets `*reason` to why samples are coupled in that mode, or to NULL if they are independent. May
 * set the spec's `coupled_metric`. */
levin_status find_coupling(source_model *source, int32_t mode, const char **reason,
                           levin_error *error);
/* Fails unless every tensor of a program is sound at these sizes, and fits what was planned. */
levin_status program_check_sizes(program *self, dim_values at, levin_error *error);

#endif
