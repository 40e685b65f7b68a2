/* A network between a strategy and an accelerator that compute nothing and record what they see. */
#ifndef LEVIN_TESTS_COMPILER_RIG_H
#define LEVIN_TESTS_COMPILER_RIG_H

#include "core/runtime/network.h"
#include "sdk/support/buffer.h"

#include <criterion/criterion.h>
#include <levin/tensor.h>
#include <stdbool.h>

enum { RIG_UNITS = 4, RIG_FLOATS = 1024, RIG_JUNK = 7 };

/* Real x[T,8] and integer labels[T], of variable length, and a real y[1]. */
enum { RIG_X, RIG_LABELS, RIG_Y, RIG_FIELDS };
enum { RIG_LENGTH = 6 };

typedef struct rig {
    /* Set these, or leave them zero, before `rig_build`. */
    void (*describe_model)(levin_graph *graph);
    levin_model model_table;
    levin_schema schema; /* By default, 8 real inputs and 4 classes. */
    bool fuses, is_device, ignores_labels;
    bool has_instructions; /* It accepts them all, and can be planned for but not run. */
    bool has_sequences;    /* The data is the fields of RIG_FIELDS, in place of the schema. */

    levin_run run;
    levin_identity identity;
    levin_accelerator accelerator_table;
    levin_device device;
    instance model, accelerator, strategy;
    network *network;
    levin_error error;
    uint64_t activation_bytes;

    float weights[RIG_UNITS][RIG_FLOATS], gradients[RIG_UNITS][RIG_FLOATS];
    buffer visits, spans; /* Since the last pass began, with spaces or commas between. */
    buffer dump;
    int prepared, allocated, gradients_asked;
} rig;

levin_status rig_build(rig *self);
levin_status rig_plan(rig *self, int32_t mode, int64_t samples, bool recompute);
/* Builds, plans for training on 4 samples, and returns the graph's text after a pass. */
const char *rig_dump(rig *self, const char *pass);
/* Builds, plans for training on 4 samples, and opens. */
void rig_start(rig *self);
/* Runs one of a step's two passes. The first finds the gradients full of RIG_JUNK. */
void rig_pass(rig *self, int32_t mode, int64_t samples, uint32_t index);
void rig_free(rig *self);

#endif
