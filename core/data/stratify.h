/* A stratified validation split, as scikit-learn's `train_test_split(stratify=y)`.
 *
 * Each class gives its share of the held-out samples, rounded down. The classes with the largest
 * remainders give one more, unless that would leave them none to train on while another class can
 * spare one. A class gives its last samples, so the split is as random as their order. */
#ifndef LEVIN_CORE_STRATIFY_H
#define LEVIN_CORE_STRATIFY_H

#include <levin/types.h>

/* Fills `order` with the positions 0 to count - 1: those to train on, and then the `held` others,
 * each in rising order. `held` is below `count`. Any label forms a class, -100 included. */
levin_status stratify(const int32_t *labels, int64_t count, int64_t held, int64_t *order,
                      levin_error *error);

#endif
