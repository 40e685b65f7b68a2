/* BERT (Devlin et al., 2019) and DistilBERT for sequence classification, with the names and layouts
 * of `transformers`. */
#include "plugins/common/plugin.h"
#include "plugins/models/bert/config.h"
#include "plugins/models/common/language.h"

#include <config.h>
#include <inttypes.h>

enum { DEFAULT_BATCH = 16 };

static const levin_option options[] = {
    {"layers", LEVIN_OPTION_INTEGER, "4", "Transformer blocks", "[1,2048]"},
    {"heads", LEVIN_OPTION_INTEGER, "4", "Attention heads; they must divide the width",
     "[1,65536]"},
    {"width", LEVIN_OPTION_INTEGER, "256", "The size of a token's vector", "[1,2147483647]"},
    {"mlp-width", LEVIN_OPTION_INTEGER, NULL,
     "The size within a block's MLP (default: four times the width)", "[1,2147483647]"},
    {"context", LEVIN_OPTION_INTEGER, "128", "The most tokens in a sample", "[1,2147483647]"},
    {"positions", LEVIN_OPTION_INTEGER, NULL, "Rows of the position table (default: the context)",
     "[1,2147483647]"},
    {"vocab", LEVIN_OPTION_INTEGER, NULL, "Distinct tokens, if more than the data has",
     "[1,2147483647]"},
    {"dropout", LEVIN_OPTION_REAL, NULL, "Every dropout's share (default: the model's own, or 0.1)",
     "[0,1)"},
    {"distilled", LEVIN_OPTION_BOOLEAN, "false", "Be a DistilBERT"},
};

/* BERT's names, and then DistilBERT's. */
static const struct block_names {
    const char *block, *query, *key, *value, *projection, *attention_norm, *up, *down, *mlp_norm;
} names[] = {{"encoder.layer", "attention.self.query", "attention.self.key", "attention.self.value",
              "attention.output.dense", "attention.output.LayerNorm", "intermediate.dense",
              "output.dense", "output.LayerNorm"},
             {"transformer.layer", "attention.q_lin", "attention.k_lin", "attention.v_lin",
              "attention.out_lin", "sa_layer_norm", "ffn.lin1", "ffn.lin2", "output_layer_norm"}};

typedef struct text_batch {
    levin_node tokens, types; /* [B,T]. The second may be 0. */
    levin_node mask;          /* [B,1,1,T], true where there is no padding; or 0. */
    levin_node labels;        /* Or 0. */
    levin_dim length;
} text_batch;

/* The data has the fields of `transformers`, or else the schema's input and target. */
static levin_status find_batch(const bert *self, levin_graph *graph, text_batch *batch,
                               levin_error *error)
{
    const levin_tensor_ops *ops = graph->ops;
    const levin_field *ids = language_find_field(graph, "input_ids");
    const levin_field *labels = language_find_field(graph, "labels");
    labels = labels ? labels : language_find_field(graph, "label");
    *batch = (text_batch){ids ? language_field_node(graph, ids) : graph->input,
                          language_field_node(graph, language_find_field(graph, "token_type_ids")),
                          language_field_node(graph, language_find_field(graph, "attention_mask")),
                          ids ? language_field_node(graph, labels) : graph->target};
    /* Without --data there are synthetic tokens, and a sample's second one serves as its class. */
    const levin_host *host = self->base.files.host;
    if (host->run_option(host, "data")->source == LEVIN_FROM_DEFAULT && !ids)
        batch->labels = ops->slice(graph, batch->labels, 1, 0, 1, 1);
    const levin_shape shape = ops->shape(graph, batch->tokens);
    if (shape.rank != 2 || shape.type == LEVIN_F32)
        return levin_fail(error, LEVIN_INVALID,
                          "model bert needs texts. Give it a .jsonl file with \"text\" and "
                          "\"label\", or a table with --data.text=COLUMN.");
    const int64_t longest = ids ? ids->shape[0] : shape.sizes[1];
    if (longest > self->positions)
        return levin_fail(error, LEVIN_INVALID,
                          "a sample has %" PRId64 " tokens, but the model has %" PRId64
                          " positions. Shorten the samples, as with --data.max-length.",
                          longest, self->positions);
    batch->length = shape.sizes[1];
    if (batch->mask)
        batch->mask = ops->cast(graph, batch->mask, LEVIN_BOOL);
    else if (levin_dim_is_symbolic(batch->length))
        batch->mask = ops->binary(graph, LEVIN_FN_NOT_EQUAL, batch->tokens,
                                  ops->integer(graph, self->padding));
    if (batch->mask)
        batch->mask = ops->reshape(graph, batch->mask, 4,
                                   (levin_dim[]){LEVIN_DIM_BATCH, 1, 1, batch->length});
    return LEVIN_OK;
}

