#include "plugins/models/pt2/lowering/bindings.h"
#include "plugins/models/pt2/lowering/emit.h"
#include "plugins/models/pt2/lowering/ports.h"
#include "sdk/support/comma_list.h"

#include <math.h>
#include <string.h>

/* PyTorch assumes at least this of a dynamic size, but its graph also holds for 1. */
enum { ASSUMED_MINIMUM = 2 };
static const double LARGEST_BATCH = 0x1p30;

static const levin_field *field_named(const levin_graph *graph, const char *name)
{
    for (uint32_t i = 0; i < graph->field_count; i++)
        if (strcmp(graph->fields[i].name, name) == 0)
            return &graph->fields[i];
    return NULL;
}

static const levin_field *field_of(const levin_graph *graph, const program_port *input)
{
    const levin_field *field = field_named(graph, input->name);
    return field ? field : field_named(graph, input->value->name);
}

static levin_node emit_field(lowering *self, const levin_field *field)
{
    return EMIT(self, field, (uint32_t)(field - self->graph->fields));
}

typedef struct field_list {
    char text[160];
} field_list;

static field_list list_fields(const levin_graph *graph)
{
    field_list list = {""};
    for (uint32_t i = 0; i < graph->field_count; i++)
        comma_list_add(list.text, sizeof list.text, graph->fields[i].name);
    return list;
}

/* Whether one or two inputs, of which none names a field, take the data's input and target. */
static int binds_in_order(const lowering *self)
{
    const program *source = self->program;
    for (int32_t i = 0; i < source->input_count; i++)
        if (field_of(self->graph, &source->inputs[i]))
            return 0;
    return source->input_count <= 2;
}

/* The data's input, or its target, under any of the names that data plugins give that role. */
static const levin_field *field_in_role(const levin_graph *graph, int is_target)
{
    static const char *const NAMES[2][5] = {{"x", "images", "inputs", "features"},
                                            {"y", "labels", "targets"}};
    const levin_field *field = NULL;
    for (const char *const *name = NAMES[is_target]; *name && !field; name++)
        field = field_named(graph, *name);
    return field;
}

const levin_field *find_field(const lowering *self, const program_port *input)
{
    return binds_in_order(self) ? field_in_role(self->graph, input != self->program->inputs)
                                : field_of(self->graph, input);
}

const program_port *targets_port(const lowering *self)
{
    const levin_field *targets = field_in_role(self->graph, 1);
    for (int32_t i = 0; targets && i < self->program->input_count; i++)
        if (find_field(self, &self->program->inputs[i]) == targets)
            return &self->program->inputs[i];
    return NULL;
}

levin_node find_targets(lowering *self)
{
    const levin_field *targets = field_in_role(self->graph, 1);
    if (!targets && self->host->run->command == LEVIN_COMMAND_PREDICT)
        return 0;
    if (!targets)
        refuse(self,
               "the program returns no loss, and the data has no field `y` or `labels` for "
               "--loss. Its fields are: %s.",
               list_fields(self->graph).text);
    return emit_field(self, targets);
}

static int64_t longest_length(const levin_graph *graph)
{
    int64_t longest = 1;
    for (const levin_field *f = graph->fields; f < graph->fields + graph->field_count; f++)
        for (int32_t axis = 0; axis < f->rank; axis++)
            if (f->variable_axes >> axis & 1 && f->shape[axis] > longest)
                longest = f->shape[axis];
    return longest;
}

static term size_term(const lowering *self, levin_dim size)
{
    if (!levin_dim_is_symbolic(size))
        return integer_term(size);
    const double largest =
        size == LEVIN_DIM_BATCH ? LARGEST_BATCH : (double)longest_length(self->graph);
    return (term){TERM_INTEGER, 0, size, 1, largest};
}

