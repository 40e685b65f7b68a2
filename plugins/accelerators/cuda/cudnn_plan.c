#include "cudnn_plan.h"

#include "plugins/common/nvidia/functions.h"
#include "sdk/support/buffer.h"
#include "sdk/support/table.h"

#include <stdlib.h>

/* The backward pass of attention is the largest graph. */
enum { MAX_OPERATIONS = 32, MAX_DESCRIPTORS = 4 * MAX_OPERATIONS, MAX_ENGINES = 64 };

typedef struct cudnn {
    struct {
        CUDNN_FUNCTIONS(NVIDIA_SLOT)
    } api;
    cudnnHandle_t handle;
    levin_status opened;
    levin_error why_not;
    cudnn_graph *graphs;
    byte_table by_call;
} cudnn;

struct cudnn_graph {
    cudnn_graph *next;
    const cudnn *library;
    const cudnn_call *call; /* While it is described. */
    cudnnStatus_t status;   /* The first failure. */
    descriptor owned[MAX_DESCRIPTORS], operations[MAX_OPERATIONS], arguments[CUDNN_CALL_VIEWS];
    int owned_count, operation_count;
    descriptor whole, engine_config, plan;
    int64_t workspace;
    int engines_tried;
};

static levin_status check(const cudnn *library, cudnnStatus_t result, levin_error *error)
{
    if (result == CUDNN_STATUS_SUCCESS)
        return LEVIN_OK;
    return levin_fail(error, LEVIN_FAILED,
                      "cuDNN failed: %s. CUDNN_LOGLEVEL_DBG=2 and CUDNN_LOGDEST_DBG=stderr make it "
                      "say why.",
                      library->api.cudnnGetErrorString(result));
}

static levin_status load(cudnn *library, CUstream stream, levin_error *error)
{
    LEVIN_TRY(nvidia_load(CUDNN_FILE, CUDNN_FUNCTIONS(NVIDIA_NAME), &library->api,
                          "convolutions need cuDNN, which is missing. Install it, or add its "
                          "folder to LD_LIBRARY_PATH",
                          error));
    LEVIN_TRY(check(library, library->api.cudnnCreate(&library->handle), error));
    return check(library, library->api.cudnnSetStream(library->handle, stream), error);
}

levin_status cudnn_open(gpu *self, levin_error *error)
{
    if (!self->cudnn) {
        self->cudnn = calloc(1, sizeof *self->cudnn);
        if (!self->cudnn)
            return out_of_memory(error);
        /* Some engines compile their kernels, and would not find all of NVRTC by themselves. */
        levin_error ignored;
        (void)gpu_open_compiler(self, &ignored);
        self->cudnn->opened = load(self->cudnn, self->work.stream, &self->cudnn->why_not);
    }
    if (self->cudnn->opened != LEVIN_OK)
        *error = self->cudnn->why_not;
    return self->cudnn->opened;
}

size_t cudnn_version(const gpu *self)
{
    return self->cudnn->api.cudnnGetVersion();
}

static void destroy(const cudnn *library, descriptor *old)
{
    if (*old)
        (void)library->api.cudnnBackendDestroyDescriptor(*old);
    *old = NULL;
}

void cudnn_close(gpu *self)
{
    cudnn *library = self->cudnn;
    if (!library)
        return;
    while (library->graphs) {
        cudnn_graph *old = library->graphs;
        library->graphs = old->next;
        /* A plan may have a module to unload, which would wait for the stream. */
        if (!self->hung)
            destroy(library, &old->plan);
        destroy(library, &old->engine_config);
        while (old->owned_count)
            destroy(library, &old->owned[--old->owned_count]);
        free(old);
    }
    table_free(&library->by_call);
    if (library->handle && !self->hung)
        (void)library->api.cudnnDestroy(library->handle);
    free(library);
}

