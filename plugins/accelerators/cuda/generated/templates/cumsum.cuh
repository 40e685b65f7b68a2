/* Running sums of view 0 into view 1, along axis 0. The other axes count the lines.
 *
 * Each of a line's lanes sums one segment, and then runs over it again from the sum of the earlier
 * segments. Reals are summed in doubles, as on the CPU. */

#if INTEGERS
typedef u64 total;
#else
typedef f64 total;
#endif

/* Scalar 0 is the number of lanes, a power of two. Scalar 1 is the length of a segment. */
KERNEL(cumsum)
{
    __shared__ total sums[BLOCK];
    const u32 lanes = (u32)a.scalars[0].as_i64, lane = threadIdx.x % lanes;
    const counter line = (counter)blockIdx.x * (BLOCK / lanes) + threadIdx.x / lanes;
    const i64 begin = lane * a.scalars[1].as_i64;
    const i64 end =
        line < count_items(&a, 1, AXES) ? MIN(begin + a.scalars[1].as_i64, a.axes[0].size) : 0;
    i64 offsets[VIEWS] = {0};
    locate(&a, 1, AXES, line, offsets);
    const TYPE_0 *x = (const TYPE_0 *)a.data[0] + offsets[0];
    TYPE_1 *y = (TYPE_1 *)a.data[1] + offsets[1];

    total sum = 0;
    for (i64 i = begin; i < end && lane + 1 < lanes; i++)
        sum += (total)x[i * a.axes[0].strides[0]];
    sums[threadIdx.x] = sum;
    __syncthreads();
    sum = 0;
    for (u32 earlier = threadIdx.x - lane; earlier < threadIdx.x && begin < end; earlier++)
        sum += sums[earlier];
    for (i64 i = begin; i < end; i++) {
        sum += (total)x[i * a.axes[0].strides[0]];
        y[i * a.axes[0].strides[1]] = (TYPE_1)sum;
    }
}
