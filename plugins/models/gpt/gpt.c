/* GPT-2, with the names and layouts of its published weights. */
#include "plugins/common/plugin.h"
#include "plugins/models/gpt/pretrained.h"

#include <inttypes.h>
#include <levin/graph.h>

static const levin_option options[] = {
    {"layers", LEVIN_OPTION_INTEGER, "4", "Transformer blocks", "[1,2048]"},
    {"heads", LEVIN_OPTION_INTEGER, "4", "Attention heads; they must divide the width", "[1,)"},
    {"width", LEVIN_OPTION_INTEGER, "256", "The size of a token's vector", "[1,2147483647]"},
    {"context", LEVIN_OPTION_INTEGER, "128", "Tokens per sample", "[1,2147483647]"},
    {"positions", LEVIN_OPTION_INTEGER, NULL,
     "Rows of the position table, if more than the context", "[1,2147483647]"},
    {"vocab", LEVIN_OPTION_INTEGER, NULL, "Distinct tokens, if more than the data has",
     "[1,2147483647]"},
};

static int64_t integer_option(const levin_host *host, const char *name, int64_t fallback)
{
    const levin_value *value = host->option(host, name);
    return value->text ? value->integer : fallback;
}

static levin_node projection(levin_graph *graph, const char *name, levin_node x, int64_t outputs)
{
    const int64_t shape[] = {levin_size(graph, x, -1), outputs};
    const levin_node weight =
        levin_layer_weights(graph, name, "weight", 2, shape, LEVIN_INIT_NORMAL, 0.02);
    const levin_node bias =
        levin_layer_weights(graph, name, "bias", 1, &outputs, LEVIN_INIT_CONSTANT, 0);
    return levin_linear_transposed(graph, x, weight, bias);
}

static levin_node block(levin_graph *graph, levin_node x, int64_t width, int64_t heads)
{
    levin_node y = levin_layer_norm_layer(graph, "ln_1", x);
    y = levin_causal_attention(graph, projection(graph, "attn.c_attn", y, 3 * width), heads);
    x = levin_add(graph, x, projection(graph, "attn.c_proj", y, width));

    y = levin_layer_norm_layer(graph, "ln_2", x);
    y = levin_gelu(graph, projection(graph, "mlp.c_fc", y, 4 * width));
    return levin_add(graph, x, projection(graph, "mlp.c_proj", y, width));
}

static levin_status resolve_sizes(gpt *self, const levin_schema *data, levin_error *error)
{
    const levin_host *host = self->host;
    const int64_t tokens = data->input.shape[0];
    if (data->input.type != LEVIN_I32 || data->input.rank != 1)
        return levin_fail(error, LEVIN_INVALID,
                          "model gpt needs sequences of tokens. Give it --data=FILE.txt or "
                          "--data=FILE.bin, or use --model=mlp.");
    self->layers = integer_option(host, "layers", 0);
    self->heads = integer_option(host, "heads", 1);
    self->width = integer_option(host, "width", 0);
    self->positions = integer_option(host, "positions", tokens);
    self->vocab = integer_option(
        host, "vocab", data->vocabulary > data->classes ? data->vocabulary : data->classes);
    if (self->width % self->heads != 0)
        return levin_fail(error, LEVIN_INVALID,
                          "--model.heads=%" PRId64 " does not divide --model.width=%" PRId64 ".",
                          self->heads, self->width);
    if (tokens > self->positions)
        return levin_fail(error, LEVIN_INVALID,
                          "a sample has %" PRId64 " tokens, but the model has %" PRId64
                          " positions. Lower --model.context.",
                          tokens, self->positions);
    return LEVIN_OK;
}

static levin_status build(void *opaque, levin_graph *graph, levin_error *error)
{
    gpt *self = opaque;
    LEVIN_TRY(resolve_sizes(self, graph->schema, error));

    levin_graph_unit(graph, "wte");
    const levin_node token_table =
        levin_matrix(graph, "weight", self->vocab, self->width, LEVIN_INIT_NORMAL, 0.02);
    levin_node x = levin_embedding(graph, graph->input, token_table);

    levin_graph_unit(graph, "wpe");
    const levin_node position_table =
        levin_matrix(graph, "weight", self->positions, self->width, LEVIN_INIT_NORMAL, 0.02);
    x = levin_add(graph, x, levin_first_rows(graph, position_table, levin_size(graph, x, 0)));

    for (int64_t layer = 0; layer < self->layers; layer++) {
        levin_graph_unit(graph, "h.%" PRId64, layer);
        x = block(graph, x, self->width, self->heads);
    }

    levin_graph_unit(graph, "ln_f");
    x = levin_layer_norm_layer(graph, "", x);
    levin_cross_entropy(graph, levin_linear(graph, x, token_table, 0), graph->target);
    return LEVIN_OK;
}

static int64_t context(void *self)
{
    return integer_option(((gpt *)self)->host, "context", 0);
}

static const levin_model model = {.struct_size = sizeof model,
                                  .context = context,
                                  .build = build,
                                  .import_name = gpt_import_name,
                                  .export_folder = gpt_export_folder};
DEFINE_PLUGIN(model, WITH_OPTIONS(options), .create = gpt_create, .destroy = gpt_destroy);

LEVIN_PLUGIN(plugin, LEVIN_KIND_MODEL, "gpt", "gpt2", "1.0", 0, "The GPT-2 language model");
