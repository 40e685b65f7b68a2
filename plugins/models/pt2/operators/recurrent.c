/* Recurrent layers, unrolled over their sequence. */
#include "plugins/models/pt2/operators/operators.h"

enum { RNN_TANH, RNN_RELU, GRU, LSTM };
enum { MAX_UNROLLED_STEPS = 1 << 14 };

typedef struct cell {
    levin_node input_weight, hidden_weight, input_bias, hidden_bias, projection;
    levin_node hidden, memory; /* The state; only an LSTM has the second. */
} cell;

static void split_gates(lowering *self, levin_node x, int64_t count, levin_node *gates)
{
    const levin_dim width = size_divide(self, size_of(self, x, -1), count);
    for (int64_t i = 0; i < count; i++)
        gates[i] = emit_slice(self, x, rank_of(self, x) - 1, i * width, width, 1);
}

/* Takes a step, given the product of the input with its weight. */
static void step(lowering *self, cell *c, levin_node from_input)
{
    const levin_node from_hidden = EMIT(self, linear, c->hidden, c->hidden_weight, c->hidden_bias);
    levin_node g[7] = {0};
    if (self->rule->variant == GRU) {
        split_gates(self, from_input, 3, g);
        split_gates(self, from_hidden, 3, g + 3);
        g[6] = c->hidden;
        c->hidden = formula_node(self,
                                 "reset = sigmoid($0 + $3); keep = sigmoid($1 + $4); "
                                 "new = tanh($2 + reset * $5); new + keep * ($6 - new)",
                                 g, 7);
        return;
    }
    const levin_node sum = FORMULA(self, "$0 + $1", from_input, from_hidden);
    if (self->rule->variant != LSTM) {
        c->hidden = FORMULA(self, self->rule->variant == RNN_TANH ? "tanh($0)" : "relu($0)", sum);
        return;
    }
    split_gates(self, sum, 4, g);
    c->memory =
        FORMULA(self, "sigmoid($1) * $3 + sigmoid($0) * tanh($2)", g[0], g[1], g[2], c->memory);
    c->hidden = FORMULA(self, "sigmoid($0) * tanh($1)", g[3], c->memory);
    if (c->projection)
        c->hidden = EMIT(self, linear, c->hidden, c->projection, 0);
}

static levin_node lower_cell(lowering *self)
{
    const levin_node x = input_argument(self), weight = tensor_argument(self, "w_ih");
    cell c = {0};
    c.hidden_weight = tensor_argument(self, "w_hh");
    c.hidden_bias = optional_tensor(self, "b_hh");
    c.hidden = tensor_item(self, "hx", 0);
    c.memory = self->rule->variant == LSTM ? tensor_item(self, "hx", 1) : 0;
    step(self, &c, EMIT(self, linear, x, weight, optional_tensor(self, "b_ih")));
    set_result(self, 1, c.memory);
    return c.hidden;
}

/* The weights and the first state of one direction of one layer, of `count` such cells. */
static cell read_cell(lowering *self, uint32_t position, uint32_t count)
{
    const uint32_t each = list_length(self, "params") / count;
    const int64_t has_biases = integer_argument(self, "has_biases", 1);
    uint32_t next = position * each;
    cell c = {0};
    c.input_weight = tensor_item(self, "params", next++);
    c.hidden_weight = tensor_item(self, "params", next++);
    c.input_bias = has_biases ? tensor_item(self, "params", next++) : 0;
    c.hidden_bias = has_biases ? tensor_item(self, "params", next++) : 0;
    c.projection = each % 2 ? tensor_item(self, "params", next) : 0;
    c.hidden = emit_select(self, tensor_item(self, "hx", 0), 0, position);
    if (self->rule->variant == LSTM)
        c.memory = emit_select(self, tensor_item(self, "hx", 1), 0, position);
    return c;
}

/* Time is the first axis, so that each step's operands are dense. */
static levin_node run_cell(lowering *self, cell *c, levin_node x, int backward)
{
    const int64_t length = fixed_size_of(self, x, 0);
    const levin_node from_inputs = EMIT(self, linear, x, c->input_weight, c->input_bias);
    levin_node *outputs = allocate(self, (size_t)length, sizeof *outputs);
    for (int64_t i = 0; i < length; i++) {
        const int64_t time = backward ? length - 1 - i : i;
        step(self, c, emit_select(self, from_inputs, 0, time));
        outputs[time] = emit_unsqueeze(self, c->hidden, 0);
    }
    return emit_concatenate(self, (uint32_t)length, outputs, 0);
}

static levin_node lower_layers(lowering *self)
{
    if (find_argument(self, "batch_sizes"))
        refuse(self, "is not supported for packed sequences. Pad them.");
    levin_node x = input_argument(self);
    const int32_t time_axis = integer_argument(self, "batch_first", 0) != 0;
    const uint32_t directions = integer_argument(self, "bidirectional", 0) ? 2 : 1;
    const int64_t cells = integer_argument(self, "num_layers", 1) * directions;
    if (cells < 1 || fixed_size_of(self, x, time_axis) > MAX_UNROLLED_STEPS / cells)
        refuse(self, "may take at most %d steps, over all its layers and directions.",
               MAX_UNROLLED_STEPS);
    const double dropout =
        real_argument(self, "dropout", 0) * (double)integer_argument(self, "train", 0);

    const uint32_t count = (uint32_t)cells;
    levin_node *hidden = allocate(self, count, sizeof *hidden);
    levin_node *memory = allocate(self, count, sizeof *memory);
    x = emit_move(self, x, time_axis, 0);
    for (uint32_t first = 0; first < count; first += directions) {
        levin_node outputs[2] = {0};
        x = first ? emit_dropout(self, x, dropout) : x;
        for (uint32_t way = 0; way < directions; way++) {
            cell c = read_cell(self, first + way, count);
            outputs[way] = run_cell(self, &c, x, way == 1);
            hidden[first + way] = emit_unsqueeze(self, c.hidden, 0);
            memory[first + way] = c.memory ? emit_unsqueeze(self, c.memory, 0) : 0;
        }
        x = emit_concatenate(self, 2, outputs, 2);
    }
    set_result(self, 1, emit_concatenate(self, count, hidden, 0));
    if (self->rule->variant == LSTM)
        set_result(self, 2, emit_concatenate(self, count, memory, 0));
    return emit_move(self, x, 0, time_axis);
}

static const operator_rule RULES[] = {
    {"rnn_tanh", lower_layers, .variant = RNN_TANH},
    {"rnn_relu", lower_layers, .variant = RNN_RELU},
    {"gru", lower_layers, .variant = GRU},
    {"lstm", lower_layers, .variant = LSTM},
    {"rnn_tanh_cell", lower_cell, .variant = RNN_TANH},
    {"rnn_relu_cell", lower_cell, .variant = RNN_RELU},
    {"gru_cell", lower_cell, .variant = GRU},
    {"lstm_cell", lower_cell, .variant = LSTM},
};

OPERATOR_FAMILY(RECURRENT, "Recurrent layers", RULES);
