/* Labels each token of a sequence of any length. Its samples are independent, and token 0 pads. */
#include "tests/integration/models/plugins/field.h"

enum { VOCABULARY = 7, WIDTH = 4 };

static const levin_option options[] = {{"dropout", LEVIN_OPTION_REAL, "0", "Of the embeddings"}};

/* x + tanh(mix(the mean of x over the sample's own tokens)). */
static levin_node add_context(levin_graph *graph, levin_node x, levin_node tokens)
{
    const levin_tensor_ops *ops = graph->ops;
    const levin_dim length = ops->shape(graph, tokens).sizes[1];
    const levin_dim column[] = {LEVIN_DIM_BATCH, length, 1}, row[] = {LEVIN_DIM_BATCH, 1, WIDTH};
    const levin_node is_token =
        ops->binary(graph, LEVIN_FN_NOT_EQUAL, tokens, ops->integer(graph, 0));
    const levin_node mask = ops->reshape(graph, ops->cast(graph, is_token, LEVIN_F32), 3, column);
    const levin_node masked = ops->binary(graph, LEVIN_FN_MULTIPLY, x, mask);
    const levin_node pooled =
        ops->binary(graph, LEVIN_FN_DIVIDE, ops->reduce(graph, LEVIN_REDUCE_SUM, masked, 1 << 1),
                    ops->reduce(graph, LEVIN_REDUCE_SUM, mask, 1 << 1));
    const levin_node mix = levin_matrix(graph, "weight", WIDTH, WIDTH, LEVIN_INIT_NORMAL, 0.5);
    const levin_node context = ops->unary(graph, LEVIN_FN_TANH, ops->linear(graph, pooled, mix, 0));
    ops->output(graph, LEVIN_OUTPUT_PREDICTION, "context", context);
    return ops->binary(graph, LEVIN_FN_ADD, x, ops->reshape(graph, context, 3, row));
}

/* The head is tied to the embedding. Of its two buffers, only the first is exported. */
static levin_node score(levin_graph *graph, levin_node x, levin_node table)
{
    const levin_tensor_ops *ops = graph->ops;
    const levin_node allowed =
        ops->buffer(graph, "head.allowed", &(levin_shape){LEVIN_BOOL, 1, {VOCABULARY}}, 1, 0);
    const levin_node scale =
        ops->buffer(graph, "head.scale", &(levin_shape){LEVIN_F32}, 0.5, LEVIN_BUFFER_NOT_EXPORTED);
    ops->alias(graph, table, "head.weight");
    const levin_node scores =
        ops->binary(graph, LEVIN_FN_MULTIPLY, ops->linear(graph, x, table, 0), scale);
    return ops->where(graph, allowed, scores, ops->real(graph, -30));
}

static levin_status build(void *self, levin_graph *graph, levin_error *error)
{
    const levin_host *host = self;
    const levin_tensor_ops *ops = graph->ops;
    levin_node tokens = 0, labels = 0;
    LEVIN_TRY(find_field(graph, "tokens", &tokens, error));
    LEVIN_TRY(find_field(graph, "labels", &labels, error));

    levin_graph_unit(graph, "embed");
    const levin_node table = levin_matrix(graph, "weight", VOCABULARY, WIDTH, LEVIN_INIT_NORMAL, 1);
    levin_node x = ops->embedding(graph, tokens, table);
    x = ops->dropout(graph, x, host->option(host, "dropout")->real);
    levin_graph_unit(graph, "mix");
    x = add_context(graph, x, tokens);
    levin_graph_unit(graph, "head");
    const levin_node logits = score(graph, x, table);
    ops->output(graph, LEVIN_OUTPUT_PREDICTION, "logits", logits);
    const levin_classification tags = {sizeof tags, logits, labels};
    ops->output(graph, LEVIN_OUTPUT_LOSS, "loss", ops->cross_entropy(graph, &tags));

    /* The length that the samples were padded to, counted in each of them. */
    const levin_node ones = ops->binary(graph, LEVIN_FN_EQUAL, tokens, tokens);
    const levin_node padded =
        ops->reduce(graph, LEVIN_REDUCE_SUM, ops->cast(graph, ones, LEVIN_F32), 1 << 1);
    ops->output(graph, LEVIN_OUTPUT_METRIC, "padded", ops->mean(graph, padded, LEVIN_ALL_AXES));
    return LEVIN_OK;
}

static const levin_model model = {sizeof model, LEVIN_MODEL_TAKES_FIELDS, .build = build};
static const levin_plugin plugin = {.struct_size = sizeof plugin,
                                    .table = &model,
                                    .option_count = LEVIN_COUNT(options),
                                    .options = options};

LEVIN_PLUGIN(plugin, LEVIN_KIND_MODEL, "tagger", "", "1.0", 0, "A test's sequence tagger");
