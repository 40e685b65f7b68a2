/* The settings of a BERT or DistilBERT, from the plugin's options and config.json. A key that is
 * left out has its default in `transformers`. */
#ifndef LEVIN_BERT_CONFIG_H
#define LEVIN_BERT_CONFIG_H

#include "plugins/models/common/classifier.h"

typedef struct bert {
    classifier base;
    bool distilled;
    int64_t layers, heads, width, mlp_width, vocab, positions;
    int64_t token_types; /* 0 for DistilBERT. */
    int64_t padding;     /* The token that fills a short sample. */
    int32_t activation;  /* A LEVIN_FN_*. */
    double epsilon, dropout, attention_dropout, head_dropout;
    char imported[256]; /* What `bert_import_name` returned last. */
} bert;

levin_status bert_create(const levin_host *host, void **self, levin_error *error);
/* Fills in the settings, once a checkpoint has had its say. `vocab` is the data's. */
levin_status bert_configure(bert *self, int64_t vocab, levin_error *error);

/* What the names of the encoder's weights start with. */
static inline const char *bert_prefix(const bert *self)
{
    return self->distilled ? "distilbert" : "bert";
}

const char *bert_import_name(void *self, const char *name);
levin_status bert_export_folder(void *self, const char *folder, levin_error *error);

#endif
