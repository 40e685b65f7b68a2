/* One pass of a stable merge sort of view 0 into view 1, along axis 0. The other axes count the
 * lines. View 0 has sorted runs whose length is scalar 0, and scalar 1 of them become one.
 *
 * A thread takes one element, and finds its place by a binary search in each of the other runs. */

/* An integer that sorts as the real does, with both zeros equal and NaN last. */
DEVICE i64 key_f32(f32 x)
{
    const i64 size = __float_as_uint(x) & 0x7fffffffu;
    return x != x ? I64_MAX : x < 0 ? -size : size;
}

#define key_i64(x) (x)
#define key_sort_item(x) (x).key
#define KEY(i) JOIN(key_, TYPE_0)(x[(i)*a.axes[0].strides[0]])

KERNEL(merge)
{
    if (thread_number() >= count_items(&a, 0, AXES))
        return;
    const counter length = (counter)a.axes[0].size, line = divide(thread_number(), &a.axes[0]);
    const counter mine = thread_number() - line * length, run = (counter)a.scalars[0].as_i64;
    const counter merged = (counter)MIN(a.scalars[0].as_i64 * a.scalars[1].as_i64, (i64)length);
    const counter first = mine / merged * merged, end = MIN(first + merged, length);
    i64 offsets[VIEWS] = {0};
    locate(&a, 1, AXES, line, offsets);
    const TYPE_0 *x = (const TYPE_0 *)a.data[0] + offsets[0];
    const i64 key = KEY(mine);

    counter place = first;
    for (counter begin = first; begin < end; begin += run) {
        counter low = begin, high = MIN(begin + run, end);
        if (low <= mine && mine < high)
            low = high = mine;
        while (low < high) {
            const counter middle = low + (high - low) / 2;
            const i64 other = KEY(middle);
            if (other < key || (other == key && middle < mine))
                low = middle + 1;
            else
                high = middle;
        }
        place += low - begin;
    }

    sort_item item = {key, (i64)mine};
#if FROM_ITEMS
    item.position = x[mine * a.axes[0].strides[0]].position;
#endif
    TYPE_1 *y = (TYPE_1 *)a.data[1] + offsets[1] + place * a.axes[0].strides[1];
#if TO_ITEMS
    *y = item;
#else
    *y = item.position;
#endif
}
