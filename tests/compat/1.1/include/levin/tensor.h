/* Tensor operations, with which a graph model can express any network and any loss. Since ABI 1.1.
 *
 *     const levin_tensor_ops *ops = graph->ops;
 *     levin_node miss = ops->binary(graph, LEVIN_FN_SUBTRACT, prediction, graph->target);
 *     levin_node loss = ops->mean(graph, ops->unary(graph, LEVIN_FN_ABS, miss), LEVIN_ALL_AXES);
 *     ops->output(graph, LEVIN_OUTPUT_LOSS, "loss", loss);
 *
 * They mix freely with the calls of graph.h, and like those need no checking. Here, as in PyTorch,
 * shapes and axes *include* the batch axis, a negative axis counts from the end, and element-wise
 * operands broadcast. Mixed types become the later of boolean, integer and real. Nothing is ever
 * changed in place.
 *
 * Levin derives the gradients, and follows the batch axis through the graph to find how the loss
 * is weighted and whether samples are independent. Write the loss as for one whole batch.
 *
 * Levin 1.0 has no `graph->ops`, so define LEVIN_TARGET_ABI_MINOR as 1; see plugin.h. */
#ifndef LEVIN_TENSOR_H
#define LEVIN_TENSOR_H

#include <levin/graph.h>

LEVIN_BEGIN_DECLS

/* A size: a plain number, or a symbol for a polynomial in the batch size and the sequence length.
 * Two sizes are the same for every batch exactly if they are equal as integers. For arithmetic on
 * a symbol, use `dim`. */
typedef int64_t levin_dim;

#define LEVIN_DIM_BATCH INT64_MIN
#define LEVIN_DIM_LENGTH (INT64_MIN + 1) /* What the fields of variable length are padded to. */

static inline int levin_dim_is_symbolic(levin_dim size)
{
    return size < INT64_MIN / 2;
}

typedef struct levin_shape {
    int32_t type; /* 0 for node 0. */
    int32_t rank;
    levin_dim sizes[LEVIN_MAX_AXES];
} levin_shape;

#define LEVIN_ALL_AXES UINT32_MAX

enum {
    LEVIN_OUTPUT_LOSS = 1,  /* A scalar. A graph has one loss, from here or from graph.h. */
    LEVIN_OUTPUT_METRIC,    /* A scalar, logged as train_NAME, val_NAME and test_NAME. */
    LEVIN_OUTPUT_PREDICTION /* What `levin predict` can write; the first is its default. */
};

enum {
    LEVIN_BUFFER_FROM_MODEL = 1,  /* The model's `initial_values` fills it. */
    LEVIN_BUFFER_NOT_EXPORTED = 2 /* Checkpoints have it, but exported weights do not. */
};

/* The next three structs may grow, and Levin refuses one that sets a field which it does not know.
 * Each needs its `struct_size`, and the fields that its comment names; the others may be 0. */

/* Needs the queries, keys and values. */
typedef struct levin_attention {
    uint32_t struct_size;
    levin_node queries, keys, values; /* [N,H,T,D], [N,G,S,D], [N,G,S,E], where G divides H. */
    levin_node mask; /* Broadcasts to [N,H,T,S]: true where a key is seen, or reals to add. */
    int32_t causal;  /* Query t sees keys 0 to t. */
    double scale;    /* 0 for 1 / sqrt(D). */
    double dropout;  /* Of the probabilities, in training. */
} levin_attention;

/* Needs `x` and `epsilon`. */
typedef struct levin_batch_norm {
    uint32_t struct_size;
    levin_node x; /* [N,C,...]. */
    levin_node weight, bias;
    /* Buffers [C], which training updates and evaluation uses; or none, to use the batch's
     * statistics in both. With `frozen`, training also just uses them, and any node will do. */
    levin_node running_mean, running_variance;
    int32_t frozen;
    int32_t reserved;
    double momentum; /* The batch's share in the running statistics; PyTorch's default is 0.1. */
    double epsilon;
} levin_batch_norm;

enum { LEVIN_LOSS_MEAN, LEVIN_LOSS_SUM, LEVIN_LOSS_EACH };

