/* Llama, and with it Mistral, Qwen2 and Qwen3, with the names and layouts of `transformers`. */
#include "plugins/common/plugin.h"
#include "plugins/models/llama/config.h"

#include <config.h>
#include <inttypes.h>
#include <math.h>

static const levin_option options[] = {
    {"layers", LEVIN_OPTION_INTEGER, "4", "Transformer blocks", "[1,2048]"},
    {"heads", LEVIN_OPTION_INTEGER, "4", "Query heads; they must divide the width", "[1,65536]"},
    {"kv-heads", LEVIN_OPTION_INTEGER, NULL, "Key and value heads, if fewer", "[1,65536]"},
    {"width", LEVIN_OPTION_INTEGER, "256", "The size of a token's vector", "[1,2147483647]"},
    {"mlp-width", LEVIN_OPTION_INTEGER, NULL,
     "The size within a block's MLP (default: about 8/3 of the width)", "[1,2147483647]"},
    {"context", LEVIN_OPTION_INTEGER, "128", "Tokens per sample", "[1,2147483647]"},
    {"vocab", LEVIN_OPTION_INTEGER, NULL, "Distinct tokens, if more than the data has",
     "[1,2147483647]"},
    {"tie-embeddings", LEVIN_OPTION_BOOLEAN, "false", "Use the token table as the output layer"},
};

/* What every block needs to know of the positions. */
typedef struct positions {
    levin_dim length;
    levin_node cos, sin; /* [T,1,D/2]. */
    levin_node mask;     /* [T,T], or 0 if attention is only causal. */
} positions;

/* Radians per position of a pair of values, rounded where `transformers` rounds. */
static float frequency(const rope_config *rope, int64_t pair, int64_t head_size)
{
    const double plain = 1 / (float)pow(rope->theta, (float)(2 * pair) / (float)head_size);
    const double turns = rope->original_length * plain / (2 * M_PI);
    const double kept =
        rope->high > 0 ? fmin(1, fmax(0, (turns - rope->low) / (rope->high - rope->low))) : 0;
    return (float)(kept * plain + (1 - kept) * plain / rope->factor);
}

static positions locate_tokens(const llama *self, levin_graph *graph, levin_dim length)
{
    const levin_tensor_ops *ops = graph->ops;
    float frequencies[LLAMA_MAX_HEAD_SIZE / 2];
    const levin_shape pairs = {LEVIN_F32, 1, {self->head_size / 2}};
    for (int64_t pair = 0; pair < pairs.sizes[0]; pair++)
        frequencies[pair] = frequency(&self->rope, pair, self->head_size);
    const levin_node index = ops->arange(graph, length);
    const levin_node angles = ops->binary(
        graph, LEVIN_FN_MULTIPLY, ops->reshape(graph, index, 3, (levin_dim[]){length, 1, 1}),
        ops->constant(graph, &pairs, frequencies));
    positions found = {length, ops->unary(graph, LEVIN_FN_COS, angles),
                       ops->unary(graph, LEVIN_FN_SIN, angles)};
    if (self->window > 0 && (levin_dim_is_symbolic(length) || length > self->window)) {
        const levin_node query = ops->reshape(graph, index, 2, (levin_dim[]){length, 1});
        const levin_node distance = ops->binary(graph, LEVIN_FN_SUBTRACT, query, index);
        found.mask = ops->binary(graph, LEVIN_FN_LESS, distance, ops->integer(graph, self->window));
    }
    return found;
}

