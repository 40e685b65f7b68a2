/* How a kernel reports bad data. The record is in the host's memory, so the host can look at it
 * without waiting for the GPU. Generated kernels include this text too. */
#ifndef LEVIN_CUDA_FAULT_H
#define LEVIN_CUDA_FAULT_H

enum { FAULT_INDEX = 1, FAULT_DIVISION };

typedef struct fault {
    long long kind, index, limit;
} fault;

#ifdef DEVICE
/* The first kernel's report stays, since later ones may follow from it. */
DEVICE void report_fault(volatile fault *to, int kind, long long index, long long limit)
{
    if (to->kind)
        return;
    to->index = index;
    to->limit = limit;
    __threadfence_system();
    to->kind = kind;
}

/* Reports an index that is not from 0 to limit - 1. */
DEVICE int check_index(volatile fault *to, long long index, long long limit)
{
    if (index >= 0 && index < limit)
        return 1;
    report_fault(to, FAULT_INDEX, index, limit);
    return 0;
}
#endif

#endif
