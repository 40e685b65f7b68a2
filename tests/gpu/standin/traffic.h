/* Counts the bytes of device memory that each call moves, from its arguments.
 *
 * An operand counts once for each pass that the call makes over it, and so does scratch memory.
 * What a pass reads again from the caches does not: a broadcast operand, a product's tiles, or
 * the pixels that windows share. Where the data decides, as in a gather, the count is the most.
 *
 * STANDIN_TRACE names a file that gets a line whenever a call runs, from a CUDA graph or not: its
 * name, and the bytes that it reads and writes. With the quirk watch_pages, two more numbers follow
 * that are measured: the bytes of the pages that it read before writing, and that it wrote. */
#pragma once

#include "threads.h"

namespace standin
{

struct traffic {
    std::string name;
    int64_t read = 0, written = 0;
};

/* The task, which must not wait for another rank, with its line in the trace. */
work counted(const traffic &moved, work task);

inline void enqueue(CUstream stream, const traffic &moved, work task)
{
    enqueue(stream, counted(moved, std::move(task)));
}

/* Counts a launch, from its arguments and its grid. */
using counter = std::function<traffic(const void *arguments, coordinates grid)>;
/* For the plugin's own kernel of that name. */
counter kernel_counter(const std::string &name);

/* The number of distinct elements in a strided tensor. */
template <typename Sizes> int64_t distinct(const Sizes &shape, const Sizes &strides)
{
    int64_t count = 1;
    for (size_t axis = 0; axis < std::size(shape); axis++)
        count *= strides[axis] ? shape[axis] : 1;
    return count;
}

} // namespace standin
