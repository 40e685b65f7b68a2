#include "plugins/accelerators/cpu/onednn.h"

levin_status onednn_prepare(onednn **library, const cpu_team *team, const levin_op *op,
                            void **prepared, cpu_scratch *scratch, levin_error *error)
{
    (void)library, (void)team, (void)prepared, (void)scratch;
    return onednn_run(NULL, team, op, 0, error);
}

levin_status onednn_run(void *prepared, const cpu_team *team, const levin_op *op, int backward,
                        levin_error *error)
{
    (void)prepared, (void)team, (void)op, (void)backward;
    return levin_fail(error, LEVIN_UNSUPPORTED, "the cpu accelerator has no convolution");
}

void onednn_destroy(onednn *library)
{
    (void)library;
}
