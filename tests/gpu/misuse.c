/* misuse MISTAKE
 *
 * Makes one mistake against the stand-in, to show that the stand-in would catch it in a plugin.
 * Prints the byte that came back from the device, which is 7 when there is no mistake. */
#include "plugins/common/nvidia/driver.h"

#include <string.h>

int main(int count, char **words)
{
    const char *mistake = count > 1 ? words[1] : "";
    driver cuda;
    levin_error error;
    CUcontext contexts[2];
    timeline line = {0};
    CUdeviceptr memory = 0;
    void *pinned = NULL;
    if (driver_load(&cuda, &error) || cuda.cuInit(0) ||
        cuda.cuDevicePrimaryCtxRetain(&contexts[0], 0) ||
        cuda.cuDevicePrimaryCtxRetain(&contexts[1], 1) ||
        cuda.cuCtxSetCurrent(contexts[strcmp(mistake, "other-device") == 0]) ||
        cuda.cuMemAlloc(&memory, 64) || cuda.cuCtxSetCurrent(contexts[0]) ||
        cuda.cuMemHostAlloc(&pinned, 64, 0) || timeline_open(&line, &cuda, 0, &error))
        return 2;
    unsigned char *result = pinned;
    *result = 0;
    /* A graph that sets the memory, and is destroyed while its launch is queued. */
    CUgraph graph = NULL;
    CUgraphExec executable = NULL;
    cuda.cuStreamBeginCapture(line.stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
    cuda.cuMemsetD8Async(memory, 7, 64, line.stream);
    if (strcmp(mistake, "allocate-in-capture") == 0)
        cuda.cuMemAlloc(&memory, 64);
    if (strcmp(mistake, "query-in-capture") == 0)
        cuda.cuStreamQuery(line.stream);
    cuda.cuStreamEndCapture(line.stream, &graph);
    cuda.cuGraphInstantiate(&executable, graph, 0);
    if (strcmp(mistake, "no-launch") != 0)
        cuda.cuGraphLaunch(executable, line.stream);
    cuda.cuGraphExecDestroy(executable);
    cuda.cuGraphDestroy(graph);
    cuda.cuMemcpyDtoHAsync(result, memory, 64, line.stream);
    if (strcmp(mistake, "early-free") == 0)
        cuda.cuMemFree(memory);
    const int waits = strcmp(mistake, "no-wait") != 0;
    timeline_mark(&line, &error);
    while (waits && line.reached < line.marked)
        timeline_query(&line, line.marked, &error);
    if (strcmp(mistake, "touch") == 0)
        result = (unsigned char *)memory; /* NOLINT(performance-no-int-to-ptr): the mistake. */
    printf("%d\n", *result);
    timeline_close(&line);
    cuda.cuDevicePrimaryCtxRelease(0);
    return 0;
}
