/* Runs a grid of CUDA threads on one host thread, each with a stack of its own. */
#pragma once

#include "standin.h"

struct coordinates {
    unsigned x, y;
};

extern coordinates threadIdx, blockIdx, gridDim;

namespace standin
{

void run_grid(coordinates grid, unsigned threads, size_t shared_bytes,
              const std::function<void()> &kernel);

/* What a kernel's threads may call. */

void block_barrier();
uint16_t *shared_memory();
bool is_shared(const void *pointer, size_t bytes);
/* This thread's copies that have been started, and not yet waited for. */
std::vector<std::pair<void *, const void *>> &copies_under_way();

struct lane_value {
    alignas(8) char bytes[32];
};

/* A warp barrier that returns every lane's value. */
const lane_value *warp_exchange(const void *mine, size_t bytes);

} // namespace standin