/* Needs the logits and labels. */
typedef struct levin_classification {
    uint32_t struct_size;
    levin_node logits, labels; /* [...,K], and integers [...]. */
    levin_node class_weights;  /* [K], or 0. */
    int32_t reduction;         /* LEVIN_LOSS_*. */
    int32_t reserved;
    const int64_t *ignored_label; /* PyTorch's ignore_index; NULL for its default, -100. */
    double smoothing;
} levin_classification;

struct levin_tensor_ops {
    uint32_t struct_size;

    /* Sizes and shapes. */

    levin_shape (*shape)(levin_graph *graph, levin_node x);
    /* LEVIN_FN_ADD, _SUBTRACT, _MULTIPLY or _FLOOR_DIVIDE. A symbol must divide evenly. */
    levin_dim (*dim)(levin_graph *graph, int32_t function, levin_dim a, levin_dim b);

    /* Sources. */

    /* The batch of `graph->fields[index]`, with the batch axis first. */
    levin_node (*field)(levin_graph *graph, uint32_t index);
    levin_node (*real)(levin_graph *graph, double value); /* A scalar, as is the next. */
    levin_node (*integer)(levin_graph *graph, levin_dim value);
    levin_node (*arange)(levin_graph *graph, levin_dim count);
    /* Row-major `values`, which are copied. The sizes are plain numbers. */
    levin_node (*constant)(levin_graph *graph, const levin_shape *shape, const void *values);
    /* Uniform in [0,1), or standard normal, in the shape of `like`. A sample's numbers depend on
     * the seed, the step and its place in the global batch, not on the layout. */
    levin_node (*uniform)(levin_graph *graph, levin_node like);
    levin_node (*normal)(levin_graph *graph, levin_node like);

    /* State and results. */

    /* A tensor that checkpoints keep and no gradient trains, under its full name. It starts with
     * `value` everywhere, and the node is always its value at the start of the step. */
    levin_node (*buffer)(levin_graph *graph, const char *name, const levin_shape *shape,
                         double value, uint32_t flags);
    /* Sets what a training step leaves in a buffer: the mean over its micro-batches, weighted by
     * samples; for integers and booleans, the first one's. A later call replaces an earlier one. */
    void (*update)(levin_graph *graph, levin_node buffer, levin_node value);
    /* The value of the buffer's latest `update` in training; else the buffer itself. */
    levin_node (*updated)(levin_graph *graph, levin_node buffer);
    /* A further full name under which a parameter or a buffer is exported, as tied weights are. */
    void (*alias)(levin_graph *graph, levin_node state, const char *name);
    void (*output)(levin_graph *graph, int32_t role, const char *name, levin_node value);

    /* Training and evaluation. Dropout and batch norm already tell the two apart. */

    /* One node in training, and another of its type and shape otherwise. A metric may be 0 in one
     * of the two, and is then left out there. */
    levin_node (*by_mode)(levin_graph *graph, levin_node training, levin_node evaluation);
    /* Returns to the unit of that index, to describe a second path through the units for `by_mode`.
     * Parameters can be declared only in the last unit. */
    void (*revisit)(levin_graph *graph, uint32_t unit);
    /* Where the following operations come from, such as "model.py:12", for messages. */
    void (*locate)(levin_graph *graph, const char *place);
    /* Whether a call has failed, after which all return 0. Levin reports that first failure. */
    int32_t (*failed)(levin_graph *graph);

    /* Views, which cost nothing unless a reshape must copy. */

    /* One size may be -1, for what is left. */
    levin_node (*reshape)(levin_graph *graph, levin_node x, int32_t rank, const levin_dim *sizes);
    levin_node (*permute)(levin_graph *graph, levin_node x, const int32_t *axes);
    /* `count` elements from `start` on, `step` apart. They must lie within the axis. */
    levin_node (*slice)(levin_graph *graph, levin_node x, int32_t axis, levin_dim start,
                        levin_dim count, int64_t step);
    /* Broadcasts. */
    levin_node (*expand)(levin_graph *graph, levin_node x, int32_t rank, const levin_dim *sizes);
    levin_node (*detach)(levin_graph *graph, levin_node x);

    /* Element by element, with the LEVIN_FN_* of instruction.h. */

    levin_node (*unary)(levin_graph *graph, int32_t function, levin_node x);
    /* Where a maximum's or minimum's operands are equal, each gets half of the gradient. */
    levin_node (*binary)(levin_graph *graph, int32_t function, levin_node a, levin_node b);
    levin_node (*where)(levin_graph *graph, levin_node condition, levin_node a, levin_node b);
    /* To LEVIN_F32, LEVIN_I64 or LEVIN_BOOL. */
    levin_node (*cast)(levin_graph *graph, levin_node x, int32_t type);
    /* In training only. The probability may be 1. */
    levin_node (*dropout)(levin_graph *graph, levin_node x, double probability);

