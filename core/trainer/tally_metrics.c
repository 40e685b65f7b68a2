#include "core/trainer/tally_metrics.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static double share(double part, double whole)
{
    return whole > 0 ? part / whole : 0;
}

double column_precision(const tally_column *column)
{
    return share(column->hits, column->predicted);
}

double column_recall(const tally_column *column)
{
    return share(column->hits, column->actual);
}

double column_f1(const tally_column *column)
{
    return share(2 * column->hits, column->actual + column->predicted);
}

static double column_absolute_error(const tally_column *column)
{
    return column->absolute_error / column->rows;
}

/* Constant targets give 1 if they are met, and otherwise 0. */
static double column_r2(const tally_column *column)
{
    if (column->rows < 2)
        return NAN;
    return column->squared_deviation > 0 ? 1 - column->squared_error / column->squared_deviation
                                         : column->squared_error == 0;
}

/* The mean leaves out a class that no row has or was given, unless it is the positive one of two.
 */
static double average(const tally *self, double (*measure)(const tally_column *column))
{
    double sum = 0, count = 0;
    for (int64_t i = 0; i < self->column_count; i++)
        if (tally_is_binary(self) ? tally_reports(self, i) : self->columns[i].rows > 0) {
            sum += measure(&self->columns[i]);
            count++;
        }
    return sum / count;
}

static double precision(tally *self)
{
    return average(self, column_precision);
}

static double recall(tally *self)
{
    return average(self, column_recall);
}

static double f1(tally *self)
{
    return average(self, column_f1);
}

static double mae(tally *self)
{
    return average(self, column_absolute_error);
}

static double r2(tally *self)
{
    return average(self, column_r2);
}

static tally_column total_of(const tally *self)
{
    tally_column total = {0};
    for (const tally_column *at = self->columns; at < self->columns + self->column_count; at++) {
        total.actual += at->actual;
        total.hits += at->hits;
        total.hits_in_top_5 += at->hits_in_top_5;
    }
    return total;
}

double tally_accuracy(const tally *self)
{
    const tally_column total = total_of(self);
    return total.hits / total.actual;
}

static double top5(tally *self)
{
    const tally_column total = total_of(self);
    return total.hits_in_top_5 / total.actual;
}

static int compare_ranked(const void *first, const void *second)
{
    const tally_ranked *a = first, *b = second;
    if (a->column != b->column)
        return a->column < b->column ? -1 : 1;
    return (a->log_odds > b->log_odds) - (a->log_odds < b->log_odds);
}

/* The share of pairs of a positive and a negative that are in the right order; a tie counts half.
 * Moves `*next` past one column's items. */
static double column_auroc(const tally_ranked **next, const tally_ranked *end)
{
    const tally_ranked *at = *next;
    double ordered = 0, positives = 0, negatives = 0;
    while (at < end && at->column == (*next)->column) {
        double tied[2] = {0};
        for (const tally_ranked *first = at; at < end && compare_ranked(first, at) == 0; at++)
            tied[at->is_actual]++;
        ordered += tied[1] * (negatives + tied[0] / 2);
        negatives += tied[0];
        positives += tied[1];
    }
    *next = at;
    return ordered / (positives * negatives);
}

/* Each column against the rest, for those that have positives and negatives. */
static double auroc(tally *self)
{
    const size_t items = self->ranking.size / sizeof(tally_ranked);
    if (items == 0)
        return NAN;
    qsort(self->ranking.data, items, sizeof(tally_ranked), compare_ranked);
    const tally_ranked *next = (const tally_ranked *)self->ranking.data, *end = next + items;
    double sum = 0, count = 0;
    while (next < end) {
        const double area = column_auroc(&next, end);
        sum += isnan(area) ? 0 : area;
        count += !isnan(area);
    }
    return sum / count;
}

const tally_metric *tally_metric_named(const char *name)
{
    enum {
        CLASSES = 1 << SCORES_OF_CLASSES,
        LABELS = 1 << SCORES_OF_LABELS,
        VALUES = 1 << SCORES_OF_VALUES
    };
    static const tally_metric all[] = {{"f1", f1, CLASSES | LABELS},
                                       {"precision", precision, CLASSES | LABELS},
                                       {"recall", recall, CLASSES | LABELS},
                                       {"auroc", auroc, CLASSES | LABELS, .needs_ranking = true},
                                       {"top5", top5, CLASSES},
                                       {"mae", mae, VALUES},
                                       {"r2", r2, VALUES}};
    for (size_t i = 0; i < LEVIN_COUNT(all); i++)
        if (strcmp(all[i].name, name) == 0)
            return &all[i];
    return NULL;
}
