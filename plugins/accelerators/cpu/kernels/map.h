/* The interpreter of element-wise programs.
 *
 * The loop nest is cut into tiles of at most TILE_ELEMENTS. For each tile, the interpreter loads
 * the inputs into registers, applies each step to whole registers, and stores the results. A
 * register is a dense array in the L1 cache, so memory is read and written once, and choosing a
 * step's function costs one call for hundreds of elements. Where a tile is dense in a view, the
 * view's own memory serves as the register.
 *
 * Registers hold floats, doubles, int64_t, or booleans as 32-bit masks. */
#ifndef LEVIN_CPU_MAP_H
#define LEVIN_CPU_MAP_H

#include "plugins/accelerators/cpu/kernels/kernels.h"

#define map_function_find PER_ISA(map_function_find)
#define tile_load PER_ISA(tile_load)
#define tile_store PER_ISA(tile_store)
#define tile_positions PER_ISA(tile_positions)

enum { TILE_ELEMENTS = 512, TILE_AXES = 3 };

/* The registers of one step. The result may be one of the arguments. */
typedef struct map_operands {
    void *result;
    const void *a, *b, *c;
    int64_t count;
    uint64_t key; /* For LEVIN_FN_UNIFORM. */
} map_operands;

/* Returns 0 if an integer was divided by zero. */
typedef int (*map_function)(const map_operands *operands);

/* The function that computes steps[index], or NULL if it has none for those types. */
map_function map_function_find(const levin_step *steps, uint32_t index);

/* A tile of one view. Its axes are columns, rows and planes. */
typedef struct view_tile {
    void *data;
    int32_t type;
    const int64_t *shape, *strides;
} view_tile;

void tile_load(void *to, const view_tile *from);
void tile_store(const view_tile *to, const void *from);
/* Writes `start` plus each element's offset. */
void tile_positions(int64_t *to, const view_tile *from, uint64_t start);

#endif
