/* The operations, and the functions that append them to a graph. Each family has a file, with its
 * shape rules, gradient rules and decompositions. The functions check their arguments, and follow
 * levin/tensor.h unless noted; but axes are never negative here.
 *
 * The files of this folder are one module: each one's rules are written in the others' operations.
 */
#ifndef LEVIN_CORE_OPS_H
#define LEVIN_CORE_OPS_H

#include "core/compiler/ir/layout.h"

/* source.c */

extern const ir_op op_external, op_empty, op_fill, op_position, op_random, op_by_mode;

/* A position's `flags`: what is added to it at run time, beside its layout's offset. */
enum {
    POSITION_FIRST_SAMPLE = 1, /* `integer` times the micro-batch's place in the global batch. */
    POSITION_STEP_SAMPLES,
    POSITION_PAST /* The tokens that are in the cache already. */
};

/* A row-major tensor in memory that the runtime provides. */
ir_value *ir_external(ir_graph *g, ir_storage storage, int32_t type, int32_t rank,
                      const levin_dim *shape);
/* Memory with no values yet, for `ir_update`. */
ir_value *ir_empty(ir_graph *g, int32_t type, int32_t rank, const levin_dim *shape, ir_order order);
ir_value *ir_real(ir_graph *g, double value);
ir_value *ir_integer(ir_graph *g, levin_dim value);
ir_value *ir_step_samples(ir_graph *g);
ir_value *ir_first_sample(ir_graph *g);
ir_value *ir_arange(ir_graph *g, levin_dim count);
/* Whether all elements are one real that is known now. */
bool ir_is_filled(const ir_value *x, double *value);
/* Each stream gives other numbers. */
ir_value *ir_uniform(ir_graph *g, ir_value *like, uint64_t stream);
/* The numbers of that stream at the positions `layout`, moved by `per_sample` for each sample that
 * precedes the micro-batch. */
ir_value *ir_uniform_at(ir_graph *g, const ir_layout *layout, int64_t per_sample, ir_order order,
                        uint64_t stream);
ir_value *ir_by_mode(ir_graph *g, ir_value *training, ir_value *evaluation);

/* view.c */

extern const ir_op op_reshape, op_slice, op_expand;

ir_value *ir_reshape(ir_graph *g, ir_value *x, int32_t rank, const levin_dim *shape);
ir_value *ir_reshape_as(ir_graph *g, ir_value *x, const ir_value *like);
ir_value *ir_unsqueeze(ir_graph *g, ir_value *x, int32_t axis);
/* Removes these axes, which have size 1. */
ir_value *ir_squeeze(ir_graph *g, ir_value *x, uint32_t axes);
ir_value *ir_permute(ir_graph *g, ir_value *x, ir_order axes);
ir_value *ir_swap_axes(ir_graph *g, ir_value *x, int32_t a, int32_t b);
ir_value *ir_slice(ir_graph *g, ir_value *x, int32_t axis, levin_dim start, levin_dim count,
                   int64_t step);
ir_value *ir_expand(ir_graph *g, ir_value *x, int32_t rank, const levin_dim *shape);
ir_value *ir_expand_as(ir_graph *g, ir_value *x, const ir_value *like);
ir_value *ir_detach(ir_graph *g, ir_value *x);
/* Another arrangement of the memory that starts with `x`. No later pass may change a layout. */
ir_value *ir_restride(ir_graph *g, ir_value *x, const ir_layout *layout);
/* The axis of a view's input that is the view's `axis`, index for index; or -1 if none is. */
int32_t ir_viewed_axis(ir_graph *g, const ir_node *view, int32_t axis);
/* The same view of `x`, which differs from that input in having `size` on that axis. */
ir_value *ir_view_like(ir_graph *g, const ir_node *view, ir_value *x, int32_t axis, levin_dim size);

/* elementwise.c */

extern const ir_op op_map, op_update;

enum { MAP_ORDERED = 1 }; /* The result is dense in `order`, whatever the inputs are. */
enum {
    UPDATE_ADDS = 1,
    UPDATE_FIRST = 2 /* The window has no values yet. */
};

/* The type in which arithmetic takes one that is only stored, such as LEVIN_I32. */
int32_t ir_wide_type(int32_t type);
ir_value *ir_cast(ir_graph *g, ir_value *x, int32_t type);
ir_value *ir_copy(ir_graph *g, ir_value *x, ir_order order);
/* `x` if it is dense in that order, or else such a copy. */
ir_value *ir_conform(ir_graph *g, ir_value *x, ir_order order);
ir_value *ir_unary(ir_graph *g, int32_t function, ir_value *x);
ir_value *ir_binary(ir_graph *g, int32_t function, ir_value *a, ir_value *b);
ir_value *ir_where(ir_graph *g, ir_value *condition, ir_value *a, ir_value *b);
/* The root of `window`, with `values` stored in the window or added to it. */
ir_value *ir_update(ir_graph *g, ir_value *window, ir_value *values, uint32_t flags);
ir_value *ir_concatenate(ir_graph *g, uint32_t count, ir_value *const *parts, int32_t axis);
ir_value *ir_slice_scatter(ir_graph *g, ir_value *x, ir_value *values, int32_t axis,
                           levin_dim start, levin_dim count, int64_t step);
