#include "core/data/stratify.h"

#include "sdk/support/buffer.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

typedef struct stratum {
    int32_t label;
    int64_t count, held;
    int64_t remainder; /* Of its share, in units of one over the number of samples. */
} stratum;

static int compare(int64_t first, int64_t second)
{
    return (first > second) - (first < second);
}

/* For labels, and for strata, which start with one. */
static int by_label(const void *first, const void *second)
{
    return compare(*(const int32_t *)first, *(const int32_t *)second);
}

static int by_claim_to_one_more(const void *first, const void *second)
{
    const stratum *a = first, *b = second;
    const bool a_spares = a->held + 1 < a->count, b_spares = b->held + 1 < b->count;
    if (a_spares != b_spares)
        return b_spares - a_spares;
    return a->remainder != b->remainder ? compare(b->remainder, a->remainder) : by_label(a, b);
}

/* Appends a stratum for each label, in their order. */
static levin_status find_strata(const int32_t *labels, int64_t count, buffer *strata,
                                levin_error *error)
{
    int32_t *sorted = malloc((size_t)count * sizeof *sorted);
    if (!sorted)
        return out_of_memory(error);
    qsort(memcpy(sorted, labels, (size_t)count * sizeof *sorted), (size_t)count, sizeof *sorted,
          by_label);
    levin_status status = LEVIN_OK;
    for (int64_t first = 0, end = 0; first < count && status == LEVIN_OK; first = end) {
        while (end < count && sorted[end] == sorted[first])
            end++;
        status =
            buffer_append(strata, &(stratum){sorted[first], end - first}, sizeof(stratum), error);
    }
    free(sorted);
    return status;
}

static void apportion(stratum *strata, size_t classes, int64_t count, int64_t held)
{
    int64_t left = held;
    for (stratum *each = strata; each < strata + classes; each++) {
        const __int128 share = (__int128)each->count * held;
        each->held = (int64_t)(share / count);
        each->remainder = (int64_t)(share % count);
        left -= each->held;
    }
    qsort(strata, classes, sizeof *strata, by_claim_to_one_more);
    for (int64_t i = 0; i < left; i++)
        strata[i].held++;
    qsort(strata, classes, sizeof *strata, by_label);
}

levin_status stratify(const int32_t *labels, int64_t count, int64_t held, int64_t *order,
                      levin_error *error)
{
    buffer found = {0};
    const levin_status status = find_strata(labels, count, &found, error);
    stratum *strata = (stratum *)(void *)found.data;
    const size_t classes = found.size / sizeof *strata;
    if (status == LEVIN_OK && strata) {
        apportion(strata, classes, count, held);
        int64_t *training = order, *validation = order + count - held;
        for (int64_t position = 0; position < count; position++) {
            stratum *own = bsearch(&labels[position], strata, classes, sizeof *strata, by_label);
            *(own->count-- > own->held ? training++ : validation++) = position;
        }
    }
    buffer_free(&found);
    return status;
}
