#include "plugins/models/common/language.h"

#include "sdk/support/integers.h"

#include <stdlib.h>
#include <string.h>

enum {
    IGNORED_LABEL = -100,
    DEFAULT_CONTEXT = 1024,
    STEP_SAMPLES = 8,        /* Per rank. */
    MICRO_BATCH_TOKENS = 512 /* Enough to keep a processor busy; more only takes memory. */
};

/* Adam's best rate falls in proportion to a transformer's width, and LoRA's is ten times that. */
static const double RATE_TIMES_WIDTH = 0.04, LORA_FACTOR = 10;

levin_status language_set_defaults(const pretrained *model, int64_t positions, int64_t width,
                                   levin_error *error)
{
    const levin_host *host = model->host;
    if (!model->folder)
        return LEVIN_OK;
    LEVIN_TRY(pretrained_default(model, "model.context",
                                 (double)min_i64(positions, DEFAULT_CONTEXT), error));
    const bool adapts = host->run_option(host, "lora.rank")->integer > 0;
    char one_digit[16];
    (void)snprintf(one_digit, sizeof one_digit, "%.0e",
                   RATE_TIMES_WIDTH / (double)width * (adapts ? LORA_FACTOR : 1));
    return pretrained_default_rate(model, strtod(one_digit, NULL), error);
}

int64_t language_context(void *model)
{
    return pretrained_size(model, "context", 0);
}

/* Long samples go through the model in several micro-batches, which leaves the step the same. */
static levin_status set_default_batch(const pretrained *model, int64_t length, levin_error *error)
{
    const levin_host *host = model->host;
    if (!model->folder || model->is_restored ||
        host->run_option(host, "batch-size")->source != LEVIN_FROM_DEFAULT)
        return LEVIN_OK;
    int64_t samples = STEP_SAMPLES, passes = 1;
    for (; samples > 1 && samples * length > MICRO_BATCH_TOKENS; passes *= 2)
        samples /= 2;
    LEVIN_TRY(pretrained_default(model, "batch-size", (double)samples, error));
    if (host->run_option(host, "global-batch-size")->text)
        return LEVIN_OK;
    return pretrained_default(model, "accumulate-grad-batches", (double)passes, error);
}

const levin_field *language_find_field(const levin_graph *graph, const char *name)
{
    for (uint32_t i = 0; i < graph->field_count; i++)
        if (strcmp(graph->fields[i].name, name) == 0)
            return &graph->fields[i];
    return NULL;
}

levin_node language_field_node(levin_graph *graph, const levin_field *field)
{
    return field ? graph->ops->field(graph, (uint32_t)(field - graph->fields)) : 0;
}

/* Shifts the labels and not the logits, whose gradient would then need a copy. */
static levin_node next_labels(levin_graph *graph, levin_node labels, levin_dim length)
{
    const levin_tensor_ops *ops = graph->ops;
    const levin_dim row[] = {1, length};
    const levin_node position = ops->reshape(graph, ops->arange(graph, length), 2, row);
    const levin_node next = ops->binary(graph, LEVIN_FN_ADD, position, ops->integer(graph, 1));
    const levin_node exists = ops->binary(graph, LEVIN_FN_LESS, next, ops->integer(graph, length));
    const levin_node shifted =
        ops->gather(graph, labels, 1, ops->where(graph, exists, next, position));
    return ops->where(graph, exists, shifted, ops->integer(graph, IGNORED_LABEL));
}

static bool is_sequence(int32_t type, int32_t rank)
{
    return rank == 1 && (type == LEVIN_I32 || type == LEVIN_I64);
}

static levin_status find_batch(const pretrained *model, levin_graph *graph, language_batch *batch,
                               levin_error *error)
{
    const levin_field *tokens = language_find_field(graph, "input_ids"),
                      *labels = language_find_field(graph, "labels");
    const levin_tensor *input = &graph->schema->input;
    if (tokens ? !is_sequence(tokens->type, tokens->rank) : !is_sequence(input->type, input->rank))
        return levin_fail(error, LEVIN_INVALID,
                          "model %s needs sequences of tokens. Give it a .txt, .jsonl or .bin "
                          "file as --data, or use --model=mlp.",
                          model->format->names[0]);
    if (!tokens) {
        *batch =
            (language_batch){graph->input, graph->target, false, input->shape[0], input->shape[0]};
        return LEVIN_OK;
    }
    *batch = (language_batch){language_field_node(graph, tokens), .has_fields = true,
                              .length = tokens->variable_axes ? LEVIN_DIM_LENGTH : tokens->shape[0],
                              .longest = tokens->shape[0]};
    if (labels && (!is_sequence(labels->type, labels->rank) ||
                   labels->variable_axes != tokens->variable_axes ||
                   (!tokens->variable_axes && labels->shape[0] != tokens->shape[0])))
        return levin_fail(error, LEVIN_INVALID,
                          "model %s needs an integer in the data's labels for each of its "
                          "input_ids.",
                          model->format->names[0]);
    if (labels)
        batch->next = next_labels(graph, language_field_node(graph, labels), batch->length);
    if (language_find_field(graph, "attention_mask"))
        levin_say(model->host, LEVIN_WARNING,
                  "model %s does not read attention_mask. The result is the same only if samples "
                  "are padded on the right, with labels of -100.",
                  model->format->names[0]);
    return LEVIN_OK;
}

levin_status language_begin(const pretrained *model, levin_graph *graph, language_batch *batch,
                            levin_error *error)
{
    LEVIN_TRY(find_batch(model, graph, batch, error));
    batch->vocabulary =
        pretrained_size(model, "vocab", max_i64(graph->schema->vocabulary, graph->schema->classes));
    if (batch->vocabulary == 0)
        return levin_fail(error, LEVIN_INVALID,
                          "the data does not say how many tokens there are. Give --model.vocab.");
    return set_default_batch(model, batch->longest, error);
}

/* Only the call of graph.h checks the schema's vocabulary against the table. */
levin_node language_embed(levin_graph *graph, const language_batch *batch, levin_node table)
{
    return batch->has_fields ? graph->ops->embedding(graph, batch->tokens, table)
                             : levin_embedding(graph, batch->tokens, table);
}

void language_end(levin_graph *graph, const language_batch *batch, levin_node logits)
{
    const levin_tensor_ops *ops = graph->ops;
    ops->output(graph, LEVIN_OUTPUT_PREDICTION, "logits", logits);
    const levin_classification next = {sizeof next, logits, batch->next};
    if (batch->next)
        ops->output(graph, LEVIN_OUTPUT_LOSS, "loss", ops->cross_entropy(graph, &next));
}