/* Creates and finalises a descriptor, which is NULL after a failure. */
static cudnnStatus_t create(const cudnn *library, cudnnBackendDescriptorType_t kind,
                            const cudnn_attribute *attributes, descriptor *made)
{
    *made = NULL;
    cudnnStatus_t result = library->api.cudnnBackendCreateDescriptor(kind, made);
    for (const cudnn_attribute *each = attributes; each->count && !result; each++)
        result = library->api.cudnnBackendSetAttribute(*made, each->name, each->type, each->count,
                                                       each->values);
    if (!result)
        result = library->api.cudnnBackendFinalize(*made);
    if (result)
        destroy(library, made);
    return result;
}

#define CREATE(library, kind, made, ...)                                                           \
    create(library, CUDNN_BACKEND_##kind##_DESCRIPTOR, (cudnn_attribute[]){__VA_ARGS__, {0}}, made)

descriptor cudnn_describe(cudnn_graph *graph, cudnnBackendDescriptorType_t kind,
                          const cudnn_attribute *attributes)
{
    descriptor made = NULL;
    if (!graph->status)
        graph->status = create(graph->library, kind, attributes, &made);
    if (made)
        graph->owned[graph->owned_count++] = made;
    return made;
}

void cudnn_add_operation(cudnn_graph *graph, descriptor added)
{
    graph->operations[graph->operation_count++] = added;
}

/* The call's views are numbered from 1, and virtual tensors after them. */
static descriptor tensor(cudnn_graph *graph, int64_t id, cudnnDataType_t type,
                         const levin_view *layout)
{
    static const levin_view scalar = {.rank = 4, .shape = {1, 1, 1, 1}, .strides = {1, 1, 1, 1}};
    const _Bool by_value = layout->rank == 0, is_virtual = id > CUDNN_CALL_VIEWS;
    layout = by_value ? &scalar : layout;
    return DESCRIBE(graph, TENSOR, INTEGERS(TENSOR_UNIQUE_ID, 1, &id),
                    ATTRIBUTE(TENSOR_DATA_TYPE, DATA_TYPE, cudnnDataType_t, type),
                    INTEGERS(TENSOR_DIMENSIONS, layout->rank, layout->shape),
                    INTEGERS(TENSOR_STRIDES, layout->rank, layout->strides),
                    ATTRIBUTE(TENSOR_BYTE_ALIGNMENT, INT64, int64_t, CUDNN_ALIGNMENT),
                    ATTRIBUTE(TENSOR_IS_VIRTUAL, BOOLEAN, _Bool, is_virtual),
                    ATTRIBUTE(TENSOR_IS_BY_VALUE, BOOLEAN, _Bool, by_value));
}

descriptor cudnn_argument(cudnn_graph *graph, int index)
{
    const levin_view *view = &graph->call->views[index];
    if (!graph->arguments[index])
        graph->arguments[index] =
            tensor(graph, index + 1,
                   view->type == LEVIN_BF16 ? CUDNN_DATA_BFLOAT16 : CUDNN_DATA_FLOAT, view);
    return graph->arguments[index];
}

descriptor cudnn_virtual(cudnn_graph *graph, cudnnDataType_t type, const levin_view *layout)
{
    return tensor(graph, CUDNN_CALL_VIEWS + 1 + graph->owned_count, type, layout);
}

/* Whether an engine repeats its bits, and rounds no more than the precision allows. */
static int is_exact(const gpu *self, descriptor config)
{
    const cudnn *library = self->cudnn;
    descriptor engine = NULL;
    cudnnBackendNumericalNote_t notes[4 * CUDNN_NUMERICAL_NOTE_TYPE_COUNT]; /* It may be newer. */
    int64_t count = 0;
    int exact =
        !library->api.cudnnBackendCreateDescriptor(CUDNN_BACKEND_ENGINE_DESCRIPTOR, &engine) &&
        !library->api.cudnnBackendGetAttribute(config, CUDNN_ATTR_ENGINECFG_ENGINE,
                                               CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &count, &engine) &&
        !library->api.cudnnBackendGetAttribute(engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE,
                                               CUDNN_TYPE_NUMERICAL_NOTE, LEVIN_COUNT(notes),
                                               &count, notes);
    destroy(library, &engine);
    for (int64_t i = 0; exact && i < count; i++)
        exact =
            notes[i] != CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC &&
            notes[i] != CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS &&
            notes[i] != CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION &&
            !(notes[i] == CUDNN_NUMERICAL_NOTE_TENSOR_CORE && self->precision == PRECISION_FP32);
    return exact;
}

/* Makes the graph's plan from an engine's configuration, if that needs little enough memory. */
static void try_engine(const cudnn *library, cudnn_graph *graph, descriptor config,
                       int64_t most_workspace)
{
    int64_t count = 0;
    if (CREATE(library, EXECUTION_PLAN, &graph->plan,
               ATTRIBUTE(EXECUTION_PLAN_HANDLE, HANDLE, cudnnHandle_t, library->handle),
               LINK(EXECUTION_PLAN_ENGINE_CONFIG, config)) ||
        library->api.cudnnBackendGetAttribute(graph->plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE,
                                              CUDNN_TYPE_INT64, 1, &count, &graph->workspace) ||
        graph->workspace > most_workspace)
        destroy(library, &graph->plan);
}

/* Fills `configs` with descriptors, and returns how many of them are a heuristic's engines. */
static int64_t rank_engines(const cudnn *library, const cudnn_graph *graph,
                            cudnnBackendHeurMode_t mode, descriptor configs[MAX_ENGINES])
{
    descriptor heuristic = NULL;
    int64_t count = 0;
    cudnnStatus_t result =
        CREATE(library, ENGINEHEUR, &heuristic, LINK(ENGINEHEUR_OPERATION_GRAPH, graph->whole),
               ATTRIBUTE(ENGINEHEUR_MODE, HEUR_MODE, cudnnBackendHeurMode_t, mode));
    if (!result)
        result =
            library->api.cudnnBackendGetAttribute(heuristic, CUDNN_ATTR_ENGINEHEUR_RESULTS,
                                                  CUDNN_TYPE_BACKEND_DESCRIPTOR, 0, &count, NULL);
    const int64_t wanted = result ? 0 : min_i64(count, MAX_ENGINES);
    for (int64_t i = 0; i < wanted && !result; i++)
        result = library->api.cudnnBackendCreateDescriptor(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR,
                                                           &configs[i]);
    if (wanted && !result)
        result = library->api.cudnnBackendGetAttribute(heuristic, CUDNN_ATTR_ENGINEHEUR_RESULTS,
                                                       CUDNN_TYPE_BACKEND_DESCRIPTOR, wanted,
                                                       &count, configs);
    destroy(library, &heuristic);
    return result ? 0 : min_i64(count, wanted);
}

/* Replaces the plan by that of the next engine that will do. The slower, general engines of the
 * fallback mode come last. */
static void plan_next_engine(const gpu *self, cudnn_graph *graph, int64_t most_workspace)
{
    static const cudnnBackendHeurMode_t modes[] = {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK};
    const cudnn *library = self->cudnn;
    destroy(library, &graph->plan);
    destroy(library, &graph->engine_config);
    int seen = 0;
    for (size_t mode = 0; mode < LEVIN_COUNT(modes) && !graph->plan; mode++) {
        descriptor configs[MAX_ENGINES] = {0};
        const int64_t count = rank_engines(library, graph, modes[mode], configs);
        for (int64_t i = 0; i < count && !graph->plan; i++) {
            if (++seen > graph->engines_tried && is_exact(self, configs[i]))
                try_engine(library, graph, configs[i], most_workspace);
            if (graph->plan) {
                graph->engine_config = configs[i];
                configs[i] = NULL;
            }
        }
        for (int i = 0; i < MAX_ENGINES; i++)
            destroy(library, &configs[i]);
    }
    graph->engines_tried = seen;
    if (!graph->plan)
        graph->status = CUDNN_STATUS_NOT_SUPPORTED;
}

/* A call without its data, or anything beyond its views' ranks. It has no padding. */
static cudnn_call key_of(const cudnn_call *call)
{
    cudnn_call key = {call->describe, call->code,   call->causal,
                      call->outputs,  call->window, call->most_workspace};
    for (int i = 0; i < CUDNN_CALL_VIEWS; i++) {
        const levin_view *view = &call->views[i];
        key.views[i] = (levin_view){.type = view->type, .rank = view->rank};
        memcpy(key.views[i].shape, view->shape, (size_t)view->rank * sizeof(int64_t));
        memcpy(key.views[i].strides, view->strides, (size_t)view->rank * sizeof(int64_t));
    }
    return key;
}

/* NULL if memory runs out. A graph that was refused is kept too. */
static cudnn_graph *graph_for(gpu *self, const cudnn_call *call)
{
    cudnn *library = self->cudnn;
    const cudnn_call key = key_of(call);
    const levin_bytes name = {&key, sizeof key}, *known = table_get(&library->by_call, name);
    if (known)
        return *(cudnn_graph *const *)known->data;
    cudnn_graph *graph = malloc(sizeof *graph);
    if (!graph) {
        self->status = out_of_memory(self->error);
        return NULL;
    }
    *graph = (cudnn_graph){library->graphs, library, call};
    library->graphs = graph;
    call->describe(graph, call);
    graph->call = NULL;
    graph->whole =
        DESCRIBE(graph, OPERATIONGRAPH,
                 ATTRIBUTE(OPERATIONGRAPH_HANDLE, HANDLE, cudnnHandle_t, library->handle),
                 {CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR,
                  graph->operation_count, graph->operations});
    if (!graph->status)
        plan_next_engine(self, graph, call->most_workspace);
    self->status = table_set(&library->by_call, name, (levin_bytes){&graph, sizeof(cudnn_graph *)},
                             self->error);
    return self->status == LEVIN_OK ? graph : NULL;
}

static cudnnStatus_t execute(const cudnn *library, const cudnn_graph *graph, const cudnn_call *call,
                             void *workspace)
{
    int64_t ids[CUDNN_CALL_VIEWS], count = 0;
    void *pointers[CUDNN_CALL_VIEWS];
    for (int i = 0; i < CUDNN_CALL_VIEWS; i++)
        if (graph->arguments[i]) {
            ids[count] = i + 1;
            pointers[count++] = call->views[i].data;
        }
    descriptor pack = NULL;
    cudnnStatus_t result =
        CREATE(library, VARIANT_PACK, &pack, INTEGERS(VARIANT_PACK_UNIQUE_IDS, count, ids),
               {CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, count, pointers},
               {CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, 1, &workspace});
    if (!result)
        result = library->api.cudnnBackendExecute(library->handle, graph->plan, pack);
    destroy(library, &pack);
    return result;
}

const char *cudnn_run(gpu *self, const cudnn_call *call)
{
    const cudnn *library = self->cudnn;
    cudnn_graph *graph = self->status == LEVIN_OK ? graph_for(self, call) : NULL;
    if (!graph)
        return NULL;
    const int64_t reserved = graph->plan ? graph->workspace : 0;
    void *workspace = gpu_scratch(self, (uint64_t)reserved);
    cudnn_call staged = *call;
    for (int i = 0; i < STAGING_SLOTS && graph->plan; i++)
        staged.views[i].data = gpu_stage(self, call->views[i], i, CUDNN_ALIGNMENT);
    while (graph->plan && !self->dry_run && self->status == LEVIN_OK) {
        const cudnnStatus_t result = execute(library, graph, &staged, workspace);
        /* An engine may still refuse when it is first run. */
        if (CUDNN_STATUS_CATEGORY(result) != CUDNN_STATUS_NOT_SUPPORTED) {
            self->status = check(library, result, self->error);
            break;
        }
        plan_next_engine(self, graph, reserved);
    }
    if (!graph->plan)
        return library->api.cudnnGetErrorString(graph->status);
    for (int i = 0; i < STAGING_SLOTS; i++)
        if (call->outputs >> i & 1)
            gpu_unstage(self, call->views[i], staged.views[i].data);
    return NULL;
}
