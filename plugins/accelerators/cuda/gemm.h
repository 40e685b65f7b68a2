/* Matrix products: gemm.c is one call of cuBLASLt, and matmul.c brings any product to such calls.
 */
#ifndef LEVIN_CUDA_GEMM_H
#define LEVIN_CUDA_GEMM_H

#include "views.h"

/* y = a b + c, as LEVIN_INSTRUCTION_MATMUL, but y's rows and matrices may lie any distance apart.
 */
void gpu_matmul(gpu *self, levin_view y, levin_view a, levin_view b, levin_view c);

levin_status cublas_open(gpu *self, levin_error *error);
void cublas_close(gpu *self);

/* y = a b + c, for views of [matrices, rows, columns]. */
typedef struct product {
    levin_view y, a, b; /* a and b have one type, which is y's unless y is real. */
    levin_view c;       /* Absent; or of y's type, and laid out like y or one dense row. */
    /* Absent; or, for one real y and no such row, [rows, 1] for the sums of a's rows or [1,
     * columns] for those of b's columns. */
    levin_view sums;
} product;

static inline int sums_rows(const product *given)
{
    return given->sums.shape[0] == given->y.shape[given->y.rank - 2] && given->sums.shape[1] == 1;
}

/* Returns 0, leaving y as it was, if cuBLASLt has no algorithm. */
int gemm(gpu *self, const product *given);

#endif
