/* The sizes that an archive declares, as sizes of Levin's graph. */
#ifndef LEVIN_PT2_SIZES_H
#define LEVIN_PT2_SIZES_H

#include "plugins/models/pt2/lowering/lowering.h"

enum { MAX_SYMBOL = 32 };

term integer_term(int64_t value);
term real_term(double value);
term node_term(levin_node node);
int is_symbolic(term value);
/* Reads an integer or a real, whatever the locale, and moves past it. Absent if there is none. */
term parse_number(const char **text);

levin_dim size_add(lowering *self, levin_dim a, levin_dim b);
levin_dim size_subtract(lowering *self, levin_dim a, levin_dim b);
levin_dim size_multiply(lowering *self, levin_dim a, levin_dim b);
levin_dim size_divide(lowering *self, levin_dim a, levin_dim b);
/* The product of the sizes of the axes from `first` to before `end`. */
levin_dim size_product(lowering *self, const levin_shape *shape, int32_t first, int32_t end);

/* Absent if it has an unbound symbol, or is no polynomial in the batch size and the length. */
term size_evaluate(lowering *self, const program_size *size);
/* Copies the name of the first unbound symbol in a size, and returns whether there is one. */
int size_unbound_symbol(lowering *self, const program_size *size, char name[MAX_SYMBOL]);
void size_bind(lowering *self, const char *name, term value);

/* LEVIN_F32, LEVIN_I64 or LEVIN_BOOL. */
int32_t declared_type(lowering *self, const program_value *value);
levin_shape declared_shape(lowering *self, const program_value *value);
int declared_empty(const program_value *value);

int same_sizes(const levin_shape *a, const levin_shape *b);

typedef struct sizes_text {
    char text[PROGRAM_MAX_RANK * 22 + 4];
} sizes_text;

/* Returns "[batch,length,32]". */
sizes_text format_sizes(int32_t rank, const levin_dim *sizes);

#endif
