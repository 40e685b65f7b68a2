/* values = table[index]. The table has stride 0 along the indexed axis, whose true size and stride
 * are scalars 0 and 1. A thread takes one vector, whose elements have one index. */

enum { VALUES, INDEX, TABLE };

typedef VECTOR_OF(TYPE_0) vector;

KERNEL(gather)
{
    if (thread_number() >= count_items(&a, 0, AXES))
        return;
    i64 offsets[VIEWS] = {0};
    locate(&a, 0, AXES, thread_number(), offsets);
    const i64 index = ((const i64 *)a.data[INDEX])[offsets[INDEX]];
    TYPE_0 *to = (TYPE_0 *)a.data[VALUES] + offsets[VALUES];
    if (!check_index(a.fault, index, a.scalars[0].as_i64)) {
        EACH (i, WIDTH)
            to[i] = 0;
        return;
    }
    const TYPE_0 *from =
        (const TYPE_0 *)a.data[TABLE] + offsets[TABLE] + index * a.scalars[1].as_i64;
    if (IS_ALIGNED(from) && IS_ALIGNED(to))
        AS(vector, to) = AS(const vector, from);
    else
        EACH (i, WIDTH)
            to[i] = from[i];
}
