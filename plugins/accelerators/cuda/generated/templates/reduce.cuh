/* A reduction of view 0 into view 1, over the first REDUCED_AXES axes.
 *
 * The terms of an output are dealt in turn to the grid's splits and to a split's lanes, and the
 * lanes' results are combined in a tree. With ALONG_ROWS a vector holds terms of one output, and
 * otherwise a term of WIDTH outputs. If there are several splits, each writes a partial result
 * (TO_PARTIALS), and a second launch reduces those (FROM_PARTIALS). */

/* As in instruction.h. */
#define SUM 1
#define PRODUCT 2
#define MINIMUM 4
#define LOGSUMEXP 5
#define ARGMAX 6
#define ARGMIN 7
#define FINDS_POSITION (REDUCTION == ARGMAX || REDUCTION == ARGMIN)
#define FINDS_LEAST (REDUCTION == MINIMUM || REDUCTION == ARGMIN)

#if INTEGERS
typedef i64 number;
typedef u64 wrapping;
#define WORST (FINDS_LEAST ? I64_MAX : I64_MIN)
#else
typedef f32 number, wrapping;
#define WORST (FINDS_LEAST ? F32_INFINITY : -F32_INFINITY)
#endif

/* What is known of some terms. */
typedef struct partial {
    number value;
#if FINDS_POSITION
    i64 position;
#elif REDUCTION == LOGSUMEXP
    f32 sum; /* Of exp(term - value). */
#endif
} partial;

DEVICE partial of_term(number term, i64 position)
{
    partial result = {term};
#if FINDS_POSITION
    result.position = position;
#elif REDUCTION == LOGSUMEXP
    result.sum = 1;
#endif
    return result;
}

/* Logsumexp counts this as a term of minus infinity, which adds nothing. */
DEVICE partial of_nothing(void)
{
    return of_term(REDUCTION == SUM ? 0 : REDUCTION == PRODUCT ? 1 : WORST, I64_MAX);
}

DEVICE int beats(number x, number y)
{
    return y == y && (x != x || (FINDS_LEAST ? x < y : x > y));
}

DEVICE void combine(partial *into, const partial *other)
{
#if REDUCTION == SUM
    into->value = (number)((wrapping)into->value + (wrapping)other->value);
#elif REDUCTION == PRODUCT
    into->value = (number)((wrapping)into->value * (wrapping)other->value);
#elif FINDS_POSITION
    if (other->position < into->position ? !beats(into->value, other->value)
                                         : beats(other->value, into->value))
        *into = *other;
#else
    const int replaces = beats(other->value, into->value);
#if REDUCTION == LOGSUMEXP
    const f32 ratio = other->value == into->value ? 1 : expf(-fabsf(other->value - into->value));
    into->sum = replaces ? other->sum + into->sum * ratio : into->sum + other->sum * ratio;
#endif
    into->value = replaces ? other->value : into->value;
#endif
}

DEVICE TYPE_1 finish(const partial *total)
{
#if TO_PARTIALS
    return *total;
#elif FINDS_POSITION
    return total->position;
#elif REDUCTION == LOGSUMEXP
    return NARROW(TYPE_1, fabsf(total->value) < F32_INFINITY ? total->value + logf(total->sum)
                                                             : total->value);
#else
    return NARROW(TYPE_1, total->value);
#endif
}

typedef VECTOR_OF(TYPE_0) vector;

enum { BATCH = 4 };

/* Folds `count` vectors, at most BATCH. All are loaded first, so that their latencies overlap. */
DEVICE void fold_batch(const arguments *a, const TYPE_0 *x, counter first, counter step, int count,
                       int aligned, partial *results)
{
    vector terms[BATCH];
    EACH (n, count) {
        i64 offsets[VIEWS] = {0};
        locate(a, 0, REDUCED_AXES, first + n * step, offsets);
        if (aligned)
            terms[n] = AS(const vector, x + offsets[0]);
        else
            EACH (i, WIDTH)
                terms[n].at[i] = x[offsets[0] + i];
    }
    EACH (n, count)
        EACH (i, WIDTH) {
#if FROM_PARTIALS
            const partial term = terms[n].at[i];
#else
            const counter item = first + n * step;
            const partial term =
                of_term(WIDEN(TYPE_0, terms[n].at[i]), ALONG_ROWS ? item * WIDTH + i : item);
#endif
            combine(&results[i], &term);
        }
}

DEVICE void fold(const arguments *a, const TYPE_0 *x, counter item, counter step, partial *results)
{
    const counter count = count_items(a, 0, REDUCED_AXES);
    const int aligned = WIDTH == 1 || IS_ALIGNED(x);
    for (; aligned && item + (BATCH - 1) * step < count; item += BATCH * step)
        fold_batch(a, x, item, step, BATCH, 1, results);
    for (; item < count; item += step)
        fold_batch(a, x, item, step, 1, aligned, results);
}

enum { OUTPUTS = ALONG_ROWS ? 1 : WIDTH };

/* Scalar 0 is the number of lanes, a power of two. Scalar 1 is the distance between splits. */
KERNEL(reduce)
{
    __shared__ partial parts[OUTPUTS][BLOCK];
    const u32 lanes = (u32)a.scalars[0].as_i64, items = BLOCK / lanes;
    const u32 lane = ALONG_ROWS ? threadIdx.x % lanes : threadIdx.x / items;
    const counter item =
        (counter)blockIdx.x * items + (ALONG_ROWS ? threadIdx.x / lanes : threadIdx.x % items);
    const int present = item < count_items(&a, REDUCED_AXES, AXES);
    i64 offsets[VIEWS] = {0};
    partial results[WIDTH];
    EACH (i, WIDTH)
        results[i] = of_nothing();
    if (present) {
        locate(&a, REDUCED_AXES, AXES, item, offsets);
        const TYPE_0 *x = (const TYPE_0 *)a.data[0] + offsets[0];
        fold(&a, x, blockIdx.y * lanes + lane, gridDim.y * lanes, results);
        EACH (i, WIDTH - OUTPUTS)
            combine(&results[0], &results[i + 1]);
    }
    for (u32 half = lanes / 2; half; half /= 2) {
        if (present && lane >= half && lane < 2 * half)
            EACH (i, OUTPUTS)
                parts[i][threadIdx.x] = results[i];
        __syncthreads();
        if (present && lane < half)
            EACH (i, OUTPUTS)
                combine(&results[i], &parts[i][threadIdx.x + half * (ALONG_ROWS ? 1 : items)]);
    }
    if (!present || lane)
        return;
    TYPE_1 *y = (TYPE_1 *)a.data[1] + offsets[1] + blockIdx.y * a.scalars[1].as_i64;
    EACH (i, OUTPUTS)
        y[i * (a.axes[REDUCED_AXES].strides[1] / WIDTH)] = finish(&results[i]);
}
