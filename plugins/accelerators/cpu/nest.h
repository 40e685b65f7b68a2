/* Walks a loop nest in runs. */
#ifndef LEVIN_CPU_NEST_H
#define LEVIN_CPU_NEST_H

#include "plugins/accelerators/cpu/threads.h"
#include "plugins/common/loop_nest.h"

enum { RUN_VIEWS = 3 };

/* Consecutive elements along the innermost axis of a nest of at most RUN_VIEWS views:
 *
 *   for (nest_run run = run_first(nest, range, most); run.length; run_next(nest, &run)) */
typedef struct nest_run {
    int64_t length;
    int64_t offsets[RUN_VIEWS];
    int64_t position; /* Of its first element, counted over the whole nest. */
    int64_t end, most;
    int64_t index[LEVIN_MAX_AXES];
} nest_run;

/* The first run of the elements in `range`. No run is longer than `most`. */
nest_run run_first(const loop_nest *nest, cpu_range range, int64_t most);

static inline void run_next(const loop_nest *nest, nest_run *run)
{
    run->position += run->length;
    int64_t step = run->length;
    for (int axis = 0; axis < nest->rank; axis++, step = 1) {
        const int wraps = run->index[axis] + step == nest->shape[axis];
        if (wraps)
            step = -run->index[axis];
        run->index[axis] += step;
        for (int view = 0; view < RUN_VIEWS; view++)
            run->offsets[view] += step * nest->strides[view][axis];
        if (!wraps)
            break;
    }
    run->length =
        min_i64(min_i64(run->most, run->end - run->position), nest->shape[0] - run->index[0]);
}

#endif