/* Zeroes the elements whose `uniform` is below the probability, and scales up the rest. */
ir_value *ir_drop(ir_graph *g, ir_value *x, ir_value *uniform, double probability);
ir_value *ir_dropout(ir_graph *g, ir_value *x, double probability, uint64_t stream);
const char *ir_function_name(int32_t function);

/* derivatives.c: the gradient rule of op_map. */
void differentiate_map(ir_graph *g, const ir_node *node, ir_value *gradient);

static inline ir_value *ir_add(ir_graph *g, ir_value *a, ir_value *b)
{
    return ir_binary(g, LEVIN_FN_ADD, a, b);
}

static inline ir_value *ir_subtract(ir_graph *g, ir_value *a, ir_value *b)
{
    return ir_binary(g, LEVIN_FN_SUBTRACT, a, b);
}

static inline ir_value *ir_multiply(ir_graph *g, ir_value *a, ir_value *b)
{
    return ir_binary(g, LEVIN_FN_MULTIPLY, a, b);
}

static inline ir_value *ir_divide(ir_graph *g, ir_value *a, ir_value *b)
{
    return ir_binary(g, LEVIN_FN_DIVIDE, a, b);
}

static inline ir_value *ir_scale(ir_graph *g, ir_value *x, double factor)
{
    return ir_multiply(g, x, ir_real(g, factor));
}

static inline ir_value *ir_equals(ir_graph *g, ir_value *x, double value)
{
    return ir_binary(g, LEVIN_FN_EQUAL, x, ir_real(g, value));
}

/* reduce.c. Reduced axes stay, with size 1. */

extern const ir_op op_reduce;

ir_value *ir_reduce(ir_graph *g, int32_t reduction, ir_value *x, uint32_t axes);
ir_value *ir_mean(ir_graph *g, ir_value *x, uint32_t axes);
/* Of all elements, as a scalar. */
ir_value *ir_total(ir_graph *g, ir_value *x);
ir_value *ir_cumsum(ir_graph *g, ir_value *x, int32_t axis);
ir_value *ir_argsort(ir_graph *g, ir_value *x, int32_t axis);
ir_value *ir_softmax(ir_graph *g, ir_value *x, int32_t axis);

/* index.c */

ir_value *ir_gather(ir_graph *g, ir_value *x, int32_t axis, ir_value *index);
ir_value *ir_scatter_add(ir_graph *g, ir_value *x, int32_t axis, ir_value *index, ir_value *values);
/* The root of `window`, with the values added. They and the index have one shape. */
ir_value *ir_scatter_into(ir_graph *g, ir_value *window, int32_t axis, ir_value *index,
                          ir_value *values);
ir_value *ir_embedding(ir_graph *g, ir_value *indices, ir_value *table);

/* matmul.c */

ir_value *ir_matmul(ir_graph *g, ir_value *a, ir_value *b);
ir_value *ir_linear(ir_graph *g, ir_value *x, ir_value *weight, ir_value *bias);
/* The same, from primitives alone. */
ir_value *ir_linear_general(ir_graph *g, ir_value *x, ir_value *weight, ir_value *bias);

/* convolution.c. The functions that end in _general use primitives alone. */

typedef struct ir_convolution {
    ir_value *x, *weight, *bias;
    levin_window window;
    int32_t groups;
} ir_convolution;

ir_value *ir_convolve(ir_graph *g, const ir_convolution *convolution);
ir_value *ir_convolve_general(ir_graph *g, const ir_convolution *convolution);
ir_value *ir_convolve_transposed(ir_graph *g, const ir_convolution *convolution,
                                 const int64_t *output_padding);
/* `code` is LEVIN_OP_MAX_POOL or LEVIN_OP_AVERAGE_POOL. */
ir_value *ir_pool_windows(ir_graph *g, int32_t code, ir_value *x, const int64_t *size,
                          const levin_window *window);
ir_value *ir_pool_general(ir_graph *g, int32_t code, ir_value *x, const int64_t *size,
                          const levin_window *window);
/* A vector [C] as [C,1,...], to broadcast over an image of that rank. */
ir_value *ir_per_channel(ir_graph *g, ir_value *vector, int32_t rank);

/* pool.c */

extern const ir_op op_pool;

/* A pool layer as a composite, which may take bf16 and has a gradient of its own. */
ir_value *ir_pool_composite(ir_graph *g, int32_t code, ir_value *x, const int64_t *size,
                            const levin_window *window);

/* norm.c */

extern const ir_op op_norm, op_batch_norm;

