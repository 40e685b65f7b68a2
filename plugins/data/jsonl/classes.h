/* The classes of labelled texts. A number is its own class, and names are numbered in sorted order.
 * The first labelled file decides them, and checkpoints keep them. */
#ifndef LEVIN_DATA_JSONL_CLASSES_H
#define LEVIN_DATA_JSONL_CLASSES_H

#include "plugins/data/jsonl/lines.h"

/* Starts zeroed. Its memory belongs to the data source. */
typedef struct class_list {
    int64_t count;
    const char **names; /* NULL if the labels are numbers. */
} class_list;

levin_status classes_learn(class_list *self, data_source *source, const token_cache *cache,
                           levin_error *error);
/* Returns a sample's class, or -1 if the list lacks it. */
int32_t classes_find(const class_list *self, const labelled_text *sample);

levin_status classes_save(const class_list *self, const levin_sink *sink, levin_error *error);
levin_status classes_load(class_list *self, data_source *source, levin_bytes state,
                          levin_error *error);

#endif
