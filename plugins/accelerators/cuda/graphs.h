/* CUDA graphs. While Levin defers, the calls that queue work are only recorded, and the whole list
 * is submitted at the end. The first time that a list is seen it runs call by call, so that the
 * libraries load their kernels. The second time it is captured as a graph, and from then on that
 * graph is launched.
 *
 * Lists match if their records do, addresses included, so a graph never runs in the place of other
 * work. A call whose variables (see calls.h) have changed gets a dry run, in which each launch
 * updates its node of the graph. So kernels take all their arguments by value, and know nothing of
 * graphs.
 *
 * Collectives and other plugins' code lie between lists, and are never captured. If the driver
 * refuses any of this, the list runs call by call, as do all later ones. */
#ifndef LEVIN_CUDA_GRAPHS_H
#define LEVIN_CUDA_GRAPHS_H

#include "gpu.h"

/* Leaves `self->graphs` NULL if --accelerator.graphs is off. */
levin_status graphs_open(gpu *self, levin_error *error);
void graphs_close(gpu *self);

/* The accelerator's slots. */
levin_status graphs_defer(void *self, int32_t defers, levin_error *error);
levin_status graphs_execute(void *self, void *compiled, const levin_instruction *instruction,
                            levin_error *error);
levin_status graphs_forward(void *self, void *compiled, const levin_op *op, levin_error *error);
levin_status graphs_backward(void *self, void *compiled, const levin_op *op, levin_error *error);
levin_status graphs_copy(void *self, int32_t direction, void *to, const void *from, uint64_t size,
                         levin_error *error);

/* Launches one of Levin's kernels. In a dry run it does nothing, or updates the kernel's node. */
CUresult graphs_launch(gpu *self, const CUDA_KERNEL_NODE_PARAMS *launch);
/* Drops the graphs that use an allocation which is about to be freed. */
void graphs_forget(gpu *self, const void *memory, uint64_t size);

#endif
