/* Takes the place of cuDNN and cuBLASLt beside the stand-in's driver, and passes the plugin's calls
 * on to the real libraries as far as they work without a GPU. Nothing is computed.
 *
 * cuDNN is given a card's properties in place of a handle, and then ranks engines and finalises
 * plans. An engine that compiles its kernel gets as far as loading it, which the toolkit's stub of
 * the driver refuses. cuBLASLt takes descriptors, but ranks no algorithm without a device.
 *
 *   REAL_DEVICE  the card's properties, as cuDNN's JSON
 *   REAL_REPORT  a file that gets a line of JSON for each graph, plan and product */
#include "config.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#pragma GCC visibility push(default)
#include <cublasLt.h>
#include <cudnn.h>
#pragma GCC visibility pop

#include "plugins/common/nvidia/functions.h"

static void *found(void *address)
{
    if (!address) {
        (void)fprintf(stderr, "%s\n", dlerror());
        abort();
    }
    return address;
}

/* The real libraries get a namespace of their own, in which the names that they load are already
 * taken. Otherwise they would find the stand-in. */
static void *function_of(const char *path, const char *name)
{
    static Lmid_t space = LM_ID_NEWLM;
    if (space == LM_ID_NEWLM) {
        void *driver = found(dlmopen(space, LEVIN_CUDA_LIBDIR "/stubs/libcuda.so", RTLD_NOW));
        (void)dlinfo(driver, RTLD_DI_LMID, &space);
        found(dlmopen(space, LEVIN_CUDA_LIBDIR "/libnvrtc.so", RTLD_NOW));
        found(dlmopen(space, LEVIN_CUDA_LIBDIR "/" CUBLAS_FILE, RTLD_NOW));
    }
    return found(dlsym(found(dlmopen(space, path, RTLD_NOW)), name));
}

