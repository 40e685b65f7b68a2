#include "core/compiler/ir/dim.h"

#include <inttypes.h>
#include <levin/random.h>
#include <string.h>

enum { POWERS = 4, TERMS = POWERS * POWERS, BUCKETS = 1024 };

/* Term i * POWERS + j is the coefficient of B^i T^j. */
typedef struct polynomial {
    int64_t terms[TERMS];
} polynomial;

typedef struct entry {
    polynomial value;
    uint32_t next; /* In its bucket, plus one. */
} entry;

struct dim_table {
    entry *entries;
    uint32_t count;
    uint32_t buckets[BUCKETS]; /* The first entry, plus one. */
};

__attribute__((noreturn)) static void too_large(ir_context *context)
{
    ir_throw(context, LEVIN_INVALID,
             "a tensor is too large for any machine's memory. Check the model's sizes.");
}

static polynomial expand(const ir_context *context, levin_dim size)
{
    if (!levin_dim_is_symbolic(size))
        return (polynomial){{size}};
    return context->dims->entries[size - INT64_MIN].value;
}

/* The highest term that is not 0, or else term 0. */
static int leading_term(const polynomial *value)
{
    int term = TERMS - 1;
    while (term > 0 && value->terms[term] == 0)
        term--;
    return term;
}

static levin_dim intern(ir_context *context, const polynomial *value)
{
    if (leading_term(value) == 0) {
        if (levin_dim_is_symbolic(value->terms[0]))
            too_large(context);
        return value->terms[0];
    }
    uint64_t hash = 0;
    for (int term = 0; term < TERMS; term++)
        hash = hash * 1000003 + (uint64_t)value->terms[term];
    struct dim_table *table = context->dims;
    uint32_t *bucket = &table->buckets[levin_random_mix(hash) % BUCKETS];
    for (uint32_t at = *bucket; at; at = table->entries[at - 1].next)
        if (memcmp(&table->entries[at - 1].value, value, sizeof *value) == 0)
            return INT64_MIN + (at - 1);
    table->entries =
        ir_extend(context, &context->pool, table->entries, table->count, sizeof(entry));
    table->entries[table->count] = (entry){*value, *bucket};
    *bucket = ++table->count;
    return INT64_MIN + (table->count - 1);
}

void dim_table_create(ir_context *context)
{
    context->dims = ir_allocate(context, &context->pool, 1, sizeof *context->dims);
    intern(context, &(polynomial){{[POWERS] = 1}}); /* LEVIN_DIM_BATCH. */
    intern(context, &(polynomial){{[1] = 1}});      /* LEVIN_DIM_LENGTH. */
}

bool dim_is_valid(const ir_context *context, levin_dim size)
{
    return !levin_dim_is_symbolic(size) || size - INT64_MIN < context->dims->count;
}

/* sum += factor * (the powers of `term`) * value. Returns false on overflow. */
static bool add_multiple(polynomial *sum, int64_t factor, int term, const polynomial *value)
{
    for (int from = 0; from < TERMS && factor != 0; from++) {
        if (value->terms[from] == 0)
            continue;
        int64_t product;
        if (from % POWERS + term % POWERS >= POWERS || from + term >= TERMS ||
            __builtin_mul_overflow(factor, value->terms[from], &product) ||
            __builtin_add_overflow(sum->terms[from + term], product, &sum->terms[from + term]))
            return false;
    }
    return true;
}

static levin_dim combine(ir_context *context, levin_dim a, int64_t sign, levin_dim b)
{
    polynomial sum = expand(context, a);
    const polynomial other = expand(context, b);
    if (!add_multiple(&sum, sign, 0, &other))
        too_large(context);
    return intern(context, &sum);
}

levin_dim dim_add(ir_context *context, levin_dim a, levin_dim b)
{
    return b == 0 ? a : combine(context, a, 1, b);
}

levin_dim dim_subtract(ir_context *context, levin_dim a, levin_dim b)
{
    return combine(context, a, -1, b);
}

levin_dim dim_multiply(ir_context *context, levin_dim a, levin_dim b)
{
    if (a == 1 || b == 1)
        return a == 1 ? b : a;
    const polynomial left = expand(context, a), right = expand(context, b);
    polynomial product = {{0}};
    for (int term = 0; term < TERMS; term++)
        if (!add_multiple(&product, left.terms[term], term, &right))
            too_large(context);
    return intern(context, &product);
}

