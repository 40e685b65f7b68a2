/* table[index] += values, along the last axis and without atomics. The table has stride 0 along
 * that axis, and its true size and stride are scalars 0 and 1. The other axes count lines of
 * vectors, and a vector's elements have one index.
 *
 * Unless the index is SORTED, a thread adds a whole line. A sorted index is made of sort_items, and
 * the thread of the first item with some key adds all that have it. So that a frequent key does not
 * hold up the rest, an earlier launch with SUMS_CHUNKS sums each aligned CHUNK of items that has
 * only one key. Scalar 2 is the distance between those sums. */

enum { VALUES, INDEX, TABLE, CHUNK_SUMS };
#define ALONG a.axes[AXES - 1]

#if INTEGERS
typedef u64 number;
#else
typedef f32 number;
#endif
typedef VECTOR_OF(number) vector;

DEVICE void add(vector *sum, const number *from, int aligned)
{
    vector terms;
    if (aligned)
        terms = AS(const vector, from);
    else
        EACH (i, WIDTH)
            terms.at[i] = from[i];
    EACH (i, WIDTH)
        sum->at[i] += terms.at[i];
}

DEVICE void store(number *to, const vector *sum)
{
    if (IS_ALIGNED(to))
        AS(vector, to) = *sum;
    else
        EACH (i, WIDTH)
            to[i] = sum->at[i];
}

#if !SORTED

KERNEL(scatter)
{
    if (thread_number() >= count_items(&a, 0, AXES - 1))
        return;
    i64 offsets[VIEWS] = {0};
    locate(&a, 0, AXES - 1, thread_number(), offsets);
    for (i64 i = 0; i < ALONG.size; i++) {
        const i64 index = ((const i64 *)a.data[INDEX])[offsets[INDEX] + i * ALONG.strides[INDEX]];
        if (!check_index(a.fault, index, a.scalars[0].as_i64))
            return;
        const number *from = (number *)a.data[VALUES] + offsets[VALUES] + i * ALONG.strides[VALUES];
        number *to = (number *)a.data[TABLE] + offsets[TABLE] + index * a.scalars[1].as_i64;
        vector sum = {{0}};
        add(&sum, to, IS_ALIGNED(to));
        add(&sum, from, IS_ALIGNED(from));
        store(to, &sum);
    }
}

#else

DEVICE void add_items(vector *sum, const number *values, i64 stride, const sort_item *items,
                      counter begin, counter end)
{
    if (IS_ALIGNED(values)) {
        UNROLL_4
        for (counter i = begin; i < end; i++)
            add(sum, values + items[i].position * stride, 1);
    } else {
        for (counter i = begin; i < end; i++)
            add(sum, values + items[i].position * stride, 0);
    }
}

/* The end of the items that have the key of items[begin]. Most keys are rare, so the search first
 * doubles its step. */
DEVICE counter end_of_key(const sort_item *items, counter begin, counter length)
{
    const i64 key = items[begin].key;
    counter last = begin, step = 1;
    for (; last + step < length && items[last + step].key == key; step *= 2)
        last += step;
    while (step /= 2)
        if (last + step < length && items[last + step].key == key)
            last += step;
    return last + 1;
}

KERNEL(scatter)
{
    const counter lines = count_items(&a, 0, AXES - 1), length = (counter)ALONG.size;
    const counter number_along = thread_number() / lines;
    if (number_along >= (SUMS_CHUNKS ? length / CHUNK : length))
        return;
    i64 offsets[VIEWS] = {0};
    locate(&a, 0, AXES - 1, thread_number() - number_along * lines, offsets);
    const sort_item *items = (const sort_item *)a.data[INDEX] + offsets[INDEX];
    const number *values = (const number *)a.data[VALUES] + offsets[VALUES];
    number *chunk_sums = (number *)a.data[CHUNK_SUMS] + offsets[CHUNK_SUMS];
    const counter begin = SUMS_CHUNKS ? number_along * CHUNK : number_along;
    const i64 key = items[begin].key;
    vector sum = {{0}};
#if SUMS_CHUNKS
    if (items[begin + CHUNK - 1].key != key)
        return;
    add_items(&sum, values, ALONG.strides[VALUES], items, begin, begin + CHUNK);
    store(chunk_sums + number_along * a.scalars[2].as_i64, &sum);
#else
    if ((begin && items[begin - 1].key == key) || !check_index(a.fault, key, a.scalars[0].as_i64))
        return;
    number *to = (number *)a.data[TABLE] + offsets[TABLE] + key * a.scalars[1].as_i64;
    add(&sum, to, IS_ALIGNED(to));
    const counter end = end_of_key(items, begin, length);
    const counter head_end = MIN((begin + CHUNK - 1) / CHUNK * CHUNK, end);
    add_items(&sum, values, ALONG.strides[VALUES], items, begin, head_end);
    UNROLL_4
    for (counter chunk = head_end / CHUNK; chunk < end / CHUNK; chunk++)
        add(&sum, chunk_sums + chunk * a.scalars[2].as_i64, 1);
    if (head_end < end)
        add_items(&sum, values, ALONG.strides[VALUES], items, end / CHUNK * CHUNK, end);
    store(to, &sum);
#endif
}

#endif
