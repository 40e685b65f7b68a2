/* A tally of an evaluation's scores against their targets, from which metrics follow that are no
 * mean over the samples. Each rank keeps one for its samples, and rank 0 merges them. */
#ifndef LEVIN_CORE_TALLY_H
#define LEVIN_CORE_TALLY_H

#include "core/compiler/model.h"
#include "sdk/support/buffer.h"

/* Of one class, one label of several, or one real output. */
typedef struct tally_column {
    double rows;
    double actual, predicted, hits; /* Rows that have it, that were given it, and both. */
    double hits_in_top_5;
    double mean, squared_deviation; /* Of the targets. */
    double squared_error, absolute_error;
} tally_column;

typedef struct tally_ranked {
    float log_odds;
    uint32_t column : 31, is_actual : 1;
} tally_ranked;

typedef struct tally {
    model_scores scores;
    /* A single logit counts as two classes. */
    int64_t column_count;
    tally_column *columns;
    bool has_classes; /* Each row has one of the columns, and is given one. */
    int32_t positive; /* Of two classes. It starts as 1. */
    bool keeps_ranking;
    buffer ranking; /* Of tally_ranked, for the columns that are reported. */
} tally;

/* `self` needs `tally_free`, even after a failure. */
levin_status tally_create(tally *self, const model_scores *scores, bool keeps_ranking,
                          levin_error *error);
void tally_free(tally *self);

/* Passes over a row whose label is the ignored one, or no class. */
levin_status tally_add(tally *self, const float *scores, const float *targets, int64_t rows,
                       levin_error *error);
/* Makes rank 0's tally that of all ranks. Every rank calls it. */
levin_status tally_merge(tally *self, const levin_host *host, levin_error *error);

/* Of two classes, the metrics are about the positive one alone. */
static inline bool tally_is_binary(const tally *self)
{
    return self->has_classes && self->column_count == 2;
}

static inline bool tally_reports(const tally *self, int64_t column)
{
    return !tally_is_binary(self) || column == self->positive;
}

#endif
