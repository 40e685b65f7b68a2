/* The intermediate representation: a list of nodes in static single assignment form.
 *
 * A value is a typed, strided tensor whose sizes may be symbolic. It is a *root*, which owns its
 * elements and is dense in some order of its axes, or a *view* of a root. Appending a node infers
 * all that is known of its results at once: shape, strides, the need for a gradient, and where the
 * batch axis lies. If an operation cannot take an input's layout, a copy is put before it.
 *
 * Nothing is changed in place. An output that is *tied* to an input is that input's root with the
 * viewed elements replaced, and the scheduler reuses the memory if nothing else still reads it.
 *
 * With U units, unit u runs forward in stage u, and backward in stage 2U - 1 - u. */
#ifndef LEVIN_CORE_IR_GRAPH_H
#define LEVIN_CORE_IR_GRAPH_H

#include "core/compiler/ir/dim.h"
#include "core/compiler/model.h"

typedef struct ir_graph ir_graph;
typedef struct ir_node ir_node;
typedef struct ir_value ir_value;

/* Which elements of a root a value consists of, and in what arrangement. */
typedef struct ir_layout {
    int32_t rank;
    levin_dim shape[LEVIN_MAX_AXES], strides[LEVIN_MAX_AXES], offset;
} ir_layout;

/* The axes of dense memory, from the outermost to the innermost. */
typedef struct ir_order {
    int8_t axes[LEVIN_MAX_AXES];
} ir_order;

/* How a value depends on the samples of a micro-batch. See batch.h. */
typedef struct ir_batching {
    enum { BATCH_INVARIANT, BATCH_PER_SAMPLE, BATCH_TOTAL, BATCH_MEAN, BATCH_COUPLED } kind;
    /* Per sample: that axis is [outer, B, inner] merged. An `inner` of 0 fits any other. */
    int32_t axis;
    levin_dim inner;
    bool counts_samples; /* A total: it is B times an invariant. */
    ir_value *count;     /* A mean: the total that it was divided by, or NULL for B. */
    const char *reason;  /* Coupled: why, and */
    const char *place;   /* where in the model's source, or NULL. */
} ir_batching;

/* Where a root's elements are. `index` tells which one of that kind. */
typedef struct ir_storage {
    enum {
        STORAGE_NONE,
        STORAGE_BLOCK, /* Of the activations' arena. */
        STORAGE_BATCH, /* A SLOT_*. */
        STORAGE_WEIGHTS,
        STORAGE_CONSTANT,
        /* Only these are written by tied outputs. */
        STORAGE_BUFFER,
        STORAGE_GRADIENTS,
        STORAGE_PREDICTION,
        STORAGE_CACHE,  /* The floats of the key and value cache, from `index` on. */
        STORAGE_TOTALS, /* The doubles of the pass's levin_totals, from `index` on. */
        STORAGE_SUMS    /* Likewise, of the step's sums. */
    } kind;
    int64_t index;
    /* For a block that is the first term of a parameter's gradient: 1 + that parameter. While the
     * gradient holds no sum yet, its memory takes the block's place. */
    uint32_t term_of;
} ir_storage;

struct ir_value {
    ir_node *node;
    ir_value *root;
    int32_t type;
    ir_layout layout;
    ir_batching batching;
    bool learned; /* Its gradient would lead to a parameter, */
    bool trains;  /* and to one that this graph trains. */
    ir_storage storage;

    /* Each of these belongs to the pass that is running. */
    ir_value *replacement;
    ir_value *original; /* Of a recomputed value; otherwise the value itself. */
    ir_value *gradient;
    struct gradient_part *parts; /* More of that gradient; see gradient.c. */
    uint32_t readers, number;
};

/* An operation of operation.h, with whatever was fused into it. */
typedef struct ir_layer {
    int32_t code, activation;
    int64_t ints[6];
    double reals[6];
    const levin_custom_op *custom;
    const char *name;
    uint64_t stream; /* Keys its random numbers. */
    /* Bit i stands for input i; in `images`, LEVIN_NEEDS_OUTPUT stands for the output. */
    uint32_t images;        /* Those that are channels-last. The rest are row-major. */
    uint32_t computed;      /* The gradients that its kernel computes. */
    uint32_t needed;        /* What that kernel reads of the forward pass. */
    const ir_node *forward; /* The node for which the kernel is prepared. */
} ir_layer;

/* Each operation says which members it has. */
typedef struct ir_attributes {
    int32_t type;
    int32_t function; /* A LEVIN_FN_* or a LEVIN_REDUCE_*. */
    int32_t axis;
    uint32_t flags;
    uint32_t axes;
    ir_order order;
    int64_t integer;
    double real;
    ir_layout layout;
    union {
        ir_layer layer;
        levin_window window;
        struct {
            levin_dim start, count;
            int64_t step;
        } slice;
    };
    ir_storage storage;
} ir_attributes;