/* A norm's optional input that is added to x, and its output for that sum. */
enum { NORM_ADDEND = 3, NORM_SUM };
/* A batch norm whose `function` is LEVIN_FN_RELU applies it, after adding this input if any. */
enum { BATCH_NORM_ADDEND = 3 };

/* `code` is LEVIN_OP_LAYER_NORM or LEVIN_OP_RMS_NORM. */
ir_value *ir_norm(ir_graph *g, int32_t code, ir_value *x, ir_value *weight, ir_value *bias,
                  double epsilon);
ir_value *ir_norm_general(ir_graph *g, int32_t code, ir_value *x, ir_value *weight, ir_value *bias,
                          double epsilon);

typedef struct ir_statistics {
    ir_value *mean, *variance;
} ir_statistics;

/* By the batch's own statistics, which it also gives. Their variance is the unbiased one. */
ir_value *ir_batch_norm(ir_graph *g, ir_value *x, ir_value *weight, ir_value *bias, double epsilon,
                        ir_statistics *statistics);
ir_value *ir_normalise_by(ir_graph *g, ir_value *x, ir_statistics statistics, ir_value *weight,
                          ir_value *bias, double epsilon);

/* attention.c */

typedef struct ir_attention {
    ir_value *queries, *keys, *values, *mask;
    bool causal;
    double scale, dropout;
    uint64_t stream;
} ir_attention;

ir_value *ir_attend(ir_graph *g, ir_attention attention);

/* loss.c */

/* A view of a cross-entropy that keeps its logits and labels as inputs 1 and 2, the ignored label
 * as `integer` and the reduction as `function`. A classifier's has its answers, if any, in place of
 * the logits. */
extern const ir_op op_classified;

enum { CLASSIFIED_PLAIN = 1 }; /* Its `flags`: it has neither class weights nor smoothing. */

/* To judge every token of a training step would take a further pass over its largest tensor. */
static inline bool ir_reports_accuracy(ir_graph *g, const ir_value *labels)
{
    return g->mode != LEVIN_PASS_TRAIN || ir_count(g, &labels->layout) == LEVIN_DIM_BATCH;
}

typedef struct ir_classification {
    ir_value *logits, *labels, *class_weights;
    int32_t reduction;
    int64_t ignored_label;
    double smoothing;
} ir_classification;

ir_value *ir_cross_entropy(ir_graph *g, const ir_classification *classification);
/* Finds the classes on axis 1, as PyTorch has them, or else on the last. */
ir_classification ir_classify(ir_graph *g, ir_value *logits, ir_value *labels);
/* The mean over the classes of each one's binary cross-entropy, against the label as one-hot. */
ir_value *ir_one_hot_loss(ir_graph *g, const ir_classification *classification);
/* The mean of LOSS_MSE, LOSS_L1 or LOSS_BCE, with a target for each number. */
ir_value *ir_loss(ir_graph *g, loss_kind kind, ir_value *prediction, ir_value *target);

/* classifier.c */

extern const ir_op op_classifier_gradient;

typedef struct ir_classifier {
    ir_value *x, *weight, *bias, *labels;
    int32_t reduction;
    int64_t ignored_label;
    bool answers; /* Whether the accuracy is to be reported. */
} ir_classifier;

/* The plain cross-entropy of a linear layer. Sets `*made` to the node that is the instruction. */
ir_value *ir_classifier_loss(ir_graph *g, const ir_classifier *classifier, const ir_node **made);

/* layer.c: the operations of levin/operation.h, whose kernels have a backward pass of their own. */

extern const ir_op op_layer, op_layer_gradient;

/* A layer's inputs are the operation's and then, for a loss, the totals. Its outputs are the result
 * and what it saves. Its gradient's inputs are the operation's, these, and the windows that it
 * adds to; its outputs are the inputs' gradients. */
enum { LAYER_TOTALS = LEVIN_OP_INPUTS };
enum { LAYER_RESULT = LEVIN_OP_INPUTS, LAYER_SAVED, LAYER_RESULT_GRADIENT, LAYER_WINDOWS };

/* The inputs must be fit for the operation. Only a custom one needs `shape`. */
ir_value *ir_apply_layer(ir_graph *g, const ir_layer *layer,
                         ir_value *const inputs[LEVIN_OP_INPUTS], const ir_layout *shape);
/* A layer with that code and its name. */
ir_layer ir_layer_of(int32_t code);
bool ir_layer_is_loss(const ir_layer *layer);
/* The inputs whose gradients the kernel would have to compute, as bits. */
uint32_t ir_layer_computed(const ir_node *node);
/* The LEVIN_FN_* of an activation's code, or the reverse; 0 for anything else. */
int32_t ir_activation_function(int32_t code);
int32_t ir_activation_code(int32_t function);

/* layer_decomposition.c. With `tuned`, it may use other layers. */
ir_value *ir_decompose_layer(ir_graph *g, const ir_layer *layer, ir_value *const *inputs,
                             bool tuned);

#endif
