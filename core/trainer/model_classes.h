/* A classifier's classes, and how they relate to those that its initial weights were trained for.
 *
 * The data's class i is always the model's class i. A fit takes its classes from the data, and gets
 * a new head unless the weights' classes are the same ones. Any other command keeps all of the
 * weights' classes: the data's first, and then the rest. Where that is another order, the head's
 * rows are permuted as they are read. A checkpoint's classes never change. */
#ifndef LEVIN_CORE_MODEL_CLASSES_H
#define LEVIN_CORE_MODEL_CLASSES_H

#include "core/data/data_module.h"

typedef struct class_list {
    int64_t count; /* 0 if it is not known. */
    json_t *names; /* An array of that many strings, or NULL. */
} class_list;

/* Starts zeroed. */
typedef struct model_classes {
    class_list own, trained; /* The model's, and its initial weights'. */
    const char **names;      /* Those of `own`, for model_data. */
    int64_t *rows;           /* The trained class of each own one, or NULL if the order is one. */
    bool differ;             /* The head cannot be kept. */
} model_classes;

/* Before the model is built. `described` is the data, and receives the model's classes. */
levin_status model_classes_choose(model_classes *self, const data_module *data,
                                  const instance *model, model_data *described, levin_error *error);
/* Once the weights are matched. Replaces the head or orders its rows, unless a checkpoint has it.
 */
levin_status model_classes_fit_head(const model_classes *self, const data_module *data,
                                    network *net, weight_source *weights, levin_error *error);
/* Fails if an open part numbers its classes in another way than the model. */
levin_status model_classes_check(const model_classes *self, const data_module *data,
                                 levin_error *error);
void model_classes_free(model_classes *self);

/* Where an evaluation has put the classes in the data's order, the place at which each was trained;
 * or else NULL. */
static inline const int64_t *model_classes_trained_order(const model_classes *self,
                                                         const run_config *config)
{
    return config->trains ? NULL : self->rows;
}

#endif