static levin_node matrix(bert *self, levin_graph *graph, const char *layer, int64_t rows,
                         int64_t columns)
{
    return pretrained_parameter(&self->base.files, graph, layer, "weight", rows, columns,
                                LEVIN_INIT_NORMAL, 0.02);
}

static levin_node vector(bert *self, levin_graph *graph, const char *layer, const char *name,
                         int64_t length, double value)
{
    return pretrained_parameter(&self->base.files, graph, layer, name, length, 0,
                                LEVIN_INIT_CONSTANT, value);
}

static levin_node linear(bert *self, levin_graph *graph, const char *layer, levin_node x,
                         int64_t outputs, int64_t inputs)
{
    const levin_node weight = matrix(self, graph, layer, outputs, inputs);
    return graph->ops->linear(graph, x, weight, vector(self, graph, layer, "bias", outputs, 0));
}

/* Normalises x + y. */
static levin_node add_and_norm(bert *self, levin_graph *graph, const char *layer, levin_node x,
                               levin_node y)
{
    const levin_node weight = vector(self, graph, layer, "weight", self->width, 1);
    const levin_node bias = vector(self, graph, layer, "bias", self->width, 0);
    x = graph->ops->binary(graph, LEVIN_FN_ADD, x, y);
    return graph->ops->layer_norm(graph, x, weight, bias, self->epsilon);
}

static levin_node embed(bert *self, levin_graph *graph, const text_batch *batch)
{
    const levin_tensor_ops *ops = graph->ops;
    const int64_t width = self->width;
    pretrained_unit(&self->base.files, graph, "%s.embeddings", bert_prefix(self));
    levin_node x = ops->embedding(graph, batch->tokens,
                                  matrix(self, graph, "word_embeddings", self->vocab, width));
    const levin_node positions =
        ops->embedding(graph, ops->arange(graph, batch->length),
                       matrix(self, graph, "position_embeddings", self->positions, width));
    if (self->token_types) {
        const levin_node table =
            matrix(self, graph, "token_type_embeddings", self->token_types, width);
        x = ops->binary(graph, LEVIN_FN_ADD, x,
                        batch->types ? ops->embedding(graph, batch->types, table)
                                     : ops->slice(graph, table, 0, 0, 1, 1));
    }
    return ops->dropout(graph, add_and_norm(self, graph, "LayerNorm", x, positions), self->dropout);
}

static const int32_t SWAP_HEADS[] = {0, 2, 1, 3}; /* Between [B,T,H,D] and [B,H,T,D]. */

/* x[B,T,C] -> [B,H,T,D]. */
static levin_node project(bert *self, levin_graph *graph, const char *layer, levin_node x,
                          levin_dim length)
{
    const levin_dim shape[] = {LEVIN_DIM_BATCH, length, self->heads, self->width / self->heads};
    x = linear(self, graph, layer, x, self->width, self->width);
    return graph->ops->permute(graph, graph->ops->reshape(graph, x, 4, shape), SWAP_HEADS);
}

