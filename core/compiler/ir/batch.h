/* Batch analysis: follows the batch axis through a graph, to learn whether the result depends on
 * how a batch is cut into micro-batches. Each value is one of:
 *
 *   invariant   the same for every micro-batch, such as a weight;
 *   per sample  made of a part for each sample, which depends on no other sample;
 *   total       a sum over the samples, so that the micro-batches' totals add up to the batch's;
 *   mean        a total divided by a count, which is a total that has no gradient;
 *   coupled     anything else, such as what batch norm gives.
 *
 * A loss that is a total or a mean can be summed over micro-batches with the right weights. The
 * analysis is conservative: what it cannot show to be independent, it calls coupled.
 *
 * Each `infer` calls one of these functions once it has added its results. */
#ifndef LEVIN_CORE_IR_BATCH_H
#define LEVIN_CORE_IR_BATCH_H

#include "core/compiler/ir/graph.h"

/* For an operation that treats some axes independently and keeps them at the same index: the bits
 * of `first` for the first input, and those of `others` for the rest. */
void batch_follow(ir_graph *g, ir_node *node, uint32_t first, uint32_t others);
/* For a value that is the same for all samples, though B may be in its shape. */
void batch_broadcast(ir_graph *g, ir_node *node);
void batch_reshape(ir_graph *g, ir_node *node);
void batch_elementwise(ir_graph *g, ir_node *node);
void batch_reduce(ir_graph *g, ir_node *node);
void batch_couple(ir_node *node, const char *reason);

/* What a total becomes when it is divided by `count`. */
ir_batching batch_mean_over(const ir_value *count);

#endif
