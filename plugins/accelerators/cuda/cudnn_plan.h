/* cuDNN's backend API, which is loaded when a model first needs it.
 *
 * A call is described to cuDNN once, as a graph of operations. Its heuristics rank the engines that
 * can run the graph, and the first that is deterministic and keeps the precision becomes the call's
 * plan. None is chosen by timing, so every run picks the same. */
#ifndef LEVIN_CUDA_CUDNN_PLAN_H
#define LEVIN_CUDA_CUDNN_PLAN_H

#include "views.h"

#include <cudnn.h>

enum { CUDNN_CALL_VIEWS = 13, CUDNN_ALIGNMENT = 16 };

typedef struct cudnn_graph cudnn_graph;
typedef cudnnBackendDescriptor_t descriptor;

typedef struct cudnn_call cudnn_call;
struct cudnn_call {
    /* Adds the operations. They may depend on the other members, but not on any data. */
    void (*describe)(cudnn_graph *graph, const cudnn_call *call);
    int16_t code, causal;
    uint32_t outputs; /* Bit i for view i. */
    levin_window window;
    int64_t most_workspace;
    /* Any may be absent. One of rank 0 is a float in the host's memory. Those after the first
     * STAGING_SLOTS must be aligned to CUDNN_ALIGNMENT. */
    levin_view views[CUDNN_CALL_VIEWS];
};

/* Can be called again, and then gives the same answer. */
levin_status cudnn_open(gpu *self, levin_error *error);
/* Such as 91900 for 9.19.0. */
size_t cudnn_version(const gpu *self);
/* Returns NULL, or leaving the outputs as they were, the name of cuDNN's reason for refusing the
 * call. */
const char *cudnn_run(gpu *self, const cudnn_call *call);

/* For `describe`. After a refusal these do nothing. */

typedef struct cudnn_attribute {
    cudnnBackendAttributeName_t name;
    cudnnBackendAttributeType_t type;
    int64_t count;
    const void *values;
} cudnn_attribute;

// NOLINTBEGIN(bugprone-macro-parentheses): `c_type` is a type.
#define ATTRIBUTE(name, type, c_type, value)                                                       \
    {                                                                                              \
        CUDNN_ATTR_##name, CUDNN_TYPE_##type, 1, (c_type[])                                        \
        {                                                                                          \
            value                                                                                  \
        }                                                                                          \
    }
// NOLINTEND(bugprone-macro-parentheses)
#define LINK(name, value) ATTRIBUTE(name, BACKEND_DESCRIPTOR, descriptor, value)
#define INTEGERS(name, count, values)                                                              \
    {                                                                                              \
        CUDNN_ATTR_##name, CUDNN_TYPE_INT64, count, values                                         \
    }
/* DESCRIBE(graph, MATMUL, attributes...) gives a finalised descriptor, which the plan owns. */
#define DESCRIBE(graph, kind, ...)                                                                 \
    cudnn_describe(graph, CUDNN_BACKEND_##kind##_DESCRIPTOR, (cudnn_attribute[]){__VA_ARGS__, {0}})

/* The attributes end with the first whose count is 0. */
descriptor cudnn_describe(cudnn_graph *graph, cudnnBackendDescriptorType_t kind,
                          const cudnn_attribute *attributes);
void cudnn_add_operation(cudnn_graph *graph, descriptor added);
/* The tensor for one of the call's views. */
descriptor cudnn_argument(cudnn_graph *graph, int index);
/* An intermediate result, which is never stored. Only the layout's shape and strides count. */
descriptor cudnn_virtual(cudnn_graph *graph, cudnnDataType_t type, const levin_view *layout);

#endif
