/* GPT-2, with the names and layouts of its published weights. */
#include "plugins/common/plugin.h"
#include "plugins/models/gpt/config.h"

#include <config.h>
#include <inttypes.h>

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

static levin_node projection(gpt *self, levin_graph *graph, const char *name, levin_node x,
                             int64_t inputs, int64_t outputs)
{
    const levin_node weight = pretrained_parameter(&self->files, graph, name, "weight", inputs,
                                                   outputs, LEVIN_INIT_NORMAL, 0.02);
    const levin_node bias =
        pretrained_parameter(&self->files, graph, name, "bias", outputs, 0, LEVIN_INIT_CONSTANT, 0);
    return levin_linear_transposed(graph, x, weight, bias);
}

static levin_node norm(gpt *self, levin_graph *graph, const char *name, levin_node x)
{
    const levin_node weight = pretrained_parameter(&self->files, graph, name, "weight", self->width,
                                                   0, LEVIN_INIT_CONSTANT, 1);
    const levin_node bias = pretrained_parameter(&self->files, graph, name, "bias", self->width, 0,
                                                 LEVIN_INIT_CONSTANT, 0);
    return levin_layer_norm(graph, x, weight, bias, 1e-5);
}

static levin_node block(gpt *self, levin_graph *graph, levin_node x)
{
    const int64_t width = self->width;
    levin_node y = norm(self, graph, "ln_1", x);
    y = projection(self, graph, "attn.c_attn", y, width, 3 * width);
    y = levin_causal_attention(graph, y, self->heads);
    x = levin_add(graph, x, projection(self, graph, "attn.c_proj", y, width, width));

    y = norm(self, graph, "ln_2", x);
    y = levin_gelu(graph, projection(self, graph, "mlp.c_fc", y, width, 4 * width));
    return levin_add(graph, x, projection(self, graph, "mlp.c_proj", y, 4 * width, width));
}

/* Declares a unit that is one table. */
static levin_node table(gpt *self, levin_graph *graph, const char *name, int64_t rows)
{
    pretrained_unit(&self->files, graph, "%s", name);
    return pretrained_parameter(&self->files, graph, "", "weight", rows, self->width,
                                LEVIN_INIT_NORMAL, 0.02);
}

static levin_status resolve_sizes(gpt *self, const language_batch *batch, levin_error *error)
{
    const pretrained *files = &self->files;
    const int64_t tokens = batch->longest;
    self->layers = pretrained_size(files, "layers", 0);
    self->heads = pretrained_size(files, "heads", 1);
    self->width = pretrained_size(files, "width", 0);
    self->positions =
        pretrained_size(files, "positions", batch->has_fields ? language_context(self) : tokens);
    self->vocab = batch->vocabulary;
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

/* With the schema's input and target, the graph needs only the operations of operation.h, which
 * every accelerator has. With fields, positions come from `arange`, as a key and value cache needs.
 */
static levin_status build(void *opaque, levin_graph *graph, levin_error *error)
{
    gpt *self = opaque;
    const levin_tensor_ops *ops = graph->ops;
    language_batch batch;
    LEVIN_TRY(language_begin(&self->files, graph, &batch, error));
    LEVIN_TRY(resolve_sizes(self, &batch, error));
    LEVIN_TRY(pretrained_begin(&self->files, error));

    const levin_node tokens = table(self, graph, "wte", self->vocab);
    levin_node x = language_embed(graph, &batch, tokens);
    const levin_node positions = table(self, graph, "wpe", self->positions);
    x = levin_add(graph, x,
                  batch.has_fields
                      ? ops->embedding(graph, ops->arange(graph, batch.length), positions)
                      : levin_first_rows(graph, positions, batch.length));
    for (int64_t layer = 0; layer < self->layers; layer++) {
        pretrained_unit(&self->files, graph, "h.%" PRId64, layer);
        x = block(self, graph, x);
    }
    pretrained_unit(&self->files, graph, "ln_f");
    const levin_node logits = levin_linear(graph, norm(self, graph, "", x), tokens, 0);
    if (batch.has_fields)
        language_end(graph, &batch, logits);
    else
        levin_cross_entropy(graph, logits, graph->target);
    return pretrained_end(&self->files, error);
}

static const levin_model model = {.struct_size = sizeof model,
                                  .flags = LEVIN_MODEL_TAKES_FIELDS,
                                  .context = language_context,
                                  .build = build,
                                  .import_name = gpt_import_name,
                                  .export_folder = gpt_export_folder,
                                  .recognise = pretrained_recognise,
                                  .initial_values = pretrained_initial_values};
DEFINE_PLUGIN(model, WITH_OPTIONS(options), .create = gpt_create, .destroy = pretrained_destroy,
              .save_state = pretrained_save_state, .load_state = pretrained_load_state);

LEVIN_PLUGIN(plugin, LEVIN_KIND_MODEL, "gpt", "gpt2", PACKAGE_VERSION, 0,
             "GPT-2 from scratch, or given as --model=FOLDER");
