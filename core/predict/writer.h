/* A .csv or .npy file of predictions, written in order and put in place when it is complete. */
#ifndef LEVIN_CORE_WRITER_H
#define LEVIN_CORE_WRITER_H

#include "core/predict/inference.h"
#include "sdk/support/buffer.h"
#include "sdk/support/files.h"

enum { PREDICTIONS_CSV = 1, PREDICTIONS_NPY };

/* A target's prediction is a value; or a class, and then perhaps each class's probability. */
typedef union predicted {
    float value;
    int32_t label;
} predicted;

/* Starts zeroed, but for the first four members. */
typedef struct prediction_writer {
    const prediction_layout *layout;
    const subset *samples;
    const char *const *class_names; /* The model's, or NULL to ask the data. */
    int64_t probabilities;          /* After each class: one for every class, or 0. */
    int format;
    int64_t rows;      /* Begun so far. */
    int integer_names; /* Every class is named by an integer, which an .npy file can hold. */
    staged_file file;
    buffer pending;
} prediction_writer;

/* By a path's ending; 0 if it is neither. */
int prediction_format(const char *path);

levin_status prediction_writer_open(prediction_writer *self, const char *path, int64_t samples,
                                    levin_error *error);
/* Takes the `predicted` of whole samples, which need not be aligned. */
levin_status prediction_writer_add(prediction_writer *self, levin_bytes samples,
                                   levin_error *error);
levin_status prediction_writer_commit(prediction_writer *self, levin_error *error);
void prediction_writer_close(prediction_writer *self);

#endif
