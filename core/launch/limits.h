/* Resource limits as the cause of a failure. A low limit surfaces wherever the next file, thread or
 * mapping is needed, in a message that does not name it. */
#ifndef LEVIN_CORE_LIMITS_H
#define LEVIN_CORE_LIMITS_H

#include <levin/types.h>

/* Appends the limits of this process that could have led to the error. */
void limits_explain(levin_error *error);

#endif
