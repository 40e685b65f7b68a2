#include "graphs.h"
#include "calls.h"

#include <stdlib.h>
#include <string.h>

enum {
    FEWEST_CALLS = 4,    /* Launching a graph costs as much as a few kernels do. */
    MOST_CALLS = 1 << 16 /* In all graphs together, since each node takes device memory. */
};

/* The node of one of Levin's own kernels, and the number of the call that launched it. */
typedef struct kernel_node {
    CUgraphNode handle;
    uint32_t call;
} kernel_node;

typedef struct graph {
    struct graph *next;
    call_list calls;  /* With the variables that `executable` now has. */
    CUgraph captured; /* NULL until the list is seen again. It owns the nodes. */
    CUgraphExec executable;
    buffer nodes; /* Of kernel_node, in order. */
} graph;

typedef struct graph_cache {
    bool is_deferring, has_failed;
    call_list held;
    graph *graphs; /* The most recently used first. */

    /* While a graph is captured or updated: the call that is running, and the next node. */
    graph *capturing, *updating;
    uint32_t call;
    size_t node;
} graph_cache;

static void drop(gpu *self, graph **link)
{
    graph *old = *link;
    *link = old->next;
    /* The driver frees a graph only when its launches are done. */
    if (old->executable && !self->hung)
        (void)self->cuda.cuGraphExecDestroy(old->executable);
    if (old->captured && !self->hung)
        (void)self->cuda.cuGraphDestroy(old->captured);
    calls_free(&old->calls);
    buffer_free(&old->nodes);
    free(old);
}

static void keep_at_most(gpu *self, uint32_t calls)
{
    graph **link = &self->graphs->graphs;
    for (; *link && (*link)->calls.count <= calls; link = &(*link)->next)
        calls -= (*link)->calls.count;
    while (*link)
        drop(self, link);
}

void graphs_forget(gpu *self, const void *memory, uint64_t size)
{
    if (!self->graphs)
        return;
    for (graph **link = &self->graphs->graphs; *link;)
        if (memory == self->scratch || calls_refer_to(&(*link)->calls, memory, size))
            drop(self, link);
        else
            link = &(*link)->next;
}

/* Moves the graph of the held calls, if there is one, to the front. */
static graph *find(graph_cache *cache)
{
    const buffer *wanted = &cache->held.records;
    for (graph **link = &cache->graphs; *link; link = &(*link)->next) {
        graph *found = *link;
        const buffer *records = &found->calls.records;
        if (records->size != wanted->size || memcmp(records->data, wanted->data, wanted->size) != 0)
            continue;
        *link = found->next;
        found->next = cache->graphs;
        return cache->graphs = found;
    }
    return NULL;
}

static levin_status remember(gpu *self, levin_error *error)
{
    graph_cache *cache = self->graphs;
    graph *added = calloc(1, sizeof *added);
    if (!added)
        return out_of_memory(error);
    *added = (graph){cache->graphs, cache->held};
    cache->graphs = added;
    cache->held = (call_list){0};
    keep_at_most(self, MOST_CALLS);
    return LEVIN_OK;
}

/* The kernel that was just captured is all that the stream's next node would depend on. */
static CUresult note_node(gpu *self)
{
    graph_cache *cache = self->graphs;
    CUstreamCaptureStatus state;
    const CUgraphNode *last = NULL;
    size_t count = 0;
#if CUDA_VERSION >= 13000
    const CUgraphEdgeData *edges = NULL;
    const CUresult result = self->cuda.cuStreamGetCaptureInfo(self->work.stream, &state, NULL, NULL,
                                                              &last, &edges, &count);
#else
    const CUresult result =
        self->cuda.cuStreamGetCaptureInfo(self->work.stream, &state, NULL, NULL, &last, &count);
#endif
    if (result != CUDA_SUCCESS || state != CU_STREAM_CAPTURE_STATUS_ACTIVE || count != 1)
        return result != CUDA_SUCCESS ? result : CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    const kernel_node node = {last[0], cache->call};
    levin_error ignored;
    return buffer_append(&cache->capturing->nodes, &node, sizeof node, &ignored) == LEVIN_OK
               ? CUDA_SUCCESS
               : CUDA_ERROR_OUT_OF_MEMORY;
}

/* The next node of the call that is being updated, or NULL. */
static const kernel_node *next_node(const graph_cache *cache)
{
    const buffer *nodes = &cache->updating->nodes;
    if (cache->node == nodes->size / sizeof(kernel_node))
        return NULL;
    const kernel_node *node = (const kernel_node *)nodes->data + cache->node;
    return node->call == cache->call ? node : NULL;
}

CUresult graphs_launch(gpu *self, const CUDA_KERNEL_NODE_PARAMS *launch)
{
    graph_cache *cache = self->graphs;
    if (cache && cache->updating) {
        const kernel_node *node = next_node(cache);
        if (!node)
            return CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE;
        cache->node++;
        return self->cuda.cuGraphExecKernelNodeSetParams(cache->updating->executable, node->handle,
                                                         launch);
    }
    if (self->dry_run)
        return CUDA_SUCCESS;
    const CUresult result = self->cuda.cuLaunchKernel(
        launch->func, launch->gridDimX, launch->gridDimY, launch->gridDimZ, launch->blockDimX,
        launch->blockDimY, launch->blockDimZ, launch->sharedMemBytes, self->work.stream,
        launch->kernelParams, NULL);
    return result == CUDA_SUCCESS && cache && cache->capturing ? note_node(self) : result;
}

