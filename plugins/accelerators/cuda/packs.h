/* The host's side of kernels/packs.cuh. */
#ifndef LEVIN_CUDA_PACKS_H
#define LEVIN_CUDA_PACKS_H

#include "views.h"

#include <string.h>

/* The kernels count columns in 32 bits. */
enum { LONGEST_ROW = 1 << 30 };

/* The smallest team that leaves each thread at most `each` packs of a row. */
static inline row_teams teams_for(int64_t rows, int64_t columns, int64_t each, int32_t largest)
{
    int32_t team = 1;
    while (team < largest && team * each * PACK < columns)
        team *= 2;
    return (row_teams){rows, (int32_t)columns, team};
}

/* For kernels that hold the rows of a row-major view. */
static inline row_teams held_rows(const levin_view *view)
{
    const int64_t columns = view->rank ? view->shape[view->rank - 1] : 1;
    return teams_for(view_count(view) / columns, columns, HELD, BLOCK);
}

static inline int has_short_rows(const levin_view *view)
{
    return view->rank == 0 || view->shape[view->rank - 1] <= LONGEST_ROW;
}

/* The grid for for_each_team_row. */
static inline int64_t team_blocks(row_teams shape)
{
    return index_blocks(shape.rows * shape.team);
}

/* NULL for an absent view. */
static inline void *data_of(levin_view view)
{
    return view.type ? view.data : NULL;
}

static inline matrix matrix_of(levin_view view, int64_t stride)
{
    return (matrix){data_of(view), stride, view.type == LEVIN_BF16};
}

/* Checks an instruction's types against a signature such as "xf>xf", which has a letter for each
 * input and output: f for real, b for bf16, l for LEVIN_I64, e for either real or bf16, and x for
 * either but the same as the first input's. Any view may be absent. */
static inline int has_signature(const levin_instruction *instruction, const char *signature)
{
    const char *outputs = strchr(signature, '>') + 1;
    const uint32_t inputs = instruction->input_count;
    if (signature + inputs >= outputs || instruction->output_count > strlen(outputs))
        return 0;
    for (uint32_t i = 0; i < inputs + instruction->output_count; i++) {
        const int32_t type = instruction_view(instruction, i).type;
        const char letter = *(i < inputs ? signature + i : outputs + (i - inputs));
        const char *letters = type == LEVIN_F32    ? "fex"
                              : type == LEVIN_BF16 ? "bex"
                              : type == LEVIN_I64  ? "l"
                                                   : "";
        if (type &&
            (!strchr(letters, letter) || (letter == 'x' && type != instruction->inputs[0].type)))
            return 0;
    }
    return 1;
}

#endif