#define REAL(file, name)                                                                           \
    ((union {                                                                                      \
         void *address;                                                                            \
         __typeof__(name) *call;                                                                   \
     }){function_of(LEVIN_CUDA_LIBDIR "/" file, #name)}                                            \
         .call)
#define CUDNN(name) REAL("libcudnn_graph.so." NVIDIA_TEXT(CUDNN_MAJOR), name)
#define CUBLAS(name) REAL(CUBLAS_FILE, name)

static FILE *report(void)
{
    static FILE *file;
    if (!file && !(file = fopen(getenv("REAL_REPORT"), "ae")))
        abort();
    return file;
}

/* cuDNN. */

static cudnnBackendDescriptor_t device;
/* Of the graph or the plan that is being described. */
static cudnnBackendDescriptor_t graph, plan, engine_config;
static int64_t operations;
static cudnnBackendDescriptorType_t last_operation;

static cudnnStatus_t set_device(cudnnBackendDescriptor_t target, cudnnBackendAttributeName_t name)
{
    return CUDNN(cudnnBackendSetAttribute)(target, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &device);
}

cudnnStatus_t cudnnCreate(cudnnHandle_t *handle)
{
    const char *properties = getenv("REAL_DEVICE");
    if (!properties)
        abort();
    cudnnStatus_t status =
        CUDNN(cudnnBackendCreateDescriptor)(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR, &device);
    if (!status)
        status = CUDNN(cudnnBackendSetAttribute)(device, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION,
                                                 CUDNN_TYPE_CHAR, (int64_t)strlen(properties),
                                                 properties);
    *handle = device;
    return status ? status : CUDNN(cudnnBackendFinalize)(device);
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle)
{
    return CUDNN(cudnnBackendDestroyDescriptor)(handle);
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream)
{
    (void)handle;
    (void)stream;
    return CUDNN_STATUS_SUCCESS;
}

size_t cudnnGetVersion(void)
{
    return CUDNN(cudnnGetVersion)();
}

const char *cudnnGetErrorString(cudnnStatus_t status)
{
    return CUDNN(cudnnGetErrorString)(status);
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t kind,
                                           cudnnBackendDescriptor_t *made)
{
    const cudnnStatus_t status = CUDNN(cudnnBackendCreateDescriptor)(kind, made);
    graph = kind == CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR ? *made : NULL;
    plan = kind == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR ? *made : NULL;
    if (kind >= CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR &&
        kind <= CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR)
        last_operation = kind;
    if (kind == CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR)
        last_operation = kind;
    return !status && kind == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR
               ? set_device(*made, CUDNN_ATTR_ENGINEHEUR_DEVICEPROP)
               : status;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t old)
{
    return CUDNN(cudnnBackendDestroyDescriptor)(old);
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t target,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t count,
                                       const void *values)
{
    if (name == CUDNN_ATTR_OPERATIONGRAPH_HANDLE)
        return CUDNN_STATUS_SUCCESS;
    if (name == CUDNN_ATTR_EXECUTION_PLAN_HANDLE)
        return set_device(target, CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP);
    if (name == CUDNN_ATTR_OPERATIONGRAPH_OPS)
        operations = count;
    if (name == CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG)
        engine_config = *(const cudnnBackendDescriptor_t *)values;
    return CUDNN(cudnnBackendSetAttribute)(target, name, type, count, values);
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t const source,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t wanted,
                                       int64_t *count, void *values)
{
    /* A plan whose kernel was not loaded cannot tell, but its engine can. */
    if (name == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE)
        return CUDNN(cudnnBackendGetAttribute)(engine_config, CUDNN_ATTR_ENGINECFG_WORKSPACE_SIZE,
                                               type, wanted, count, values);
    return CUDNN(cudnnBackendGetAttribute)(source, name, type, wanted, count, values);
}

static void report_plan(cudnnStatus_t status)
{
    char message[512] = "";
    if (status)
        CUDNN(cudnnGetLastErrorString)(message, sizeof message);
    for (char *at = message; *at; at++)
        if (*at == '"' || *at == '\\' || *at < ' ')
            *at = ' ';
    cudnnBackendDescriptor_t engine = NULL;
    cudnnBackendNumericalNote_t notes[CUDNN_NUMERICAL_NOTE_TYPE_COUNT];
    int64_t count = 0, index = -1, workspace = -1;
    if (CUDNN(cudnnBackendCreateDescriptor)(CUDNN_BACKEND_ENGINE_DESCRIPTOR, &engine) ||
        cudnnBackendGetAttribute(engine_config, CUDNN_ATTR_ENGINECFG_ENGINE,
                                 CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &count, &engine) ||
        cudnnBackendGetAttribute(plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64,
                                 1, &count, &workspace) ||
        cudnnBackendGetAttribute(engine, CUDNN_ATTR_ENGINE_GLOBAL_INDEX, CUDNN_TYPE_INT64, 1,
                                 &count, &index) ||
        cudnnBackendGetAttribute(engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE,
                                 CUDNN_TYPE_NUMERICAL_NOTE, CUDNN_NUMERICAL_NOTE_TYPE_COUNT, &count,
                                 notes) ||
        cudnnBackendDestroyDescriptor(engine))
        abort();
    (void)fprintf(report(),
                  "{\"plan\": %" PRId64 ", \"status\": %d, \"message\": \"%s\", \"workspace\": "
                  "%" PRId64 ", \"notes\": [",
                  index, status, message, workspace);
    for (int64_t i = 0; i < count; i++)
        (void)fprintf(report(), "%s%d", i ? ", " : "", notes[i]);
    (void)fputs("]}\n", report());
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t target)
{
    const cudnnStatus_t status = CUDNN(cudnnBackendFinalize)(target);
    if (target == graph)
        (void)fprintf(report(), "{\"graph\": %d, \"operations\": %" PRId64 ", \"status\": %d}\n",
                      last_operation, operations, status);
    else if (target == plan)
        report_plan(status);
    else if (status)
        (void)fprintf(report(), "{\"refused\": %d}\n", status);
    return status == CUDNN_STATUS_EXECUTION_FAILED_CUDA_DRIVER ? CUDNN_STATUS_SUCCESS : status;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t planned,
                                  cudnnBackendDescriptor_t pack)
{
    return handle && planned && pack ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_BAD_PARAM;
}

/* cuBLASLt. */

#define PASS_ON(name, parameters, ...)                                                             \
    cublasStatus_t name parameters                                                                 \
    {                                                                                              \
        return CUBLAS(name)(__VA_ARGS__);                                                          \
    }
#define PASS_ON_DESCRIPTOR(noun, attribute)                                                        \
    PASS_ON(noun##Destroy, (noun##_t old), old)                                                    \
    PASS_ON(noun##SetAttribute, (noun##_t target, attribute name, const void *value, size_t size), \
            target, name, value, size)

PASS_ON(cublasLtMatmulDescCreate,
        (cublasLtMatmulDesc_t * made, cublasComputeType_t compute, cudaDataType_t scale), made,
        compute, scale)
PASS_ON(cublasLtMatrixLayoutCreate,
        (cublasLtMatrixLayout_t * made, cudaDataType type, uint64_t rows, uint64_t columns,
         int64_t leading),
        made, type, rows, columns, leading)
PASS_ON(cublasLtMatmulPreferenceCreate, (cublasLtMatmulPreference_t * made), made)
PASS_ON_DESCRIPTOR(cublasLtMatmulDesc, cublasLtMatmulDescAttributes_t)
PASS_ON_DESCRIPTOR(cublasLtMatrixLayout, cublasLtMatrixLayoutAttribute_t)
PASS_ON_DESCRIPTOR(cublasLtMatmulPreference, cublasLtMatmulPreferenceAttributes_t)

const char *cublasLtGetStatusString(cublasStatus_t status)
{
    return CUBLAS(cublasLtGetStatusString)(status);
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t *handle)
{
    *handle = NULL;
    return CUBLAS_STATUS_SUCCESS;
}

/* Reports an attribute as the library has stored it. */
#define REPORT(noun, descriptor, key, name, type)                                                  \
    do {                                                                                           \
        type value = 0;                                                                            \
        size_t written = 0;                                                                        \
        if (CUBLAS(noun##GetAttribute)(descriptor, name, &value, sizeof value, &written))          \
            abort();                                                                               \
        (void)fprintf(report(), "\"" key "\": %" PRId64 ", ", (int64_t)value);                     \
    } while (0)

static void report_layout(const char *name, cublasLtMatrixLayout_t layout)
{
    (void)fprintf(report(), "\"%s\": {", name);
    REPORT(cublasLtMatrixLayout, layout, "type", CUBLASLT_MATRIX_LAYOUT_TYPE, uint32_t);
    REPORT(cublasLtMatrixLayout, layout, "rows", CUBLASLT_MATRIX_LAYOUT_ROWS, uint64_t);
    REPORT(cublasLtMatrixLayout, layout, "columns", CUBLASLT_MATRIX_LAYOUT_COLS, uint64_t);
    REPORT(cublasLtMatrixLayout, layout, "leading", CUBLASLT_MATRIX_LAYOUT_LD, int64_t);
    REPORT(cublasLtMatrixLayout, layout, "batches", CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, int32_t);
    (void)fputs("\"layout\": true}, ", report());
}

/* The rest would need a device. */
#pragma GCC diagnostic ignored "-Wunused-parameter"

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle, cublasLtMatmulDesc_t how,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t wishes, int wanted,
                                              cublasLtMatmulHeuristicResult_t results[], int *found)
{
    (void)fputs("{", report());
    report_layout("a", a);
    report_layout("b", b);
    report_layout("d", d);
    REPORT(cublasLtMatmulDesc, how, "compute", CUBLASLT_MATMUL_DESC_COMPUTE_TYPE, int32_t);
    REPORT(cublasLtMatmulDesc, how, "transa", CUBLASLT_MATMUL_DESC_TRANSA, int32_t);
    REPORT(cublasLtMatmulDesc, how, "transb", CUBLASLT_MATMUL_DESC_TRANSB, int32_t);
    REPORT(cublasLtMatmulPreference, wishes, "alignment",
           CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, uint32_t);
    (void)fputs("\"product\": true}\n", report());
    results[0] = (cublasLtMatmulHeuristicResult_t){.state = CUBLAS_STATUS_SUCCESS};
    *found = 1;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulAlgoCapGetAttribute(const cublasLtMatmulAlgo_t *algorithm,
                                                 cublasLtMatmulAlgoCapAttributes_t name,
                                                 void *value, size_t size, size_t *written)
{
    *(int32_t *)value = 1;
    *written = size;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t how, const void *alpha,
                              const void *a, cublasLtMatrixLayout_t a_layout, const void *b,
                              cublasLtMatrixLayout_t b_layout, const void *beta, const void *c,
                              cublasLtMatrixLayout_t c_layout, void *d,
                              cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t *algorithm, void *workspace,
                              size_t workspace_bytes, cudaStream_t stream)
{
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle)
{
    return CUBLAS_STATUS_SUCCESS;
}
