/* Loop nests over strided views of one shape.
 *
 * A nest drops the axes of size 1, sorts the rest by the first view's strides, and merges
 * neighbours that every view steps through evenly. Dense views thus become one long loop. */
#ifndef LEVIN_COMMON_LOOP_NEST_H
#define LEVIN_COMMON_LOOP_NEST_H

#include <levin/instruction.h>

#define ALL_AXES UINT32_MAX

/* Axes are innermost first. Those past `rank` have size 1. */
typedef struct loop_nest {
    int rank, views;
    int64_t count;
    int64_t shape[LEVIN_MAX_AXES];
    int64_t strides[LEVIN_MAX_VIEWS][LEVIN_MAX_AXES];
} loop_nest;

/* The nest over those axes of the first view's shape whose bits are set in `axes`. */
void nest_build(loop_nest *nest, const levin_view *const *views, int count, uint32_t axes);
void nest_swap_axes(loop_nest *nest, int first, int second);

#endif
