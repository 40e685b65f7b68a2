#include "plugins/models/bert/config.h"

#include "plugins/models/common/language.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static const pretrained_format format = {{"bert"}, {"bert", "distilbert"}, bert_import_name};

/* Each array has BERT's entry and then DistilBERT's. */
static const struct {
    const char *option, *keys[2];
    int64_t fallbacks[2];
    size_t offset;
} sizes[] = {
    {"layers", {"num_hidden_layers", "n_layers"}, {12, 6}, offsetof(bert, layers)},
    {"heads", {"num_attention_heads", "n_heads"}, {12, 12}, offsetof(bert, heads)},
    {"width", {"hidden_size", "dim"}, {768, 768}, offsetof(bert, width)},
    {"mlp-width", {"intermediate_size", "hidden_dim"}, {3072, 3072}, offsetof(bert, mlp_width)},
    {"vocab", {"vocab_size", "vocab_size"}, {30522, 30522}, offsetof(bert, vocab)},
    {"positions",
     {"max_position_embeddings", "max_position_embeddings"},
     {512, 512},
     offsetof(bert, positions)},
};
static const struct {
    const char *dropout, *attention_dropout, *head_dropout, *activation, *architecture;
} keys[] = {{"hidden_dropout_prob", "attention_probs_dropout_prob", "classifier_dropout",
             "hidden_act", "BertForSequenceClassification"},
            {"dropout", "attention_dropout", "seq_classif_dropout", "activation",
             "DistilBertForSequenceClassification"}};

#define ACTIVATIONS "[\"gelu\", \"gelu_new\", \"gelu_pytorch_tanh\", \"relu\"]"

static const char supported_settings[] = "{\"model_type\": [\"bert\", \"distilbert\"],"
                                         " \"hidden_act\": " ACTIVATIONS ","
                                         " \"activation\": " ACTIVATIONS ","
                                         " \"position_embedding_type\": [\"absolute\", null],"
                                         " \"sinusoidal_pos_embds\": [false],"
                                         " \"is_decoder\": [false],"
                                         " \"add_cross_attention\": [false],"
                                         " \"pruned_heads\": [{}]}";

/* Of pretraining, of question answering, and a buffer in old files. */
static const char *const unused_tensors[] = {"cls.*", "vocab_*", "qa_outputs.*",
                                             "*embeddings.position_ids"};

static bool fits(const char *pattern, const json_t *text)
{
    return json_is_string(text) && fnmatch(pattern, json_string_value(text), 0) == 0;
}

static bool has_architecture(const json_t *config, const char *pattern)
{
    return fits(pattern, json_array_get(json_object_get(config, "architectures"), 0));
}

static head_config read_head(const json_t *config)
{
    json_t *names = pretrained_get(config, "id2label");
    if (pretrained_get(config, "architectures")
            ? !has_architecture(config, "*ForSequenceClassification")
            : !names)
        return (head_config){0};
    const json_t *count = pretrained_get(config, "num_labels");
    const json_t *problem = pretrained_get(config, "problem_type");
    const int64_t outputs = names   ? (int64_t)json_object_size(names)
                            : count ? json_integer_value(count)
                                    : 2;
    return (head_config){outputs, !problem || fits("single_label*", problem), names};
}

static levin_status set_options(const pretrained *files, levin_error *error)
{
    const bool distilled = fits("distilbert", json_object_get(files->config, "model_type"));
    LEVIN_TRY(
        pretrained_check(files, files->config, json_loads(supported_settings, 0, NULL), error));
    if (!pretrained_get(files->config, "model_type"))
        return levin_fail(error, LEVIN_INVALID, "%s has no model_type, so it is not a BERT's.",
                          files->path);
    LEVIN_TRY(files->host->set_option(files->host, "model.distilled", distilled ? "true" : "false",
                                      error));
    for (size_t i = 0; i < LEVIN_COUNT(sizes); i++)
        LEVIN_TRY(pretrained_set_size(files, sizes[i].option, sizes[i].keys[distilled],
                                      sizes[i].fallbacks[distilled], error));
    const int64_t positions = pretrained_size(files, "positions", 0);
    LEVIN_TRY(language_set_defaults(files, positions, pretrained_size(files, "width", 0), error));
    return pretrained_default(files, "model.context", (double)positions, error);
}

levin_status bert_create(const levin_host *host, void **opaque, levin_error *error)
{
    bert *self = *opaque = calloc(1, sizeof *self);
    if (!self)
        return out_of_memory(error);
    LEVIN_TRY(classifier_open(&self->base, host, &format, read_head, error));
    if (!self->base.files.config)
        return LEVIN_OK;
    LEVIN_TRY(set_options(&self->base.files, error));
    /* A setting at fault is reported before the data is read. */
    return bert_configure(self, 0, error);
}

static levin_status read_dropout(bert *self, levin_error *error)
{
    const pretrained *files = &self->base.files;
    const json_t *config = files->config;
    const levin_value *given = files->host->option(files->host, "dropout");
    self->dropout = self->attention_dropout = self->head_dropout = given->text ? given->real : 0.1;
    if (given->text)
        return LEVIN_OK;
    const size_t family = self->distilled;
    LEVIN_TRY(pretrained_real(files, config, keys[family].dropout, 0, 0.99, &self->dropout, error));
    LEVIN_TRY(pretrained_real(files, config, keys[family].attention_dropout, 0, 0.99,
                              &self->attention_dropout, error));
    self->head_dropout = self->distilled ? 0.2 : self->dropout;
    return pretrained_real(files, config, keys[family].head_dropout, 0, 0.99, &self->head_dropout,
                           error);
}

