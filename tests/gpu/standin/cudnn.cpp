/* cuDNN's backend API. Its heuristics put the engines that a plugin must not use first. */
#include "cudnn_descriptors.h"

#include <algorithm>

using namespace standin;
using namespace standin::cudnn;

struct cudnnContext {
    CUcontext owner = current;
    CUstream stream = nullptr;
};

namespace
{

constexpr int64_t WORKSPACE_BYTES = 1000;

enum engine {
    ATOMIC,
    HALVING,
    ROUNDING,
    UNSUPPORTED, /* Its plan cannot be finalised. */
    GREEDY,      /* It needs a terabyte. */
    TENSOR_CORE,
    PLAIN,
    GENERAL
};

std::vector<cudnnBackendNumericalNote_t> notes_of(int64_t index)
{
    switch (index) {
    case ATOMIC:
        return {CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP, CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC};
    case HALVING:
        return {CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS};
    case ROUNDING:
        return {CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION};
    case TENSOR_CORE:
        return {CUDNN_NUMERICAL_NOTE_TENSOR_CORE};
    default:
        return {};
    }
}

const descriptor &graph_of(const descriptor &owner, cudnnBackendAttributeName_t name)
{
    return owner.link(name, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
}

const descriptor &engine_of(const descriptor &plan)
{
    return plan.link(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR)
        .link(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR);
}

int64_t workspace_of(const descriptor &plan)
{
    return engine_of(plan).integer(CUDNN_ATTR_ENGINE_GLOBAL_INDEX) == GREEDY ? int64_t{1} << 40
                                                                             : WORKSPACE_BYTES;
}

std::vector<engine> ranking(const descriptor &heuristic)
{
    const int64_t mode = heuristic.integer(CUDNN_ATTR_ENGINEHEUR_MODE);
    require(mode == CUDNN_HEUR_MODE_A || mode == CUDNN_HEUR_MODE_FALLBACK, "an unknown heuristic");
    if (quirk("no_engine"))
        return {ATOMIC};
    if (mode == CUDNN_HEUR_MODE_FALLBACK)
        return {ATOMIC, GENERAL};
    if (quirk("no_heuristic"))
        return {};
    return {ATOMIC, HALVING, ROUNDING, UNSUPPORTED, GREEDY, TENSOR_CORE, PLAIN};
}

cudnnStatus_t get_engines(const descriptor &heuristic, int64_t wanted, int64_t *count,
                          descriptor **configs)
{
    const std::vector<engine> engines = ranking(heuristic);
    *count = wanted ? std::min<int64_t>(wanted, (int64_t)engines.size()) : (int64_t)engines.size();
    for (int64_t i = 0; i < *count && wanted; i++) {
        require(configs[i] && configs[i]->kind == CUDNN_BACKEND_ENGINECFG_DESCRIPTOR,
                "a heuristic's results need descriptors to fill");
        descriptor chosen{CUDNN_BACKEND_ENGINE_DESCRIPTOR, true};
        chosen.integers[CUDNN_ATTR_ENGINE_GLOBAL_INDEX] = {engines[i]};
        chosen.links[CUDNN_ATTR_ENGINE_OPERATION_GRAPH] =
            heuristic.links.at(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH);
        configs[i]->links[CUDNN_ATTR_ENGINECFG_ENGINE] = {std::make_shared<descriptor>(chosen)};
        configs[i]->finalised = true;
    }
    return CUDNN_STATUS_SUCCESS;
}

void require_own(int64_t handle)
{
    require(((cudnnHandle_t)handle)->owner == &context(), // NOLINT(performance-no-int-to-ptr)
            "a cuDNN handle of another device was used");
}

template <typename T> sizes widened(const void *values, int64_t count)
{
    return sizes((const T *)values, (const T *)values + count);
}

/* A variant pack's addresses, which must be just those that the graph needs. */
std::map<int64_t, void *> addresses(const graph &whole, const descriptor &pack)
{
    const sizes &ids = pack.list(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
    const sizes &pointers = pack.list(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS);
    std::map<int64_t, void *> data;
    for (size_t i = 0; i < ids.size(); i++)
        data[ids[i]] = (void *)pointers.at(i); // NOLINT(performance-no-int-to-ptr)
    require(ids.size() == whole.arguments.size(), "a variant pack has the wrong tensors");
    for (const auto &[id, each] : whole.arguments) {
        require(data.count(id), "a variant pack lacks a tensor");
        require(on_device(data[id], each.span()) != each.by_value &&
                    (uintptr_t)data[id] % each.alignment == 0,
                "a tensor is not aligned memory of this device");
    }
    return data;
}

} // namespace

size_t cudnnGetVersion()
{
    return CUDNN_VERSION;
}

const char *cudnnGetErrorString(cudnnStatus_t status)
{
    return status == CUDNN_STATUS_NOT_SUPPORTED ? "CUDNN_STATUS_NOT_SUPPORTED" : "refused";
}

cudnnStatus_t cudnnCreate(cudnnHandle_t *handle)
{
    const guard held(lock);
    context().objects++;
    *handle = new cudnnContext();
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle)
{
    const guard held(lock);
    context().objects--;
    delete handle;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream)
{
    handle->stream = stream;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t kind,
                                           cudnnBackendDescriptor_t *made)
{
    const guard held(lock);
    context().objects++;
    *made = new descriptor{kind};
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t old)
{
    const guard held(lock);
    context().objects--;
    delete (descriptor *)old;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t target,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t count,
                                       const void *values)
{
    descriptor &self = *(descriptor *)target;
    require(!self.finalised && count > 0, "an attribute was set too late, or to nothing");
    if (type == CUDNN_TYPE_BACKEND_DESCRIPTOR) {
        for (int64_t i = 0; i < count; i++) {
            const descriptor *linked = ((const descriptor *const *)values)[i];
            require(linked && linked->finalised, "a descriptor was used before it was finalised");
            self.links[name].push_back(std::make_shared<descriptor>(*linked));
        }
    } else if (type == CUDNN_TYPE_FLOAT) {
        self.reals[name] = *(const float *)values;
    } else if (type == CUDNN_TYPE_BOOLEAN) {
        self.integers[name] = widened<bool>(values, count);
    } else if (type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_HANDLE ||
               type == CUDNN_TYPE_VOID_PTR) {
        self.integers[name] = widened<int64_t>(values, count);
    } else {
        self.integers[name] = widened<int32_t>(values, count);
    }
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t target)
{
    const guard held(lock);
    descriptor &self = *(descriptor *)target;
    require(!self.finalised, "a descriptor was finalised twice");
    if (self.kind == CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR) {
        require_own(self.integer(CUDNN_ATTR_OPERATIONGRAPH_HANDLE));
        (void)graph(self);
    }
    if (self.kind == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) {
        require_own(self.integer(CUDNN_ATTR_EXECUTION_PLAN_HANDLE));
        if (engine_of(self).integer(CUDNN_ATTR_ENGINE_GLOBAL_INDEX) == UNSUPPORTED)
            return CUDNN_STATUS_NOT_SUPPORTED_SHAPE;
    }
    self.finalised = true;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t const source,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t wanted,
                                       int64_t *count, void *values)
{
    const descriptor &self = *(const descriptor *)source;
    require(self.finalised, "a descriptor was read before it was finalised");
    if (name == CUDNN_ATTR_ENGINEHEUR_RESULTS && type == CUDNN_TYPE_BACKEND_DESCRIPTOR)
        return get_engines(self, wanted, count, (descriptor **)values);
    *count = 1;
    if (name == CUDNN_ATTR_ENGINECFG_ENGINE && type == CUDNN_TYPE_BACKEND_DESCRIPTOR) {
        **(descriptor **)values = self.link(name, CUDNN_BACKEND_ENGINE_DESCRIPTOR);
    } else if (name == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE && type == CUDNN_TYPE_INT64) {
        *(int64_t *)values = workspace_of(self);
    } else {
        require(name == CUDNN_ATTR_ENGINE_NUMERICAL_NOTE && type == CUDNN_TYPE_NUMERICAL_NOTE,
                "an unknown attribute was read");
        const auto notes = notes_of(self.integer(CUDNN_ATTR_ENGINE_GLOBAL_INDEX));
        *count = std::min<int64_t>(wanted, (int64_t)notes.size());
        std::copy_n(notes.begin(), *count, (cudnnBackendNumericalNote_t *)values);
    }
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t planned,
                                  cudnnBackendDescriptor_t packed)
{
    const guard held(lock);
    const descriptor &plan = *(const descriptor *)planned, &pack = *(const descriptor *)packed;
    require_own((int64_t)handle);
    require(plan.finalised && pack.finalised, "a descriptor was run before it was finalised");
    const int64_t index = engine_of(plan).integer(CUDNN_ATTR_ENGINE_GLOBAL_INDEX);
    require(index > ROUNDING, "an engine is not deterministic, or loses precision");
    if (quirk("late_refusal") && index != GENERAL)
        return CUDNN_STATUS_NOT_SUPPORTED_BAD_LAUNCH_PARAM;
    const graph whole(graph_of(engine_of(plan), CUDNN_ATTR_ENGINE_OPERATION_GRAPH));
    const std::map<int64_t, void *> data = addresses(whole, pack);
    std::map<int64_t, float> values;
    for (const auto &[id, each] : whole.arguments)
        if (each.by_value)
            values[id] = *(const float *)data.at(id);
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    void *workspace = (void *)pack.integer(CUDNN_ATTR_VARIANT_PACK_WORKSPACE);
    const size_t bytes = workspace_of(plan);
    require(on_device(workspace, bytes) && (uintptr_t)workspace % 16 == 0, "a wrong workspace");
    context().launches++;
    enqueue(handle->stream, whole.count(), [=] {
        std::memset(workspace, 0xff, bytes);
        if (!quirk("no_arithmetic"))
            whole.run(data, values, index == TENSOR_CORE);
        return true;
    });
    return CUDNN_STATUS_SUCCESS;
}
