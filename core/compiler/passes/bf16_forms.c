/* Finds out which views of an instruction the accelerator takes as bf16. instruction.h says which
 * may be offered. */
#include "core/compiler/passes/passes.h"

#define IN(i) SLOT_IN(i)
#define OUT(i) SLOT_OUT(i)

static const bf16_rule rules[] = {
    [LEVIN_INSTRUCTION_REDUCE] = {.each = IN(0)},
    [LEVIN_INSTRUCTION_GATHER] = {IN(0) | OUT(0), .leader = 0},
    [LEVIN_INSTRUCTION_MATMUL] = {IN(0) | IN(1), IN(0) | IN(1) | OUT(0), true},
    [LEVIN_INSTRUCTION_CONVOLUTION] = {IN(0) | IN(1) | OUT(0), 0, true},
    [LEVIN_INSTRUCTION_CONVOLUTION_INPUT_GRADIENT] = {IN(0) | IN(1) | OUT(0), 0, true},
    [LEVIN_INSTRUCTION_CONVOLUTION_WEIGHT_GRADIENT] = {IN(0) | IN(1) | OUT(0), 0, true},
    [LEVIN_INSTRUCTION_SOFTMAX] = {.each = IN(0) | OUT(0)},
    [LEVIN_INSTRUCTION_BATCH_NORM] = {IN(0) | IN(3) | OUT(0), .leader = 0},
    [LEVIN_INSTRUCTION_BATCH_NORM_GRADIENT] = {IN(0) | IN(1) | IN(6) | IN(7) | OUT(0) | OUT(3),
                                               .leader = 1},
    [LEVIN_INSTRUCTION_ATTENTION] = {IN(0) | IN(1) | IN(2) | OUT(0), 0, true},
    [LEVIN_INSTRUCTION_ATTENTION_GRADIENT] = {IN(0) | IN(1) | IN(2) | IN(4) | IN(6) | OUT(0) |
                                                  OUT(1) | OUT(2),
                                              0, true},
    [LEVIN_INSTRUCTION_NORM] = {.each = IN(0) | OUT(0), .copy = 3},
    [LEVIN_INSTRUCTION_NORM_GRADIENT] = {.each = IN(0) | IN(1) | IN(5) | OUT(0), .copy = 3},
    [LEVIN_INSTRUCTION_POOL] = {IN(0) | OUT(0) | OUT(1), .leader = 0},
    [LEVIN_INSTRUCTION_POOL_GRADIENT] = {IN(0) | IN(1) | OUT(0), .leader = 1},
    [LEVIN_INSTRUCTION_CLASSIFIER] = {IN(0) | IN(1), IN(0) | IN(1) | OUT(2), true},
};

const bf16_rule *bf16_rule_of(const ir_node *node)
{
    /* A maximum's gradient compares it with the elements, which must be the very same numbers. */
    const bool compares = node->op == &op_reduce && node->attributes.function != LEVIN_REDUCE_SUM;
    return &rules[compares ? 0 : node->op->instruction];
}

typedef struct offer {
    const compile_options *options;
    levin_view views[LEVIN_MAX_VIEWS];
    levin_instruction described;
    uint32_t reals; /* The slots that have a LEVIN_F32 view. */
} offer;

static uint32_t slot_of_view(const offer *self, uint32_t view)
{
    const uint32_t inputs = self->described.input_count;
    return view < inputs ? IN(view) : OUT(view - inputs);
}

static bool is_accepted(offer *self, uint32_t narrow)
{
    for (uint32_t i = 0; i < self->described.input_count + self->described.output_count; i++)
        if (self->reals & slot_of_view(self, i))
            self->views[i].type = narrow & slot_of_view(self, i) ? LEVIN_BF16 : LEVIN_F32;
    levin_error ignored;
    return self->options->accelerator->accepts(self->options->accelerator_self, &self->described,
                                               &ignored) == LEVIN_OK;
}

/* Whether `slot` can be bf16, whichever of the form's optional ones are. */
static bool is_optional(offer *self, bf16_form form, uint32_t slot)
{
    for (uint32_t subset = form.optional;; subset = (subset - 1) & form.optional) {
        if (!is_accepted(self, form.rounded | subset | slot))
            return false;
        if (subset == 0)
            return true;
    }
}

bf16_form offer_bf16(const compilation *self, const ir_node *node, bool rounds)
{
    ir_graph *g = &self->program->graph;
    const bf16_rule *rule = bf16_rule_of(node);
    bf16_form form = {0};
    if (!rule->each && !(rounds && rule->together))
        return form;
    const instruction offered = instruction_of(g, node);
    offer made = {self->options};
    instruction_describe(g, &offered, self->options->largest, made.views, &made.described);
    for (uint32_t i = 0; i < offered.input_count + offered.output_count; i++)
        made.reals |= made.views[i].type == LEVIN_F32 ? slot_of_view(&made, i) : 0;

    if (rounds && rule->together & made.reals && is_accepted(&made, rule->together))
        form.rounded = rule->together & made.reals;
    for (uint32_t slot = 1; slot <= rule->each; slot <<= 1)
        if (slot & rule->each & made.reals & ~form.rounded && is_optional(&made, form, slot))
            form.optional |= slot;
    return form;
}