static levin_status read_sizes(bert *self, int64_t vocab, levin_error *error)
{
    const pretrained *files = &self->base.files;
    self->layers = pretrained_size(files, "layers", 0);
    self->heads = pretrained_size(files, "heads", 0);
    self->width = pretrained_size(files, "width", 0);
    self->mlp_width = pretrained_size(files, "mlp-width", 4 * self->width);
    self->vocab = pretrained_size(files, "vocab", vocab);
    self->positions = pretrained_size(files, "positions", language_context(self));
    if (self->vocab == 0)
        return levin_fail(error, LEVIN_INVALID,
                          "the data does not say how many tokens there are. Give --model.vocab.");
    if (self->width % self->heads != 0)
        return levin_fail(error, LEVIN_INVALID,
                          "--model.heads=%" PRId64 " does not divide --model.width=%" PRId64 ".",
                          self->heads, self->width);
    return LEVIN_OK;
}

levin_status bert_configure(bert *self, int64_t vocab, levin_error *error)
{
    const pretrained *files = &self->base.files;
    const json_t *config = files->config;
    self->distilled = pretrained_size(files, "distilled", 0);
    LEVIN_TRY(read_sizes(self, vocab, error));
    const json_t *activation = json_object_get(config, keys[self->distilled].activation);
    self->activation = fits("relu", activation)     ? LEVIN_FN_RELU
                       : fits("gelu_*", activation) ? LEVIN_FN_GELU_TANH
                                                    : LEVIN_FN_GELU;
    double padding = 0, types = self->distilled ? 0 : 2;
    self->epsilon = 1e-12;
    LEVIN_TRY(pretrained_real(files, config, "pad_token_id", 0, INT32_MAX, &padding, error));
    if (!self->distilled) {
        LEVIN_TRY(pretrained_real(files, config, "type_vocab_size", 1, 65536, &types, error));
        LEVIN_TRY(
            pretrained_real(files, config, "layer_norm_eps", 1e-30, 1, &self->epsilon, error));
    }
    self->padding = (int64_t)padding;
    self->token_types = (int64_t)types;
    return read_dropout(self, error);
}

/* A bare encoder's names lack the prefix, and old files call a norm's weights gamma and beta. */
const char *bert_import_name(void *opaque, const char *name)
{
    bert *self = opaque;
    const json_t *config = self->base.files.config;
    for (size_t i = 0; i < LEVIN_COUNT(unused_tensors); i++)
        if (fnmatch(unused_tensors[i], name, 0) == 0)
            return NULL;
    const bool is_classifier = fnmatch("*classifier.*", name, 0) == 0;
    const bool is_other_task = has_architecture(config, "*ForTokenClassification") ||
                               has_architecture(config, "*ForMultipleChoice");
    if ((is_classifier && is_other_task) ||
        (self->base.head.outputs == 0 && (is_classifier || fnmatch("*pooler.*", name, 0) == 0)))
        return NULL;
    const bool is_bare = !is_classifier && fnmatch("*bert.*", name, 0) != 0;
    const char *dot = strrchr(name, '.'), *last = dot ? dot + 1 : name;
    (void)snprintf(self->imported, sizeof self->imported, "%s%s%.*s%s",
                   is_bare ? bert_prefix(self) : "", is_bare ? "." : "", (int)(last - name), name,
                   strcmp(last, "gamma") == 0  ? "weight"
                   : strcmp(last, "beta") == 0 ? "bias"
                                               : last);
    return self->imported;
}

static bool put_labels(json_t *config, const head_config *head)
{
    json_t *names = json_object(), *ids = json_object();
    int failed = json_object_set_new(config, "id2label", names);
    failed |= json_object_set_new(config, "label2id", ids);
    for (int64_t i = 0; i < head->outputs && !failed; i++) {
        char placeholder[32];
        (void)snprintf(placeholder, sizeof placeholder, "LABEL_%" PRId64, i);
        const char *name =
            head->names ? json_string_value(json_array_get(head->names, (size_t)i)) : placeholder;
        failed = json_object_set_new(names, placeholder + strlen("LABEL_"), json_string(name)) ||
                 json_object_set_new(ids, name, json_integer(i));
    }
    return !failed;
}

levin_status bert_export_folder(void *opaque, const char *folder, levin_error *error)
{
    const bert *self = opaque;
    const pretrained *files = &self->base.files;
    const size_t family = self->distilled;
    const char *problem = self->base.head.has_classes ? "single_label_classification"
                          : strcmp(files->host->run_option(files->host, "loss")->text, "bce") == 0
                              ? "multi_label_classification"
                              : "regression";
    json_t *config =
        json_pack("{ss s[s] ss sf sf sf}", "model_type", format.model_types[family],
                  "architectures", keys[family].architecture, "problem_type", problem,
                  keys[family].dropout, self->dropout, keys[family].attention_dropout,
                  self->attention_dropout, keys[family].head_dropout, self->head_dropout);
    bool complete = put_labels(config, &self->base.head);
    for (size_t i = 0; i < LEVIN_COUNT(sizes); i++) {
        const int64_t *size = (const int64_t *)((const char *)self + sizes[i].offset);
        complete &= json_object_set_new(config, sizes[i].keys[family], json_integer(*size)) == 0;
    }
    if (!complete) {
        json_decref(config);
        return out_of_memory(error);
    }
    json_object_del(files->config, "num_labels");
    return pretrained_export(files, folder, config, error);
}
