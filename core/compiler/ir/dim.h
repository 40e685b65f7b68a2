/* Symbolic sizes. A `levin_dim` is a plain number, or the handle of a polynomial with integer
 * coefficients in the batch size B and the sequence length T. Polynomials are interned, so two
 * sizes are equal for every batch exactly if their handles are. Strides and offsets are dims too.
 */
#ifndef LEVIN_CORE_IR_DIM_H
#define LEVIN_CORE_IR_DIM_H

#include "core/compiler/ir/context.h"

#include <levin/tensor.h>
#include <stdbool.h>

/* Far beyond any machine, yet low enough that no sum or product of sizes overflows. */
#define MOST_ELEMENTS (INT64_C(1) << 46)

/* Values for the two symbols. */
typedef struct dim_values {
    int64_t batch, length;
} dim_values;

/* Must precede the other calls. */
void dim_table_create(ir_context *context);
/* Whether a size from outside is a plain number or a handle of this context. */
bool dim_is_valid(const ir_context *context, levin_dim size);

levin_dim dim_add(ir_context *context, levin_dim a, levin_dim b);
levin_dim dim_subtract(ir_context *context, levin_dim a, levin_dim b);
levin_dim dim_multiply(ir_context *context, levin_dim a, levin_dim b);
levin_dim dim_product(ir_context *context, int32_t count, const levin_dim *sizes);
/* Returns false unless `b` divides `a` evenly for every batch. */
bool dim_divide(ir_context *context, levin_dim a, levin_dim b, levin_dim *quotient);

bool dim_has_batch(const ir_context *context, levin_dim size);
bool dim_has_length(const ir_context *context, levin_dim size);
/* Exact, unless it overflows, which `dim_estimate` can rule out first. */
int64_t dim_evaluate(const ir_context *context, levin_dim size, dim_values at);
double dim_estimate(const ir_context *context, levin_dim size, dim_values at);

typedef struct dim_text {
    char text[240];
} dim_text;

/* Returns "12*B*T-1". */
dim_text dim_format(const ir_context *context, levin_dim size);
/* Returns "[B,T,8]". */
dim_text dim_format_list(const ir_context *context, int32_t count, const levin_dim *sizes);

#endif
