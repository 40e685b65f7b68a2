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

/* y = a b + c, for views of [matrices, rows, columns]. a and b have one type, which is y's unless y
 * is real. c has y's type, and is absent, laid out like y, or one dense row. Returns 0, having
 * queued nothing, if cuBLASLt has no algorithm. */
int gemm(gpu *self, const levin_view *y, const levin_view *a, const levin_view *b,
         const levin_view *c);

#endif
