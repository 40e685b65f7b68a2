/* Connects a program's inputs to the data's fields, and its outputs to the graph's. */
#ifndef LEVIN_PT2_PORTS_H
#define LEVIN_PT2_PORTS_H

#include "plugins/models/pt2/lowering/lowering.h"

/* inputs.c */

/* The data's field for an input, or NULL. */
const levin_field *find_field(const lowering *self, const program_port *input);
/* Binds an input, and the symbols of its sizes. */
void bind_input(lowering *self, const program_port *input);
/* The targets for a program that computes no loss; 0 when predicting without any. */
levin_node find_targets(lowering *self);
/* The input that takes those targets, or NULL. */
const program_port *targets_port(const lowering *self);
/* Warns if samples differ in length, and the program cannot tell them from their padding. */
void warn_of_padding(const lowering *self);

/* unlabelled.c */

/* When predicting, binds zeros to an input that has no field, unless the prediction needs it.
 * Returns whether it did. The inputs that have fields must be bound first. */
int bind_absent_input(lowering *self, const program_value *input);
int value_lacks_data(const lowering *self, const program_value *value);

/* outputs.c */

/* A program's results. */
typedef struct program_results {
    const program *program;
    levin_node loss;
    levin_node *outputs; /* By port; 0 for the loss. */
} program_results;

int is_scalar(const program_value *value);
/* The output named "loss", or else the first real scalar; NULL for a plain network. */
const program_port *loss_port(const program *source);
/* Says what the loss is, where the program's author may have meant another. */
void explain_loss(const lowering *self);
program_results collect_results(lowering *self);
/* `evaluation` may be NULL. */
void declare_outputs(lowering *self, const program_results *training,
                     const program_results *evaluation);

#endif