static levin_node block(bert *self, levin_graph *graph, levin_node x, const text_batch *batch)
{
    const levin_tensor_ops *ops = graph->ops;
    const struct block_names *name = &names[self->distilled];
    const int64_t width = self->width;
    levin_attention attention = {
        .struct_size = sizeof attention, .mask = batch->mask, .dropout = self->attention_dropout};
    attention.queries = project(self, graph, name->query, x, batch->length);
    attention.keys = project(self, graph, name->key, x, batch->length);
    attention.values = project(self, graph, name->value, x, batch->length);
    levin_node y = ops->permute(graph, ops->attention(graph, &attention), SWAP_HEADS);
    y = ops->reshape(graph, y, 3, (levin_dim[]){LEVIN_DIM_BATCH, batch->length, width});
    y = linear(self, graph, name->projection, y, width, width);
    y = ops->dropout(graph, y, self->distilled ? 0 : self->dropout);
    x = add_and_norm(self, graph, name->attention_norm, x, y);

    y = ops->unary(graph, self->activation,
                   linear(self, graph, name->up, x, self->mlp_width, width));
    y = linear(self, graph, name->down, y, width, self->mlp_width);
    return add_and_norm(self, graph, name->mlp_norm, x, ops->dropout(graph, y, self->dropout));
}

static levin_node head(bert *self, levin_graph *graph, levin_node x)
{
    const levin_tensor_ops *ops = graph->ops;
    pretrained *files = &self->base.files;
    files->in_head = true;
    pretrained_unit(files, graph, self->distilled ? "pre_classifier" : "bert.pooler.dense");
    x = ops->unary(graph, self->distilled ? LEVIN_FN_RELU : LEVIN_FN_TANH,
                   linear(self, graph, "", x, self->width, self->width));
    pretrained_unit(files, graph, "classifier");
    return linear(self, graph, "", ops->dropout(graph, x, self->head_dropout),
                  self->base.head.outputs, self->width);
}

static levin_status build(void *opaque, levin_graph *graph, levin_error *error)
{
    bert *self = opaque;
    text_batch batch;
    const bool has_tokens = graph->schema->vocabulary || language_find_field(graph, "input_ids");
    LEVIN_TRY(bert_configure(self, has_tokens ? graph->schema->vocabulary : 1, error));
    LEVIN_TRY(find_batch(self, graph, &batch, error));
    LEVIN_TRY(classifier_begin(&self->base, graph, batch.labels, DEFAULT_BATCH, error));

    levin_node x = embed(self, graph, &batch);
    for (int64_t layer = 0; layer < self->layers; layer++) {
        pretrained_unit(&self->base.files, graph, "%s.%s.%" PRId64, bert_prefix(self),
                        names[self->distilled].block, layer);
        x = block(self, graph, x, &batch);
    }
    x = graph->ops->slice(graph, x, 1, 0, 1, 1); /* The head reads only the first token. */
    x = graph->ops->reshape(graph, x, 2, (levin_dim[]){LEVIN_DIM_BATCH, self->width});
    return classifier_end(&self->base, graph, x, self->base.head.outputs ? head(self, graph, x) : 0,
                          error);
}

static const levin_model model = {.struct_size = sizeof model,
                                  .flags = LEVIN_MODEL_TAKES_FIELDS,
                                  .context = language_context,
                                  .build = build,
                                  .import_name = bert_import_name,
                                  .export_folder = bert_export_folder,
                                  .recognise = pretrained_recognise,
                                  .initial_values = pretrained_initial_values,
                                  .classes = classifier_classes,
                                  .class_name = classifier_class_name};
DEFINE_PLUGIN(model, WITH_OPTIONS(options), .create = bert_create, .destroy = classifier_destroy,
              .save_state = pretrained_save_state, .load_state = pretrained_load_state);

LEVIN_PLUGIN(
    plugin, LEVIN_KIND_MODEL, "bert", "", PACKAGE_VERSION, 0,
    "A BERT that classifies texts, from scratch; or a BERT or DistilBERT as --model=FOLDER");
