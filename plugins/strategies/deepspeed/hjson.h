/* DeepSpeed reads its configuration as Hjson. This turns the parts of Hjson that such files use
 * into JSON: comments (#, // and C's), trailing commas, and commas left out at the end of a line.
 */
#ifndef LEVIN_STRATEGIES_DEEPSPEED_HJSON_H
#define LEVIN_STRATEGIES_DEEPSPEED_HJSON_H

#include "sdk/support/buffer.h"

/* Appends the JSON, line for line. Text that is neither is left for the JSON parser to refuse. */
levin_status hjson_to_json(const char *text, buffer *json, levin_error *error);

#endif
