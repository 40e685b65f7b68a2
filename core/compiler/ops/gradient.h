/* Accumulates gradients while a graph is differentiated.
 *
 * Only roots have a gradient. A view's is the same view of its root's, so views need no gradient
 * rules, and many small slices of one tensor cost no more than the tensor. A parameter's gradient
 * is the strategy's memory, which is added to in place. */
#ifndef LEVIN_CORE_OPS_GRADIENT_H
#define LEVIN_CORE_OPS_GRADIENT_H

#include "core/compiler/ir/graph.h"

/* Adds a term, in the shape of `x`, to its gradient. Does nothing if `x` is NULL or has none. */
void gradient_add(ir_graph *g, ir_value *x, ir_value *term);
/* For an operation that takes an addend: removes the gradient that `x` has so far, and returns it
 * with the strides of `x`. Returns NULL if there is none, or if that would take a copy. */
ir_value *gradient_take(ir_graph *g, const ir_value *x);

/* The whole gradient of a root, once all its terms have been added; or NULL. */
ir_value *gradient_of(ir_graph *g, ir_value *root);

/* For an operation that can add to a gradient in place. `gradient_window` gives the view to tie its
 * output to, and `gradient_replace` takes that output. `x` must not be broadcast. */
ir_value *gradient_window(ir_graph *g, ir_value *x);
void gradient_replace(ir_graph *g, ir_value *x, ir_value *tied_output);
/* Whether a term for `x` would be its root's whole gradient so far, so that no window is needed. */
bool gradient_is_first(ir_graph *g, const ir_value *x);

#endif
