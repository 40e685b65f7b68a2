/* What must be known of a whole program before its first node is lowered. */
#ifndef LEVIN_PT2_ANALYSIS_H
#define LEVIN_PT2_ANALYSIS_H

#include "plugins/models/pt2/lowering/lowering.h"

/* Fills `plan` and `facts`: each node's rule, which buffers are written, and which parameters the
 * loss reaches. */
void analyse_program(lowering *self);
/* Marks the nodes of the plan at which units start. */
void plan_units(lowering *self);

#endif
