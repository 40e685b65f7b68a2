/* The inputs, the loss and the fine-tuning defaults of a causal language model.
 *
 * Data comes as the fields `input_ids` and `labels`, as in `transformers`: labels are not shifted,
 * and are -100 where no loss applies. Or it comes as the schema's input and target, where the
 * target is already the next token. */
#ifndef LEVIN_MODELS_LANGUAGE_H
#define LEVIN_MODELS_LANGUAGE_H

#include "plugins/models/common/pretrained.h"

typedef struct language_batch {
    levin_node tokens; /* [B,T]. */
    levin_node next;   /* The token to predict at each position, or 0 if the data has no labels. */
    bool has_fields;   /* They are not the schema's. */
    levin_dim length;  /* T. */
    int64_t longest;   /* The most that T is in the data that the model is built for. */
    int64_t vocabulary;
} language_batch;

/* For `create`. Sets the defaults of --model.context and of the learning rate, if --model is a
 * folder. `positions` is the longest text that the model was made for. */
levin_status language_set_defaults(const pretrained *model, int64_t positions, int64_t width,
                                   levin_error *error);
/* The model's `context` slot. */
int64_t language_context(void *model);

/* A field by its name, or NULL; and a field's node, or 0 for NULL. */
const levin_field *language_find_field(const levin_graph *graph, const char *name);
levin_node language_field_node(levin_graph *graph, const levin_field *field);

/* For `build`. Finds the batch, and sets the default batch size if --model is a folder. */
levin_status language_begin(const pretrained *model, levin_graph *graph, language_batch *batch,
                            levin_error *error);
/* The rows of `table` for the batch's tokens, [B,T,C]. */
levin_node language_embed(levin_graph *graph, const language_batch *batch, levin_node table);
/* Declares the prediction, and the loss if there are labels. */
void language_end(levin_graph *graph, const language_batch *batch, levin_node logits);

#endif
