/* Declares a program's parameters, buffers and constants, each at its first use, and its units. */
#ifndef LEVIN_PT2_STATE_H
#define LEVIN_PT2_STATE_H

#include "plugins/models/pt2/lowering/bindings.h"

/* `tensor` is the first of a tied tensor's names. */
binding *state_binding(lowering *self, const stored_tensor *tensor);
/* Starts the unit that the analysis planned at a node; for --model.eval, returns to it. */
void state_enter_unit(lowering *self, const planned_node *planned);
/* Declares a stored tensor if no node has used it, and gives it its further names. */
void state_finish(lowering *self, const stored_tensor *tensor);
/* Warns of the trainable parameters that stay as they are because the loss does not use them. */
void state_warn_of_unreached(const lowering *self);

#endif
