/* The three ways to compute attention. attention.c chooses among them. */
#ifndef LEVIN_CUDA_ATTENTION_H
#define LEVIN_CUDA_ATTENTION_H

#include "views.h"

/* Either instruction's views. Forward, the gradients are absent. */
typedef struct attention {
    levin_view q, k, v, mask, y, log_sums;
    levin_view dy, dq, dk, dv;
    float *query_terms; /* Backward in bf16: scratch memory, of two floats for each query. */
    int causal;
    float scale;
} attention;

/* Whether each row of a bf16 view starts and ends a multiple of 16 bytes from the first. */
static inline int has_aligned_rows(const levin_view *view)
{
    int64_t elements = view->shape[3];
    for (int32_t axis = 0; axis < 3; axis++)
        elements |= view->shape[axis] > 1 ? view->strides[axis] : 0;
    return elements % 8 == 0;
}

/* For real views. The backward pass needs neither y nor the logs, which may be absent forward. */
void attend_by_products(gpu *self, const attention *given);
/* For bf16 views. Returns 0 unless cuDNN has a deterministic engine. */
int attend_by_cudnn(gpu *self, const attention *given);

#endif
