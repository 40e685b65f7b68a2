/* An accelerator that passes each call on to another, and checks what accelerator.h promises.
 *
 * Before a kernel runs on the graph's memory, it runs on copies of its operands that have exactly
 * their sizes, so that AddressSanitizer or the CUDA stand-in sees any overrun:
 *
 * 1. With inputs of NaN, which must show in an operation's output, and which stay behind in the
 *    scratch memory.
 * 2. With the true inputs and with results full of NaN. The real run must then give the same bits.
 * 3. For a backward pass, with other gradients accumulating.
 *
 * A backward pass never gets data that `describe` did not ask for. */
#ifndef LEVIN_TESTS_OPS_CHECKED_H
#define LEVIN_TESTS_OPS_CHECKED_H

#include <jansson.h>
#include <levin/accelerator.h>

typedef struct checked_accelerator {
    levin_accelerator table; /* Its `self` is this struct. */
    levin_device inner;
    int checks;          /* With 0, calls are only passed on and recorded. */
    int declines_layers; /* Whether it answers LEVIN_UNSUPPORTED for every operation. */
    json_t *used;        /* Gets a key such as "OP 3" or "FN 32" for each code that runs. */
} checked_accelerator;

/* `inner` must be open. */
void checked_init(checked_accelerator *self, const levin_accelerator *inner, void *inner_self);
/* The `finish` of a device that needs no job. */
levin_status finish_by_polling(const levin_device *device, levin_error *error);

#endif