    /* Along axes. `axes` has bit i for axis i, and the result drops those axes. */

    /* A LEVIN_REDUCE_*. Booleans count as integers. Equal maxima share the gradient. */
    levin_node (*reduce)(levin_graph *graph, int32_t reduction, levin_node x, uint32_t axes);
    levin_node (*mean)(levin_graph *graph, levin_node x, uint32_t axes);
    levin_node (*cumsum)(levin_graph *graph, levin_node x, int32_t axis);
    levin_node (*argsort)(levin_graph *graph, levin_node x, int32_t axis); /* Rising; stable. */
    levin_node (*softmax)(levin_graph *graph, levin_node x, int32_t axis);
    levin_node (*concatenate)(levin_graph *graph, uint32_t count, const levin_node *parts,
                              int32_t axis);
    /* `x` with the `slice` of these arguments replaced by `values`, which broadcast to it. */
    levin_node (*slice_scatter)(levin_graph *graph, levin_node x, levin_node values, int32_t axis,
                                levin_dim start, levin_dim count, int64_t step);
    /* As torch.gather, but the index broadcasts to x along the other axes. */
    levin_node (*gather)(levin_graph *graph, levin_node x, int32_t axis, levin_node index);
    /* As torch.scatter_add, but `values` and the index broadcast likewise. */
    levin_node (*scatter_add)(levin_graph *graph, levin_node x, int32_t axis, levin_node index,
                              levin_node values);

    /* Layers. A weight or bias of a norm, and any bias, may be 0. */

    /* a[...,M,K], b[...,K,N], whose leading axes broadcast. */
    levin_node (*matmul)(levin_graph *graph, levin_node a, levin_node b);
    /* x[...,I], weight[O,I], bias[O]. The weight may be a transposed view. */
    levin_node (*linear)(levin_graph *graph, levin_node x, levin_node weight, levin_node bias);
    /* indices[...], table[V,C] -> [...,C]. */
    levin_node (*embedding)(levin_graph *graph, levin_node indices, levin_node table);
    /* x[N,C,...] with one to three spatial axes of plain sizes, weight[O,C/groups,...]. With a
     * stride of 1, a spatial size may be a symbol. */
    levin_node (*convolution)(levin_graph *graph, levin_node x, levin_node weight, levin_node bias,
                              const levin_window *window, int32_t groups);
    /* weight[C,O/groups,...]. `output_padding` has a number for each spatial axis, or is NULL. */
    levin_node (*convolution_transposed)(levin_graph *graph, levin_node x, levin_node weight,
                                         levin_node bias, const levin_window *window,
                                         int32_t groups, const int64_t *output_padding);
    /* x[N,C,...]; `size` has a number for each spatial axis. Every window lies within the padded
     * input. The first of equal maxima gets the gradient, and an average counts the padding. */
    levin_node (*max_pool)(levin_graph *graph, levin_node x, const int64_t *size,
                           const levin_window *window);
    levin_node (*average_pool)(levin_graph *graph, levin_node x, const int64_t *size,
                               const levin_window *window);
    /* Over the last axis. */
    levin_node (*layer_norm)(levin_graph *graph, levin_node x, levin_node weight, levin_node bias,
                             double epsilon);
    levin_node (*rms_norm)(levin_graph *graph, levin_node x, levin_node weight, double epsilon);
    levin_node (*batch_norm)(levin_graph *graph, const levin_batch_norm *norm);
    levin_node (*attention)(levin_graph *graph, const levin_attention *attention);

    /* Losses, as nodes. */

    /* If a graph has just one, evaluation reports its accuracy, and its logits are the prediction
     * of a graph that names none. */
    levin_node (*cross_entropy)(levin_graph *graph, const levin_classification *classification);
    /* The mean loss that --loss chooses: by default cross-entropy for integer targets, with the
     * classes on axis 1 or else the last, and the squared error for real ones. */
    levin_node (*chosen_loss)(levin_graph *graph, levin_node prediction, levin_node target);
};

LEVIN_END_DECLS
#endif
