/* The ending of a counted noun in a message. */
#ifndef LEVIN_SUPPORT_PLURAL_H
#define LEVIN_SUPPORT_PLURAL_H

#include <stdint.h>

static inline const char *plural(int64_t count)
{
    return count == 1 ? "" : "s";
}

#endif
