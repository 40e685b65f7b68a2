/* Stream capture and graphs. A captured task keeps the arguments that it had, and runs only when
 * its graph is launched. A call that the driver forbids during a capture ends the process, where a
 * real one would fail the capture and so go unnoticed. */
#include "standin.h"

#include <utility>

using namespace standin;

struct CUgraphNode_st {
    work task;
    CUgraph graph;
    size_t index;
};

struct CUgraph_st {
    CUcontext owner = current;
    std::deque<CUgraphNode_st> nodes;
    /* For its executables, which may outlive it. */
    std::shared_ptr<bool> exists = std::make_shared<bool>(true);
};

struct CUgraphExec_st {
    CUgraph source;
    std::shared_ptr<bool> source_exists;
    std::vector<work> tasks;
    CUcontext owner = current;
};

namespace
{

thread_local struct {
    CUstream stream;
    CUgraph graph;
    CUgraphNode last;
} capture;

} // namespace

bool standin::is_capturing(CUstream stream)
{
    return capture.graph && capture.stream == stream;
}

void standin::capture_task(work task)
{
    CUgraph graph = capture.graph;
    capture.last =
        &graph->nodes.emplace_back(CUgraphNode_st{std::move(task), graph, graph->nodes.size()});
}

void standin::forbid_in_capture(const char *call)
{
    if (capture.graph)
        violation(std::string(call) + " came during a capture");
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode)
{
    const guard held(lock);
    forbid_in_capture("cuStreamBeginCapture");
    require(mode == CU_STREAM_CAPTURE_MODE_THREAD_LOCAL,
            "a capture that binds other threads, or none");
    capture = {stream, new CUgraph_st, nullptr};
    context().objects++;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id,
                                CUgraph *graph, const CUgraphNode **last,
#if CUDA_VERSION >= 13000
                                const CUgraphEdgeData ** /*edges*/,
#endif
                                size_t *count)
{
    require(is_capturing(stream) && !id && !graph, "an unknown question about a capture");
    const bool is_broken = quirk("capture_breaks") && capture.graph->nodes.size() > 2;
    *status = is_broken ? CU_STREAM_CAPTURE_STATUS_INVALIDATED : CU_STREAM_CAPTURE_STATUS_ACTIVE;
    *last = &capture.last;
    *count = capture.last != nullptr;
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph)
{
    require(is_capturing(stream), "a capture was ended by another thread, or never begun");
    *graph = std::exchange(capture.graph, nullptr);
    if (!quirk("capture_breaks"))
        return CUDA_SUCCESS;
    cuGraphDestroy(std::exchange(*graph, nullptr));
    return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
}

CUresult cuGraphDestroy(CUgraph graph)
{
    const guard held(lock);
    *graph->exists = false;
    graph->owner->objects--;
    delete graph;
    return CUDA_SUCCESS;
}

CUresult cuGraphInstantiate(CUgraphExec *made, CUgraph graph, unsigned long long flags)
{
    const guard held(lock);
    may_block();
    require(flags == 0, "an unknown kind of graph");
    if (quirk("no_graph_memory"))
        return CUDA_ERROR_OUT_OF_MEMORY;
    *made = new CUgraphExec_st{graph, graph->exists};
    for (const CUgraphNode_st &node : graph->nodes)
        (*made)->tasks.push_back(node.task);
    context().objects++;
    context().graphs++;
    return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec executable)
{
    const guard held(lock);
    executable->owner->objects--;
    delete executable;
    return CUDA_SUCCESS;
}

/* The new task is that of a launch, captured from a stream that does not exist. */
CUresult cuGraphExecKernelNodeSetParams(CUgraphExec executable, CUgraphNode node,
                                        const CUDA_KERNEL_NODE_PARAMS *to)
{
    forbid_in_capture("cuGraphExecKernelNodeSetParams");
    require(*executable->source_exists && node->graph == executable->source,
            "a node of another graph, or of a destroyed one, was updated");
    if (quirk("no_graph_update"))
        return CUDA_ERROR_INVALID_VALUE;
    CUgraph_st launch;
    capture = {(CUstream)&launch, &launch, nullptr};
    const CUresult result = cuLaunchKernel(
        to->func, to->gridDimX, to->gridDimY, to->gridDimZ, to->blockDimX, to->blockDimY,
        to->blockDimZ, to->sharedMemBytes, capture.stream, to->kernelParams, to->extra);
    capture = {};
    const guard held(lock);
    if (result != CUDA_SUCCESS)
        return result;
    executable->tasks[node->index] = launch.nodes.at(0).task;
    context().launches--;
    context().updated_nodes++;
    return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream)
{
    const guard held(lock);
    forbid_in_capture("cuGraphLaunch");
    require(executable->owner == &context(), "a graph of another device was launched");
    for (const work &task : executable->tasks)
        enqueue(stream, task);
    context().replays++;
    context().overlapping_replays += context().exchanging;
    return CUDA_SUCCESS;
}