/* Thread-local, so that the calls of other ranks' threads and of NCCL's stay legal meanwhile. */
static levin_status capture(gpu *self, graph *into, levin_error *error)
{
    graph_cache *cache = self->graphs;
    const driver *cuda = &self->cuda;
    self->status = LEVIN_OK;
    self->error = error;
    gpu_load_generated(self); /* A capture must not load a module. */
    LEVIN_TRY(self->status);
    CUresult result =
        cuda->cuStreamBeginCapture(self->work.stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
    LEVIN_TRY(driver_check(cuda, result, "capture a graph", error));
    levin_status status = LEVIN_OK;
    call_cursor at = {0};
    cache->capturing = into;
    for (cache->call = 0; cache->call < cache->held.count && status == LEVIN_OK; cache->call++) {
        status = calls_run_one(&cache->held, at, self, error);
        at = calls_next(&cache->held, at);
    }
    cache->capturing = NULL;
    CUgraph captured = NULL;
    result = cuda->cuStreamEndCapture(self->work.stream, &captured);
    into->captured = result == CUDA_SUCCESS ? captured : NULL;
    LEVIN_TRY(status);
    if (result == CUDA_SUCCESS)
        result = cuda->cuGraphInstantiate(&into->executable, captured, 0);
    return driver_check(cuda, result, "capture a graph", error);
}

static levin_status update_nodes(gpu *self, levin_error *error)
{
    graph_cache *cache = self->graphs;
    const char *before = cache->updating->calls.variables.data, *now = cache->held.variables.data;
    call_cursor at = {0};
    cache->node = 0;
    for (cache->call = 0; cache->call < cache->held.count; cache->call++) {
        const call_cursor next = calls_next(&cache->held, at);
        if (memcmp(before + at.variable, now + at.variable, next.variable - at.variable) != 0) {
            LEVIN_TRY(calls_run_one(&cache->held, at, self, error));
            if (next_node(cache))
                return levin_fail(error, LEVIN_FAILED, "a call made fewer launches than before.");
        }
        while (next_node(cache))
            cache->node++;
        at = next;
    }
    return LEVIN_OK;
}

static levin_status update(gpu *self, graph *stale, levin_error *error)
{
    self->graphs->updating = stale;
    self->dry_run = 1;
    const levin_status status = update_nodes(self, error);
    self->dry_run = 0;
    self->graphs->updating = NULL;
    return status;
}

/* Queues nothing if it fails. */
static levin_status replay(gpu *self, graph *known, levin_error *error)
{
    const buffer *variables = &self->graphs->held.variables;
    LEVIN_TRY(known->captured ? update(self, known, error) : capture(self, known, error));
    memcpy(known->calls.variables.data, variables->data, variables->size);
    return driver_check(&self->cuda, self->cuda.cuGraphLaunch(known->executable, self->work.stream),
                        "launch a graph", error);
}

static levin_status submit(gpu *self, levin_error *error)
{
    graph_cache *cache = self->graphs;
    if (cache->held.count < FEWEST_CALLS)
        return calls_run(&cache->held, self, error);
    graph *known = find(cache);
    levin_error cause;
    if (known && replay(self, known, &cause) == LEVIN_OK)
        return LEVIN_OK;
    LEVIN_TRY(calls_run(&cache->held, self, error));
    if (!known)
        return remember(self, error);
    cache->has_failed = true;
    keep_at_most(self, 0);
    levin_say(self->host, LEVIN_WARNING,
              "kernels are launched one by one from now on, as with --accelerator.graphs=false: %s",
              cause.message);
    return LEVIN_OK;
}

levin_status graphs_defer(void *opaque, int32_t defers, levin_error *error)
{
    gpu *self = opaque;
    graph_cache *cache = self->graphs;
    if (!cache)
        return LEVIN_OK;
    cache->is_deferring = defers && !cache->has_failed;
    if (defers)
        return LEVIN_OK;
    const levin_status status = submit(self, error);
    calls_clear(&cache->held);
    return status;
}

/* Where a call is to be recorded, or NULL if it is to run now. */
static call_list *held_calls(const gpu *self)
{
    return self->graphs && self->graphs->is_deferring ? &self->graphs->held : NULL;
}

levin_status graphs_execute(void *self, void *compiled, const levin_instruction *instruction,
                            levin_error *error)
{
    call_list *held = held_calls(self);
    return held ? calls_add_instruction(held, compiled, instruction, error)
                : gpu_execute(self, compiled, instruction, error);
}

levin_status graphs_forward(void *self, void *compiled, const levin_op *op, levin_error *error)
{
    call_list *held = held_calls(self);
    return held ? calls_add_op(held, compiled, op, false, error)
                : gpu_forward(self, compiled, op, error);
}

levin_status graphs_backward(void *self, void *compiled, const levin_op *op, levin_error *error)
{
    call_list *held = held_calls(self);
    return held ? calls_add_op(held, compiled, op, true, error)
                : gpu_backward(self, compiled, op, error);
}

levin_status graphs_copy(void *self, int32_t direction, void *to, const void *from, uint64_t size,
                         levin_error *error)
{
    call_list *held = held_calls(self);
    if (held && direction == LEVIN_COPY_ON_DEVICE)
        return calls_add_copy(held, to, from, size, error);
    LEVIN_TRY(graphs_defer(self, 0, error));
    return gpu_copy(self, direction, to, from, size, error);
}

levin_status graphs_open(gpu *self, levin_error *error)
{
    if (!self->host->option(self->host, "graphs")->integer)
        return LEVIN_OK;
    self->graphs = calloc(1, sizeof *self->graphs);
    return self->graphs ? LEVIN_OK : out_of_memory(error);
}

void graphs_close(gpu *self)
{
    if (!self->graphs)
        return;
    keep_at_most(self, 0);
    calls_free(&self->graphs->held);
    free(self->graphs);
    self->graphs = NULL;
}