static void check_range(lowering *self, const program_port *input, int32_t axis, const char *symbol,
                        term value)
{
    const json_t *range = json_object_get(self->program->ranges, symbol);
    const json_t *most = json_object_get(range, "max_val");
    const double least = json_number_value(json_object_get(range, "min_val"));
    const double size = value.real_at_largest;
    const int is_short = least > ASSUMED_MINIMUM && size < least;
    if (is_short || (json_is_number(most) && size > json_number_value(most)))
        refuse(self,
               "axis %d of the input `%.64s` was exported for at %s %.0f, and the data has %.0f.",
               axis, input->name, is_short ? "least" : "most",
               is_short ? least : json_number_value(most), size);
}

/* Binds a new symbol s in a declared size, which PyTorch lets be a * s + b. Returns whether the
 * declared size is now the data's. */
static int unify(lowering *self, const program_port *input, int32_t axis, levin_dim size)
{
    const program_size *declared = &input->value->sizes[axis];
    char symbol[MAX_SYMBOL];
    if (size_unbound_symbol(self, declared, symbol)) {
        size_bind(self, symbol, integer_term(0));
        const double offset = size_evaluate(self, declared).real;
        size_bind(self, symbol, integer_term(1));
        const double factor = size_evaluate(self, declared).real - offset;
        term value = size_term(self, size);
        if (!is_symbolic(value) && factor >= 1 && fabs(offset) <= value.real)
            value = integer_term((int64_t)((value.real - offset) / factor));
        size_bind(self, symbol, value);
        if (axis > 0)
            check_range(self, input, axis, symbol, value);
    }
    const term result = size_evaluate(self, declared);
    return result.kind == TERM_INTEGER && result.integer == size;
}

/* The data's sizes with axes of size 1 added or dropped, to have the input's rank. */
static levin_shape align_axes(const program_value *input, const levin_shape *data)
{
    levin_shape aligned = {data->type, 0, {0}};
    int32_t next = 0;
    for (int32_t axis = 0; axis < input->rank && axis < LEVIN_MAX_AXES; axis++) {
        const int wants_one = !input->sizes[axis].expression && input->sizes[axis].value == 1;
        while (next < data->rank && data->sizes[next] == 1)
            next++;
        aligned.sizes[aligned.rank++] = wants_one || next == data->rank ? 1 : data->sizes[next++];
    }
    while (next < data->rank && data->sizes[next] == 1)
        next++;
    return next == data->rank && input->rank != data->rank ? aligned : *data;
}

static __attribute__((noreturn)) void refuse_shape(lowering *self, const program_port *input,
                                                   const levin_shape *data)
{
    levin_dim sizes[PROGRAM_MAX_RANK] = {LEVIN_DIM_BATCH};
    int has_length = 0;
    for (int32_t axis = 1; axis < input->value->rank; axis++) {
        const term size = size_evaluate(self, &input->value->sizes[axis]);
        sizes[axis] = size.kind == TERM_INTEGER ? size.integer : LEVIN_DIM_LENGTH;
        has_length |= axis < data->rank && data->sizes[axis] == LEVIN_DIM_LENGTH;
    }
    refuse(self, "the input `%.64s` has the shape %s, and the data has %s.%s", input->name,
           format_sizes(input->value->rank, sizes).text, format_sizes(data->rank, data->sizes).text,
           has_length ? " For samples of different lengths, export that axis as dynamic." : "");
}

static levin_node convert(lowering *self, const program_port *input, const levin_field *field,
                          levin_node x)
{
    const int32_t type = declared_type(self, input->value);
    if (type != LEVIN_F32 && (field->type == LEVIN_F32 || field->type == LEVIN_BF16))
        refuse(self, "the input `%.64s` takes %s, and the field `%s` has real numbers.",
               input->name, type == LEVIN_BOOL ? "booleans" : "integers", field->name);
    x = emit_cast(self, x, type);
    if (type != LEVIN_F32 || field->type != LEVIN_U8 || field == field_in_role(self->graph, 1))
        return x;
    const int is_scaled = field == field_in_role(self->graph, 0);
    if (!self->is_evaluation)
        levin_say(self->host, LEVIN_NOTE, "the input `%s` gets the bytes of the field `%s` %s.",
                  input->name, field->name, is_scaled ? "divided by 255" : "as they are, 0 to 255");
    return is_scaled ? emit_binary(self, LEVIN_FN_DIVIDE, x, emit_real(self, 255)) : x;
}