/* Rotates each pair (x[i], x[i + D/2]) of x[B,T,H,D] by its angle. */
static levin_node rotate(levin_graph *graph, levin_node x, const positions *at)
{
    const levin_tensor_ops *ops = graph->ops;
    const levin_dim half = ops->shape(graph, x).sizes[3] / 2;
    const levin_node a = ops->slice(graph, x, 3, 0, half, 1),
                     b = ops->slice(graph, x, 3, half, half, 1);
    const levin_node parts[] = {
        ops->binary(graph, LEVIN_FN_SUBTRACT, ops->binary(graph, LEVIN_FN_MULTIPLY, a, at->cos),
                    ops->binary(graph, LEVIN_FN_MULTIPLY, b, at->sin)),
        ops->binary(graph, LEVIN_FN_ADD, ops->binary(graph, LEVIN_FN_MULTIPLY, b, at->cos),
                    ops->binary(graph, LEVIN_FN_MULTIPLY, a, at->sin))};
    return ops->concatenate(graph, 2, parts, 3);
}

static int64_t last_size(levin_graph *graph, levin_node x)
{
    const levin_shape shape = graph->ops->shape(graph, x);
    return shape.rank > 0 ? shape.sizes[shape.rank - 1] : 0;
}

static levin_node matrix(llama *self, levin_graph *graph, const char *layer, int64_t rows,
                         int64_t columns)
{
    return pretrained_parameter(&self->files, graph, layer, "weight", rows, columns,
                                LEVIN_INIT_NORMAL, 0.02);
}

static levin_node linear(llama *self, levin_graph *graph, const char *layer, levin_node x,
                         int64_t outputs, bool has_bias)
{
    const levin_node weight = matrix(self, graph, layer, outputs, last_size(graph, x));
    const levin_node bias = has_bias ? pretrained_parameter(&self->files, graph, layer, "bias",
                                                            outputs, 0, LEVIN_INIT_CONSTANT, 0)
                                     : 0;
    return graph->ops->linear(graph, x, weight, bias);
}

static levin_node norm(llama *self, levin_graph *graph, const char *layer, levin_node x)
{
    const levin_node weight = pretrained_parameter(&self->files, graph, layer, "weight",
                                                   last_size(graph, x), 0, LEVIN_INIT_CONSTANT, 1);
    return graph->ops->rms_norm(graph, x, weight, self->epsilon);
}

/* x[B,T,C] -> [B,T,H,D]. */
static levin_node project(llama *self, levin_graph *graph, const char *layer, levin_node x,
                          int64_t heads, levin_dim length)
{
    const levin_dim shape[] = {LEVIN_DIM_BATCH, length, heads, self->head_size};
    x = linear(self, graph, layer, x, heads * self->head_size, self->qkv_bias);
    return graph->ops->reshape(graph, x, 4, shape);
}

static levin_node self_attention(llama *self, levin_graph *graph, levin_node x, const positions *at)
{
    static const int32_t swap[] = {0, 2, 1, 3}; /* Between [B,T,H,D] and [B,H,T,D]. */
    const levin_tensor_ops *ops = graph->ops;
    levin_node q = project(self, graph, "self_attn.q_proj", x, self->heads, at->length);
    levin_node k = project(self, graph, "self_attn.k_proj", x, self->kv_heads, at->length);
    const levin_node v = project(self, graph, "self_attn.v_proj", x, self->kv_heads, at->length);
    if (self->qk_norm) {
        q = norm(self, graph, "self_attn.q_norm", q);
        k = norm(self, graph, "self_attn.k_norm", k);
    }
    levin_attention attention = {
        .struct_size = sizeof attention, .mask = at->mask, .causal = 1, .dropout = self->dropout};
    attention.queries = ops->permute(graph, rotate(graph, q, at), swap);
    attention.keys = ops->permute(graph, rotate(graph, k, at), swap);
    attention.values = ops->permute(graph, v, swap);
    const levin_dim merged[] = {LEVIN_DIM_BATCH, at->length, self->heads * self->head_size};
    x = ops->reshape(graph, ops->permute(graph, ops->attention(graph, &attention), swap), 3,
                     merged);
    return linear(self, graph, "self_attn.o_proj", x, self->width, self->output_bias);
}

