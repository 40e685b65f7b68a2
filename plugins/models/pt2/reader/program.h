/* An exported program, read from its archive and checked: values, nodes in order, stored tensors,
 * inputs and outputs. Every name has been resolved to a value that an earlier node or an input
 * defines, and the graphs of `no_grad` and `autocast` blocks have been inlined. */
#ifndef LEVIN_PT2_PROGRAM_H
#define LEVIN_PT2_PROGRAM_H

#include "plugins/models/pt2/reader/archive.h"
#include "plugins/models/pt2/reader/pool.h"
#include "sdk/support/elements.h"
#include "sdk/support/table.h"

enum {
    PROGRAM_MAX_NODES = 1 << 18,
    PROGRAM_MAX_PORTS = 1024,
    PROGRAM_MAX_RANK = 12,
    PROGRAM_MAX_NESTING = 16
};
#define PROGRAM_MAX_ELEMENTS (INT64_C(1) << 40)

/* A whole number, or else an expression for size_evaluate with its value in the export's example.
 */
typedef struct program_size {
    const char *expression;
    int64_t value;
} program_size;

/* A tensor, or a Python number that is known only when the program runs. */
typedef struct program_value {
    const char *name;
    int32_t index; /* Counts the program's values from 0. */
    uint8_t is_number;
    uint8_t is_contiguous;
    uint8_t is_complex; /* Its two parts are reals, along a further last axis. */
    element_type type;  /* Kind 0 for a type that Levin lacks, such as a quantized one. */
    int32_t rank;
    program_size *sizes; /* An integer number has its own expression here, as one size. */
} program_value;

typedef enum argument_kind {
    ARGUMENT_NONE, /* Also a device, a layout or a memory format, which change no result. */
    ARGUMENT_INTEGER,
    ARGUMENT_BOOLEAN,
    ARGUMENT_REAL,
    ARGUMENT_TEXT,
    ARGUMENT_VALUE,
    ARGUMENT_LIST,
    ARGUMENT_OTHER /* A graph, a complex number or a custom object. */
} argument_kind;

typedef struct argument {
    const char *name; /* As in the operator's schema. */
    argument_kind kind;
    uint32_t count; /* A list's items. */
    union {
        int64_t integer;
        double real;
        const char *text;
        const program_value *value;
        struct argument *items;
    };
} argument;

typedef struct program_node {
    struct program_node *next;
    const char *target; /* Without "torch.ops.", as in "aten.add.Tensor". */
    const char *source; /* The user's "FILE:LINE: CODE", or "". */
    const char
        *modules; /* The enclosing modules' paths from the outermost, each followed by ";". */
    uint8_t without_gradient;
    uint32_t argument_count, result_count;
    argument *arguments;           /* Those left at their defaults are absent. */
    const program_value **results; /* A list's items in a row; NULL for a None. */
} program_node;

typedef enum stored_role { STORED_PARAMETER, STORED_BUFFER, STORED_CONSTANT } stored_role;

typedef struct stored_tensor {
    const char *name; /* In the state dict. */
    const program_value *value;
    stored_role role;
    uint8_t is_persistent, is_trainable;
    uint8_t has_data;                    /* An export on the meta device has none. */
    const struct stored_tensor *tied_to; /* An earlier name of the same tensor. */
    const program_value *update;         /* A buffer's new value, in a functional program. */
    archive_entry storage;
    int64_t count, offset, strides[PROGRAM_MAX_RANK]; /* In elements. */
} stored_tensor;

typedef struct program_port {
    /* The innermost key, followed by positions in lists: "loss", "hidden_states_2". An input
     * without a key of its own has its argument's name; an output is "output" or "output_N". */
    const char *name;
    const program_value *value;
} program_port;

/* Starts zeroed. */
typedef struct program {
    archive archive;
    pool pool;
    json_t *ranges; /* By symbol: {"min_val", "max_val"}. */
    program_node *nodes;
    int32_t node_count, value_count;
    int32_t stored_count, input_count, output_count;
    stored_tensor *stored;
    byte_table stored_names;        /* From a name to its position among those. */
    program_port *inputs, *outputs; /* Tensors only. */
} program;

/* `path` must outlive the program, which must be closed even after a failure. */
levin_status program_open(program *self, const char *path, levin_error *error);
void program_close(program *self);

/* NULL if no stored tensor has that name. */
stored_tensor *program_find(const program *self, const char *name);

/* Writes a stored tensor in row-major order: reals as floats, booleans as bytes, and other
 * integers as int64_t. */
levin_status program_read(const program *self, const stored_tensor *tensor, void *data,
                          levin_error *error);

#endif