void bind_input(lowering *self, const program_port *input)
{
    const program_value *value = input->value;
    if (value->is_complex)
        refuse(self, "the input `%.64s` is complex. Pass its two parts as reals.", input->name);
    if (value->rank == 0)
        refuse(self, "the input `%.64s` is a scalar. Every input starts with the batch axis.",
               input->name);
    if (!value->sizes[0].expression)
        refuse(self,
               "the batch axis of the input `%.64s` is fixed at %lld. Export with dynamic_shapes, "
               "from an example of 2 samples or more, and write x.shape[0] for len(x).",
               input->name, (long long)value->sizes[0].value);
    /* The batch comes first, so that nodes can be checked even if the field is missing. */
    const int has_batch = unify(self, input, 0, LEVIN_DIM_BATCH);
    const levin_field *field = find_field(self, input);
    if (!field && bind_absent_input(self, value))
        return;
    if (!field)
        refuse(self, "the data has no field for the input `%.64s`. Its fields are: %s.",
               input->name, list_fields(self->graph).text);
    const levin_node x = emit_field(self, field);
    const levin_shape data = shape_of(self, x), shape = align_axes(value, &data);
    int fits = has_batch && shape.rank == value->rank;
    for (int32_t axis = 1; fits && axis < shape.rank; axis++)
        fits = unify(self, input, axis, shape.sizes[axis]);
    if (!fits)
        refuse_shape(self, input, &data);

    const levin_node converted = convert(self, input, field, x);
    self->bindings[value->index] =
        binding_new(self, node_term(emit_reshape(self, converted, &shape)));
}

static int is_field_variable(const levin_field *field)
{
    return field && field->variable_axes;
}

/* Whether the program may tell padding from data: by an input's name, or by computing booleans. */
static int may_mask(const program *source)
{
    for (int32_t i = 0; i < source->input_count; i++)
        if (strstr(source->inputs[i].name, "mask") || strstr(source->inputs[i].name, "len") ||
            source->inputs[i].value->type.kind == ELEMENT_BOOLEAN)
            return 1;
    for (const program_node *node = source->nodes; node; node = node->next)
        for (uint32_t i = 0; i < node->result_count; i++)
            if (node->results[i] && !node->results[i]->is_number &&
                node->results[i]->type.kind == ELEMENT_BOOLEAN)
                return 1;
    return 0;
}

/* Whether each position has a result of its own, of which the padding's are not used. Then a causal
 * model needs no mask. */
static int answers_by_position(const lowering *self)
{
    const levin_field *targets = field_in_role(self->graph, 1);
    if (self->host->run->command != LEVIN_COMMAND_PREDICT)
        return is_field_variable(targets) && targets->type != LEVIN_F32;
    for (int32_t i = 0; i < self->program->output_count; i++) {
        const program_value *output = self->program->outputs[i].value;
        if (output->rank > 1 && output->sizes[1].expression)
            return 1;
    }
    return 0;
}

void warn_of_padding(const lowering *self)
{
    const program *source = self->program;
    const program_port *input = source->inputs, *end = input + source->input_count;
    while (input < end && !is_field_variable(find_field(self, input)))
        input++;
    if (input < end && !may_mask(source) && !answers_by_position(self))
        levin_say(self->host, LEVIN_WARNING,
                  "the input `%.64s` varies in length, but the program has no mask. Batches are "
                  "padded further than by pad_sequence, so x.mean(1) or x[:, -1] would differ from "
                  "PyTorch's. Mask the padding.",
                  input->name);
}
