#include "core/trainer/tally.h"
#include "core/predict/inference.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

levin_status tally_create(tally *self, const model_scores *scores, bool keeps_ranking,
                          levin_error *error)
{
    const bool is_binary = scores->kind == SCORES_OF_LABELS && scores->width == 1;
    *self = (tally){*scores, is_binary ? 2 : scores->width,
                    .has_classes = is_binary || scores->kind == SCORES_OF_CLASSES, .positive = 1,
                    .keeps_ranking = keeps_ranking};
    self->columns = calloc((size_t)self->column_count + 1, sizeof *self->columns);
    return self->columns ? LEVIN_OK : out_of_memory(error);
}

void tally_free(tally *self)
{
    free(self->columns);
    buffer_free(&self->ranking);
}

/* Chan's formula for the deviations, which sums of squares would lose to cancellation. */
static void add_column(tally_column *to, const tally_column *from)
{
    if (from->rows == 0)
        return;
    const double share = from->rows / (to->rows + from->rows), shift = from->mean - to->mean;
    to->squared_deviation += from->squared_deviation + shift * shift * to->rows * share;
    to->mean += shift * share;
    to->rows += from->rows;
    to->actual += from->actual;
    to->predicted += from->predicted;
    to->hits += from->hits;
    to->hits_in_top_5 += from->hits_in_top_5;
    to->squared_error += from->squared_error;
    to->absolute_error += from->absolute_error;
}

static levin_status keep_ranked(tally *self, int64_t column, double log_odds, bool is_actual,
                                levin_error *error)
{
    const tally_ranked item = {(float)log_odds, (uint32_t)column, is_actual};
    return buffer_append(&self->ranking, &item, sizeof item, error);
}

/* Log-odds order the rows as probabilities do, but do not round to 0 or 1. */
static levin_status rank_classes(tally *self, const float *logits, int64_t count, int64_t label,
                                 int64_t best, levin_error *error)
{
    double others = 0;
    for (int64_t i = 0; i < count; i++)
        others += i == best ? 0 : exp((double)logits[i] - logits[best]);
    for (int64_t i = 0; i < count; i++) {
        if (!tally_reports(self, i))
            continue;
        const double own = (double)logits[i] - logits[best];
        const double rest = i == best ? others : 1 + (others - exp(own));
        LEVIN_TRY(keep_ranked(self, i, own - log(rest), i == label, error));
    }
    return LEVIN_OK;
}

/* Of equal scores, the first is the answer but the last ranks highest, as in scikit-learn. */
static levin_status add_classes(tally *self, const float *logits, int64_t count, int64_t label,
                                levin_error *error)
{
    const int64_t best = argmax(logits, count);
    int64_t ahead = 0;
    for (int64_t i = 0; i < count; i++)
        ahead += logits[i] > logits[label] || (logits[i] == logits[label] && i > label);
    add_column(
        &self->columns[label],
        &(tally_column){.rows = 1, .actual = 1, .hits = best == label, .hits_in_top_5 = ahead < 5});
    add_column(&self->columns[best], &(tally_column){.rows = 1, .predicted = 1});
    return self->keeps_ranking ? rank_classes(self, logits, count, label, best, error) : LEVIN_OK;
}

static levin_status add_numbers(tally *self, const float *scores, const float *targets,
                                levin_error *error)
{
    for (int64_t i = 0; i < self->column_count; i++) {
        const bool actual = targets[i] >= 0.5F, predicted = scores[i] > 0;
        const double miss = (double)scores[i] - targets[i];
        add_column(&self->columns[i],
                   &(tally_column){1, actual, predicted, actual && predicted, .mean = targets[i],
                                   .squared_error = miss * miss, .absolute_error = fabs(miss)});
        if (self->keeps_ranking)
            LEVIN_TRY(keep_ranked(self, i, scores[i], actual, error));
    }
    return LEVIN_OK;
}

levin_status tally_add(tally *self, const float *scores, const float *targets, int64_t rows,
                       levin_error *error)
{
    const int64_t width = self->scores.width;
    for (int64_t row = 0; row < rows; row++, scores += width) {
        if (!self->has_classes)
            LEVIN_TRY(add_numbers(self, scores, targets + row * width, error));
        else if (self->scores.kind == SCORES_OF_LABELS)
            LEVIN_TRY(add_classes(self, (float[]){0, *scores}, 2, targets[row] >= 0.5F, error));
        else if (targets[row] >= 0 && targets[row] < (float)width &&
                 (int64_t)targets[row] != self->scores.ignored_label)
            LEVIN_TRY(add_classes(self, scores, width, (int64_t)targets[row], error));
    }
    return LEVIN_OK;
}

levin_status tally_merge(tally *self, const levin_host *host, levin_error *error)
{
    const levin_bytes *all = NULL;
    const levin_bytes columns = {self->columns, (size_t)self->column_count * sizeof *self->columns};
    LEVIN_TRY(host->gather(host, columns, &all, error));
    for (int32_t rank = 1; all && rank < host->run->world_size; rank++)
        for (int64_t i = 0; i < self->column_count; i++) {
            tally_column theirs;
            memcpy(&theirs, (const char *)all[rank].data + i * (int64_t)sizeof theirs,
                   sizeof theirs);
            add_column(&self->columns[i], &theirs);
        }
    if (!self->keeps_ranking)
        return LEVIN_OK;
    const size_t sent = host->run->rank == 0 ? 0 : self->ranking.size;
    LEVIN_TRY(host->gather(host, (levin_bytes){self->ranking.data, sent}, &all, error));
    for (int32_t rank = 1; all && rank < host->run->world_size; rank++)
        LEVIN_TRY(buffer_append(&self->ranking, all[rank].data, all[rank].size, error));
    return LEVIN_OK;
}
