#include "plugins/accelerators/cpu/nest.h"

nest_run run_first(const loop_nest *nest, cpu_range range, int64_t most)
{
    nest_run run = {.position = range.begin, .end = range.end, .most = most};
    if (range.begin >= range.end)
        return run;
    int64_t rest = range.begin;
    for (int axis = 0; rest > 0; axis++) {
        run.index[axis] = rest % nest->shape[axis];
        rest /= nest->shape[axis];
        for (int view = 0; view < RUN_VIEWS; view++)
            run.offsets[view] += run.index[axis] * nest->strides[view][axis];
    }
    run.length = min_i64(min_i64(most, range.end - range.begin), nest->shape[0] - run.index[0]);
    return run;
}
