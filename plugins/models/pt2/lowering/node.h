#ifndef LEVIN_PT2_NODE_H
#define LEVIN_PT2_NODE_H

#include "plugins/models/pt2/lowering/lowering.h"

/* Applies a node's rule, checks its results, and binds them. */
void lower_node(lowering *self, const planned_node *planned);

#endif