enum {
    OP_SOURCE = 1,      /* It has no inputs and needs no instruction. */
    OP_VIRTUAL = 2,     /* A source that an element-wise program computes as it goes. */
    OP_VIEW = 4,        /* Its result is a view of its first input's root. */
    OP_ELEMENTWISE = 8, /* It runs as steps of an element-wise program. */
};

/* An operation. The files in core/compiler/ops define them. */
typedef struct ir_op {
    const char *name;
    uint32_t flags;
    int32_t instruction; /* Its LEVIN_INSTRUCTION_*, if it is one by itself. */
    /* Checks the inputs, replaces those whose layout will not do, and adds the results. */
    void (*infer)(ir_graph *g, ir_node *node);
    /* Optional. Given its first result's gradient, adds to those of the inputs; see gradient.h. */
    void (*differentiate)(ir_graph *g, const ir_node *node, ir_value *gradient);
    /* For a composite: its results in simpler operations. */
    void (*decompose)(ir_graph *g, const ir_node *node, ir_value **results);
} ir_op;

enum { IR_INPUTS = 11, IR_OUTPUTS = 5 };

struct ir_node {
    const ir_op *op;
    ir_value *inputs[IR_INPUTS], *outputs[IR_OUTPUTS]; /* Either may have gaps. */
    ir_value *tied[IR_OUTPUTS];                        /* The input that each output is tied to. */
    ir_attributes attributes;
    uint32_t stage;
    const char *place; /* In the model's source, or NULL. */
    uint32_t number;   /* Belongs to the pass that is running. */
};

typedef struct ir_output {
    enum {
        OUTPUT_LOSS,
        OUTPUT_METRIC,
        OUTPUT_PREDICTION,
        OUTPUT_UPDATE,
        OUTPUT_WRITE,
        OUTPUT_SCORES
    } role;
    uint32_t index; /* Of the metric, the prediction or the buffer. */
    ir_value *value;
} ir_output;

struct ir_graph {
    ir_context *context;
    const model_spec *model;
    int32_t mode; /* LEVIN_PASS_*, or 0 while it describes all of them. */
    ir_pool pool;

    ir_node **nodes;
    ir_output *outputs;
    uint32_t node_count, output_count;

    /* New nodes get this place, and this stage or their inputs' latest. */
    uint32_t stage;
    const char *place;
};

#define IR_NEW(g, type, count) ((type *)ir_allocate((g)->context, &(g)->pool, count, sizeof(type)))

/* Fails with LEVIN_INVALID. */
#define ir_refuse(g, ...) ir_throw((g)->context, LEVIN_INVALID, __VA_ARGS__)

/* Appends a node that has the operation, inputs and attributes of `node`. */
ir_node *ir_append(ir_graph *g, const ir_node *node);
/* The same for an operation with one result: ir_apply(g, &op_x, .inputs = {a, b}). */
#define ir_apply(g, operation, ...)                                                                \
    ir_append(g, &(ir_node){.op = operation, __VA_ARGS__})->outputs[0]
/* Appends a node as it is, for a pass that rebuilds the list. */
void ir_push(ir_graph *g, ir_node *node);
void ir_add_output(ir_graph *g, int role, uint32_t index, ir_value *value);

/* For `infer`. These set output `index`: a root, a view of the first input, or a tied output. Its
 * gradient is wanted if any input's is. */
ir_value *ir_result(ir_graph *g, ir_node *node, int index, int32_t type, const ir_layout *layout);
ir_value *ir_view_result(ir_graph *g, ir_node *node, const ir_layout *layout);
ir_value *ir_tied_result(ir_graph *g, ir_node *node, int index, ir_value *window);

/* Drops the nodes that no output depends on, and sorts the rest by stage. */
void ir_prune(ir_graph *g);

static inline bool ir_is(const ir_value *x, const ir_op *op)
{
    return x->node->op == op;
}

static inline bool ir_is_real(const ir_value *x)
{
    return x->type == LEVIN_F32 || x->type == LEVIN_F64;
}

static inline bool ir_is_virtual(const ir_value *x)
{
    return x->root->node->op->flags & OP_VIRTUAL;
}

static inline bool ir_is_parameter(const ir_value *x)
{
    return x->root->storage.kind == STORAGE_WEIGHTS;
}

/* The unit that a stage belongs to. */
static inline uint32_t ir_unit(const ir_graph *g, uint32_t stage)
{
    return stage < g->model->unit_count ? stage : 2 * g->model->unit_count - 1 - stage;
}

#endif