static levin_node mlp(llama *self, levin_graph *graph, levin_node x)
{
    const levin_tensor_ops *ops = graph->ops;
    const levin_node gate =
        linear(self, graph, "mlp.gate_proj", x, self->mlp_width, self->mlp_bias);
    const levin_node up = linear(self, graph, "mlp.up_proj", x, self->mlp_width, self->mlp_bias);
    x = ops->binary(graph, LEVIN_FN_MULTIPLY, ops->unary(graph, LEVIN_FN_SILU, gate), up);
    return linear(self, graph, "mlp.down_proj", x, self->width, self->mlp_bias);
}

static levin_node block(llama *self, levin_graph *graph, levin_node x, const positions *at)
{
    const levin_tensor_ops *ops = graph->ops;
    x = ops->binary(graph, LEVIN_FN_ADD, x,
                    self_attention(self, graph, norm(self, graph, "input_layernorm", x), at));
    return ops->binary(graph, LEVIN_FN_ADD, x,
                       mlp(self, graph, norm(self, graph, "post_attention_layernorm", x)));
}

/* As nn.Embedding with a padding_idx. */
static levin_node embed(const llama *self, levin_graph *graph, const language_batch *batch,
                        levin_node table)
{
    const levin_tensor_ops *ops = graph->ops;
    const levin_node x = language_embed(graph, batch, table);
    if (self->padding < 0)
        return x;
    const levin_node tokens =
        ops->reshape(graph, batch->tokens, 3, (levin_dim[]){LEVIN_DIM_BATCH, batch->length, 1});
    const levin_node pads =
        ops->binary(graph, LEVIN_FN_EQUAL, tokens, ops->integer(graph, self->padding));
    return ops->where(graph, pads, ops->detach(graph, x), x);
}

static levin_status build(void *opaque, levin_graph *graph, levin_error *error)
{
    llama *self = opaque;
    pretrained *files = &self->files;
    language_batch batch;
    LEVIN_TRY(language_begin(files, graph, &batch, error));
    LEVIN_TRY(llama_configure(self, batch.vocabulary, error));
    LEVIN_TRY(pretrained_begin(files, error));

    pretrained_unit(files, graph, "model.embed_tokens");
    levin_node table = matrix(self, graph, "", self->vocab, self->width);
    levin_node x = embed(self, graph, &batch, table);
    const positions at = locate_tokens(self, graph, batch.length);
    for (int64_t layer = 0; layer < self->layers; layer++) {
        pretrained_unit(files, graph, "model.layers.%" PRId64, layer);
        x = block(self, graph, x, &at);
    }
    pretrained_unit(files, graph, "model.norm");
    x = norm(self, graph, "", x);
    if (!self->tied) {
        pretrained_unit(files, graph, "lm_head");
        table = matrix(self, graph, "", self->vocab, self->width);
    }
    language_end(graph, &batch, graph->ops->linear(graph, x, table, 0));

    LEVIN_TRY(pretrained_end(files, error));
    return self->tied
               ? pretrained_check_tied(files, "model.embed_tokens.weight", "lm_head.weight", error)
               : LEVIN_OK;
}

static const levin_model model = {.struct_size = sizeof model,
                                  .flags = LEVIN_MODEL_TAKES_FIELDS,
                                  .context = language_context,
                                  .build = build,
                                  .import_name = llama_import_name,
                                  .export_folder = llama_export_folder,
                                  .recognise = pretrained_recognise,
                                  .initial_values = pretrained_initial_values};
DEFINE_PLUGIN(model, WITH_OPTIONS(options), .create = llama_create, .destroy = pretrained_destroy,
              .save_state = pretrained_save_state, .load_state = pretrained_load_state);

LEVIN_PLUGIN(plugin, LEVIN_KIND_MODEL, "llama", "", PACKAGE_VERSION, 0,
             "Llama from scratch; or a Llama, Mistral, Qwen2 or Qwen3 given as --model=FOLDER");
