/* The metrics that follow from a tally. Each is scikit-learn's, and NaN where it is undefined. */
#ifndef LEVIN_CORE_TALLY_METRICS_H
#define LEVIN_CORE_TALLY_METRICS_H

#include "core/trainer/tally.h"

typedef struct tally_metric {
    const char *name;
    double (*measure)(tally *self); /* It may sort the ranking. */
    uint32_t kinds;                 /* A bit for each SCORES_OF_* that it applies to. */
    bool needs_ranking;
} tally_metric;

/* NULL if there is none of that name. */
const tally_metric *tally_metric_named(const char *name);

/* With `has_classes`. */
double tally_accuracy(const tally *self);

double column_precision(const tally_column *column);
double column_recall(const tally_column *column);
double column_f1(const tally_column *column);

#endif
