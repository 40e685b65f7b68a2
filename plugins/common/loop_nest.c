#include "plugins/common/loop_nest.h"

/* A broadcast axis sorts as the outermost. */
static int64_t sort_key(const levin_view *view, int axis)
{
    return view->strides[axis] ? view->strides[axis] : INT64_MAX;
}

/* Whether `axis` of the views continues the nest's outermost axis in each of them. */
static int continues(const loop_nest *nest, const levin_view *const *views, int axis)
{
    const int last = nest->rank - 1;
    for (int view = 0; view < nest->views; view++)
        if (views[view]->strides[axis] != nest->shape[last] * nest->strides[view][last])
            return 0;
    return 1;
}

void nest_build(loop_nest *nest, const levin_view *const *views, int count, uint32_t axes)
{
    const levin_view *first = views[0];
    int sorted[LEVIN_MAX_AXES], rank = 0;
    for (int axis = first->rank - 1; axis >= 0; axis--) {
        if (first->shape[axis] == 1 || !(axes >> axis & 1))
            continue;
        int at = rank++;
        for (; at > 0 && sort_key(first, sorted[at - 1]) > sort_key(first, axis); at--)
            sorted[at] = sorted[at - 1];
        sorted[at] = axis;
    }

    *nest = (loop_nest){.views = count, .count = 1};
    for (int axis = 0; axis < LEVIN_MAX_AXES; axis++)
        nest->shape[axis] = 1;
    for (int view = 0; view < count; view++)
        nest->strides[view][0] = 1;
    for (const int *axis = sorted; axis < sorted + rank; axis++) {
        if (!nest->rank || !continues(nest, views, *axis)) {
            for (int view = 0; view < count; view++)
                nest->strides[view][nest->rank] = views[view]->strides[*axis];
            nest->rank++;
        }
        nest->shape[nest->rank - 1] *= first->shape[*axis];
        nest->count *= first->shape[*axis];
    }
}

static void swap(int64_t *values, int first, int second)
{
    const int64_t saved = values[first];
    values[first] = values[second];
    values[second] = saved;
}

void nest_swap_axes(loop_nest *nest, int first, int second)
{
    swap(nest->shape, first, second);
    for (int view = 0; view < nest->views; view++)
        swap(nest->strides[view], first, second);
}
