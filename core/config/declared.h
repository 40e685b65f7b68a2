/* The declarations within a set of options, for the files that describe them. */
#ifndef LEVIN_CORE_DECLARED_H
#define LEVIN_CORE_DECLARED_H

#include "core/config/options.h"

typedef struct declaration {
    struct declaration *next;
    levin_option schema; /* Under the option's full name. */
    char *title;
    size_t uses;
} declaration;

/* The declaration in force after `previous`, or the first for NULL, in the order of declaring. */
const declaration *options_next_declared(const options *self, const declaration *previous);

#endif
