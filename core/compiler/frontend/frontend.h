/* The front end: runs a model's `build`, and turns its calls of levin/graph.h and levin/tensor.h
 * into one graph that describes training, evaluation and prediction together. */
#ifndef LEVIN_CORE_FRONTEND_H
#define LEVIN_CORE_FRONTEND_H

#include "core/compiler/ir/graph.h"

/* Everything that lives as long as a built model. Starts zeroed, and must not move. */
typedef struct source_model {
    ir_context context;
    model_spec spec;
    ir_graph graph; /* It has no outputs if the model has its own code. */
} source_model;

/* `self` needs `source_model_free` even on failure. */
levin_status source_model_build(source_model *self, const char *name, const levin_model *table,
                                void *plugin, const model_data *data, levin_error *error);
void source_model_free(source_model *self);

#endif
