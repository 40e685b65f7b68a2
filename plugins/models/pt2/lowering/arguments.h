/* The arguments and results of the node at hand. Arguments go by their names in the operator's
 * schema. The archive leaves out those that have their default, so a rule supplies it. */
#ifndef LEVIN_PT2_ARGUMENTS_H
#define LEVIN_PT2_ARGUMENTS_H

#include "plugins/models/pt2/lowering/emit.h"

/* Marks the argument as read. NULL if it was left out or is None. */
const argument *find_argument(lowering *self, const char *name);
/* Marks arguments that do not change the result as read; `names` has spaces between them. */
void ignore_arguments(lowering *self, const char *names);
/* Refuses the node if one of its arguments has not been read. */
void require_all_read(lowering *self);
/* Refuses a complex value unless the rule is written for one. */
void check_complex(lowering *self, const program_value *value);

term term_argument(lowering *self, const char *name);
/* A tensor, or a number as a scalar. */
levin_node tensor_argument(lowering *self, const char *name);
/* The same, or 0. */
levin_node optional_tensor(lowering *self, const char *name);
/* The first argument, whatever its name. */
levin_node input_argument(lowering *self);
/* The binding of a tensor that the rule writes to, or NULL. */
struct binding *written_argument(lowering *self, const char *name);

/* An integer or a boolean that is known now, and fits 32 bits. */
int64_t integer_argument(lowering *self, const char *name, int64_t fallback);
levin_dim size_argument(lowering *self, const char *name, levin_dim fallback);
/* A position along an axis of that size, counted from the end if negative; 0 by default. */
levin_dim position_argument(lowering *self, const char *name, levin_dim size);
double real_argument(lowering *self, const char *name, double fallback);
int text_argument_is(lowering *self, const char *name, const char *text);
int32_t axis_argument(lowering *self, const char *name, int64_t fallback, levin_node x);
/* One axis or a list of them, as bits; all axes by default. */
uint32_t axes_argument(lowering *self, const char *name, levin_node x);

/* Lists. A single value counts as a list of one. */

uint32_t list_length(lowering *self, const char *name);
/* 0 for a None, and for a tensor without elements. */
levin_node tensor_item(lowering *self, const char *name, uint32_t position);
levin_dim size_item(lowering *self, const char *name, uint32_t position);
int64_t integer_item(lowering *self, const char *name, uint32_t position);
double real_item(lowering *self, const char *name, uint32_t position);
/* The number for one spatial axis, from a list that may have one for all of them, or none. */
int64_t spatial_item(lowering *self, const char *name, int32_t axis, int64_t fallback);

/* Results. */

const program_value *result_value(lowering *self, uint32_t position);
levin_shape result_shape(lowering *self, uint32_t position);
/* Reshapes to the first result's shape, as `keepdim` or a missing batch axis may call for. */
levin_node as_result(lowering *self, levin_node x);
/* Does nothing if this overload has no such result. */
void set_result(lowering *self, uint32_t position, levin_node x);

#endif