levin_dim dim_product(ir_context *context, int32_t count, const levin_dim *sizes)
{
    levin_dim product = 1;
    for (int32_t i = 0; i < count; i++)
        product = dim_multiply(context, product, sizes[i]);
    return product;
}

/* Long division, which cancels the highest term of the remainder each time. */
bool dim_divide(ir_context *context, levin_dim a, levin_dim b, levin_dim *quotient)
{
    const polynomial divisor = expand(context, b);
    const int lead = leading_term(&divisor);
    polynomial rest = expand(context, a), result = {{0}};
    if (b == 0)
        return false;
    for (int top = leading_term(&rest); rest.terms[top] != 0; top = leading_term(&rest)) {
        if (top < lead || top % POWERS < lead % POWERS || rest.terms[top] == INT64_MIN ||
            rest.terms[top] % divisor.terms[lead] != 0)
            return false;
        result.terms[top - lead] = rest.terms[top] / divisor.terms[lead];
        if (!add_multiple(&rest, -result.terms[top - lead], top - lead, &divisor))
            return false;
    }
    *quotient = intern(context, &result);
    return true;
}

bool dim_has_batch(const ir_context *context, levin_dim size)
{
    return levin_dim_is_symbolic(size) &&
           leading_term(&context->dims->entries[size - INT64_MIN].value) >= POWERS;
}

bool dim_has_length(const ir_context *context, levin_dim size)
{
    const polynomial value = expand(context, size);
    for (int term = 0; term < TERMS; term++)
        if (term % POWERS != 0 && value.terms[term] != 0)
            return true;
    return false;
}

int64_t dim_evaluate(const ir_context *context, levin_dim size, dim_values at)
{
    if (!levin_dim_is_symbolic(size))
        return size;
    if (size == LEVIN_DIM_BATCH)
        return at.batch;
    const int64_t *terms = context->dims->entries[size - INT64_MIN].value.terms;
    uint64_t total = 0;
    for (int batch = POWERS - 1; batch >= 0; batch--) {
        uint64_t row = 0;
        for (int length = POWERS - 1; length >= 0; length--)
            row = row * (uint64_t)at.length + (uint64_t)terms[batch * POWERS + length];
        total = total * (uint64_t)at.batch + row;
    }
    return (int64_t)total;
}

double dim_estimate(const ir_context *context, levin_dim size, dim_values at)
{
    if (!levin_dim_is_symbolic(size))
        return (double)size;
    const int64_t *terms = context->dims->entries[size - INT64_MIN].value.terms;
    double total = 0;
    for (int batch = POWERS - 1; batch >= 0; batch--) {
        double row = 0;
        for (int length = POWERS - 1; length >= 0; length--)
            row = row * (double)at.length + (double)terms[batch * POWERS + length];
        total = total * (double)at.batch + row;
    }
    return total;
}

static void append(dim_text *result, const char *piece)
{
    const size_t used = strlen(result->text);
    (void)snprintf(result->text + used, sizeof result->text - used, "%s", piece);
}

dim_text dim_format(const ir_context *context, levin_dim size)
{
    const polynomial value = expand(context, size);
    const int lead = leading_term(&value);
    dim_text result = {""};
    for (int term = lead; term >= 0; term--) {
        const int64_t coefficient = value.terms[term];
        if (coefficient == 0 && term != lead)
            continue;
        char number[24];
        (void)snprintf(number, sizeof number, "%" PRId64, coefficient);
        const bool implied = coefficient == 1 && term > 0;
        append(&result, term != lead && coefficient > 0 ? "+" : "");
        append(&result, implied ? "" : number);
        for (int factor = 0; factor < term / POWERS + term % POWERS; factor++) {
            append(&result, factor == 0 && implied ? "" : "*");
            append(&result, factor < term / POWERS ? "B" : "T");
        }
    }
    return result;
}

dim_text dim_format_list(const ir_context *context, int32_t count, const levin_dim *sizes)
{
    dim_text result = {"["};
    for (int32_t i = 0; i < count; i++) {
        const dim_text size = dim_format(context, sizes[i]);
        append(&result, i ? "," : "");
        append(&result, size.text);
    }
    append(&result, "]");
    return result;
}
