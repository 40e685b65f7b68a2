/* One strided batch of products, by cuBLASLt. It is column-major, so it is asked for y' = b' a'.
 *
 * A plan keeps the heuristic's first few algorithms, and the first that the library accepts is
 * used. None is chosen by timing, so every run picks the same. */
#include "gemm.h"

#include "plugins/common/nvidia/functions.h"
#include "sdk/support/buffer.h"
#include "sdk/support/table.h"

#include <cublasLt.h>
#include <stdlib.h>

/* The workspace is what NVIDIA recommends for Hopper, and more than older cards need. */
enum { WORKSPACE_BYTES = 32 << 20, CANDIDATES = 8 };
/* In cuBLAS's order. */
enum { RIGHT, LEFT, RESULT, OPERANDS };
/* Further slots for staging. */
enum { ADDEND = OPERANDS, SUMS };

/* A column-major matrix as it lies in memory. */
typedef struct layout {
    int64_t rows, columns, leading, batch_stride, type, transposed;
} layout;

/* The key of a plan. It has no padding. */
typedef struct signature {
    layout operands[OPERANDS];
    int64_t batches, alignment, epilogue;
} signature;

typedef struct candidate {
    cublasLtMatmulAlgo_t algorithm;
    int32_t out_of_place; /* It can read its addend from other memory than the result's. */
    int32_t refused;
} candidate;

typedef struct plan {
    struct plan *next;
    cublasLtMatmulDesc_t description;
    cublasLtMatrixLayout_t layouts[OPERANDS];
    candidate candidates[CANDIDATES];
    int count;
} plan;

typedef struct cublas {
    struct {
        CUBLAS_FUNCTIONS(NVIDIA_SLOT)
    } api;
    cublasLtHandle_t handle;
    void *workspace;
    plan *plans;
    byte_table by_signature;
} cublas;

/* Records the first failure, and skips every call after it. */
#define CUBLAS(self, call)                                                                         \
    do {                                                                                           \
        if ((self)->status == LEVIN_OK)                                                            \
            (self)->status = check((self)->cublas, (self)->cublas->api.call, (self)->error);       \
    } while (0)

static levin_status check(const cublas *library, cublasStatus_t result, levin_error *error)
{
    if (result == CUBLAS_STATUS_SUCCESS)
        return LEVIN_OK;
    return levin_fail(error, result == CUBLAS_STATUS_ALLOC_FAILED ? LEVIN_NO_MEMORY : LEVIN_FAILED,
                      "cuBLAS failed: %s. CUBLASLT_LOG_LEVEL=1 makes it say why.",
                      library->api.cublasLtGetStatusString(result));
}

static int is_refusal(cublasStatus_t result)
{
    return result == CUBLAS_STATUS_NOT_SUPPORTED || result == CUBLAS_STATUS_ARCH_MISMATCH;
}

levin_status cublas_open(gpu *self, levin_error *error)
{
    cublas *library = self->cublas = calloc(1, sizeof *library);
    if (!library)
        return out_of_memory(error);
    LEVIN_TRY(nvidia_load(CUBLAS_FILE, CUBLAS_FUNCTIONS(NVIDIA_NAME), &library->api,
                          "cuBLAS is missing. Install it, or add its folder to LD_LIBRARY_PATH",
                          error));
    LEVIN_TRY(check(library, library->api.cublasLtCreate(&library->handle), error));
    return gpu_allocate(self, LEVIN_MEMORY_DEVICE, WORKSPACE_BYTES, &library->workspace, error);
}

void cublas_close(gpu *self)
{
    cublas *library = self->cublas;
    if (!library)
        return;
    while (library->plans) {
        plan *old = library->plans;
        library->plans = old->next;
        for (int i = 0; i < OPERANDS && old->layouts[i]; i++)
            (void)library->api.cublasLtMatrixLayoutDestroy(old->layouts[i]);
        if (old->description)
            (void)library->api.cublasLtMatmulDescDestroy(old->description);
        free(old);
    }
    table_free(&library->by_signature);
    if (library->handle && !self->hung)
        (void)library->api.cublasLtDestroy(library->handle);
    free(library);
}

/* A row-major matrix is its own transpose in cuBLAS's terms. The stride of an axis of size 1 means
 * nothing, so it is replaced by one that spoils no alignment. */
static layout layout_of(const levin_view *view)
{
    const int transposed = view->shape[2] > 1 && view->strides[2] != 1;
    const int inner = transposed ? 1 : 2, outer = 3 - inner;
    const int64_t rows = view->shape[inner], columns = view->shape[outer];
    return (layout){.rows = rows,
                    .columns = columns,
                    .leading = columns > 1 ? view->strides[outer] : round_up(rows, 8),
                    .batch_stride = view->shape[0] > 1 ? view->strides[0] : 0,
                    .type = view->type,
                    .transposed = transposed};
}

static cublasLtEpilogue_t epilogue_of(const product *given)
{
    if (given->sums.type)
        return sums_rows(given) ? CUBLASLT_EPILOGUE_BGRADB : CUBLASLT_EPILOGUE_BGRADA;
    return given->c.type && !same_strides(&given->c, &given->y) ? CUBLASLT_EPILOGUE_BIAS
                                                                : CUBLASLT_EPILOGUE_DEFAULT;
}

/* The alignment is that of the strides, up to 16 bytes. Addresses are then brought to it. */
static signature signature_of(const levin_view *const views[OPERANDS], cublasLtEpilogue_t epilogue)
{
    signature key = {.batches = views[RESULT]->shape[0], .epilogue = epilogue};
    int64_t steps = 16;
    for (int i = 0; i < OPERANDS; i++) {
        const layout each = key.operands[i] = layout_of(views[i]);
        steps |= (each.leading | each.batch_stride) * levin_type_size(views[i]->type);
    }
    key.alignment = steps & -steps;
    return key;
}

static void set_attribute(gpu *self, const plan *entry, cublasLtMatmulDescAttributes_t name,
                          int32_t value)
{
    CUBLAS(self, cublasLtMatmulDescSetAttribute(entry->description, name, &value, sizeof value));
}

static void set_bias(gpu *self, const plan *entry, const void *bias)
{
    CUBLAS(self, cublasLtMatmulDescSetAttribute(
                     entry->description, CUBLASLT_MATMUL_DESC_BIAS_POINTER, &bias, sizeof bias));
}

static cudaDataType type_of(const layout *shape)
{
    return shape->type == LEVIN_BF16 ? CUDA_R_16BF : CUDA_R_32F;
}

static void describe_layout(gpu *self, const layout *shape, int32_t batches,
                            cublasLtMatrixLayout_t *described)
{
    CUBLAS(self, cublasLtMatrixLayoutCreate(described, type_of(shape), shape->rows, shape->columns,
                                            shape->leading));
    if (batches == 1)
        return;
    CUBLAS(self, cublasLtMatrixLayoutSetAttribute(*described, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
                                                  &batches, sizeof batches));
    CUBLAS(self,
           cublasLtMatrixLayoutSetAttribute(*described, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                                            &shape->batch_stride, sizeof shape->batch_stride));
}

static void describe_product(gpu *self, const signature *key, plan *entry)
{
    const int tf32 = self->precision != PRECISION_FP32 && key->operands[LEFT].type == LEVIN_F32;
    CUBLAS(self, cublasLtMatmulDescCreate(&entry->description,
                                          tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F,
                                          CUDA_R_32F));
    set_attribute(self, entry, CUBLASLT_MATMUL_DESC_TRANSA,
                  key->operands[RIGHT].transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    set_attribute(self, entry, CUBLASLT_MATMUL_DESC_TRANSB,
                  key->operands[LEFT].transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    for (int i = 0; i < OPERANDS; i++)
        describe_layout(self, &key->operands[i], (int32_t)key->batches, &entry->layouts[i]);
    if (key->epilogue == CUBLASLT_EPILOGUE_DEFAULT)
        return;
    set_attribute(self, entry, CUBLASLT_MATMUL_DESC_EPILOGUE, (int32_t)key->epilogue);
    set_attribute(self, entry, CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE,
                  type_of(&key->operands[RESULT]));
    /* The heuristic takes the bias's alignment from its address. The plan will serve every bias of
     * this signature, so it is shown the least aligned of them. */
    set_bias(self, entry, (char *)self->cublas->workspace + key->alignment);
}

static void set_preferences(gpu *self, cublasLtMatmulPreference_t preference, uint32_t alignment)
{
    const uint64_t workspace = WORKSPACE_BYTES;
    const struct {
        cublasLtMatmulPreferenceAttributes_t name;
        uint32_t value;
    } settings[] = {
        /* Partial sums stay in fp32, and are added in a fixed order. */
        {CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment},
    };
    CUBLAS(self, cublasLtMatmulPreferenceSetAttribute(preference,
                                                      CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                                      &workspace, sizeof workspace));
    for (size_t i = 0; i < LEVIN_COUNT(settings); i++)
        CUBLAS(self, cublasLtMatmulPreferenceSetAttribute(preference, settings[i].name,
                                                          &settings[i].value, sizeof(uint32_t)));
}

static void find_candidates(gpu *self, const signature *key, plan *entry)
{
    const cublas *library = self->cublas;
    cublasLtMatmulHeuristicResult_t results[CANDIDATES];
    int found = 0;
    cublasLtMatmulPreference_t preference = NULL;
    CUBLAS(self, cublasLtMatmulPreferenceCreate(&preference));
    set_preferences(self, preference, (uint32_t)key->alignment);
    if (self->status == LEVIN_OK) {
        const cublasStatus_t result = library->api.cublasLtMatmulAlgoGetHeuristic(
            library->handle, entry->description, entry->layouts[RIGHT], entry->layouts[LEFT],
            entry->layouts[RESULT], entry->layouts[RESULT], preference, CANDIDATES, results,
            &found);
        if (result != CUBLAS_STATUS_SUCCESS)
            found = 0;
        if (!is_refusal(result))
            self->status = check(library, result, self->error);
    }
    if (preference)
        (void)library->api.cublasLtMatmulPreferenceDestroy(preference);
    for (int i = 0; i < found; i++) {
        if (results[i].state != CUBLAS_STATUS_SUCCESS)
            continue;
        candidate *next = &entry->candidates[entry->count++];
        next->algorithm = results[i].algo;
        size_t written = 0; /* If this cannot be told, the candidate works only in place. */
        (void)library->api.cublasLtMatmulAlgoCapGetAttribute(
            &next->algorithm, CUBLASLT_ALGO_CAP_OUT_OF_PLACE_RESULT_SUPPORT, &next->out_of_place,
            sizeof next->out_of_place, &written);
    }
}

/* NULL after a failure. */
static plan *plan_for(gpu *self, const signature *key)
{
    cublas *library = self->cublas;
    const levin_bytes name = {key, sizeof *key}, *known = table_get(&library->by_signature, name);
    if (known)
        return *(plan *const *)known->data;
    plan *entry = calloc(1, sizeof *entry);
    if (!entry) {
        self->status = out_of_memory(self->error);
        return NULL;
    }
    entry->next = library->plans;
    library->plans = entry;
    describe_product(self, key, entry);
    find_candidates(self, key, entry);
    if (self->status == LEVIN_OK)
        self->status = table_set(&library->by_signature, name,
                                 (levin_bytes){&entry, sizeof(plan *)}, self->error);
    return self->status == LEVIN_OK ? entry : NULL;
}

/* Returns 0 if no candidate takes the product. `addend` is NULL, or laid out like the result. */
static int try_candidates(gpu *self, plan *entry, void *const data[OPERANDS], const void *addend)
{
    const cublas *library = self->cublas;
    const float one = 1, beta = addend ? 1.0F : 0.0F;
    addend = addend ? addend : data[RESULT];
    for (candidate *each = entry->candidates; each < entry->candidates + entry->count; each++) {
        if (each->refused || (addend != data[RESULT] && !each->out_of_place))
            continue;
        if (self->dry_run || self->status != LEVIN_OK)
            return 1;
        const cublasStatus_t result = library->api.cublasLtMatmul(
            library->handle, entry->description, &one, data[RIGHT], entry->layouts[RIGHT],
            data[LEFT], entry->layouts[LEFT], &beta, addend, entry->layouts[RESULT], data[RESULT],
            entry->layouts[RESULT], &each->algorithm, library->workspace, WORKSPACE_BYTES,
            self->work.stream);
        each->refused = is_refusal(result);
        if (!each->refused) {
            self->status = check(library, result, self->error);
            return 1;
        }
    }
    return 0;
}

int gemm(gpu *self, const product *given)
{
    const levin_view *const views[OPERANDS] = {&given->b, &given->a, &given->y};
    const signature key = signature_of(views, epilogue_of(given));
    plan *entry = self->status == LEVIN_OK ? plan_for(self, &key) : NULL;
    if (!entry)
        return 1;
    void *data[OPERANDS], *addend = NULL;
    for (int i = 0; i < OPERANDS; i++)
        data[i] = gpu_stage(self, *views[i], i, key.alignment);
    if (given->c.type)
        addend = given->c.data == given->y.data ? data[RESULT]
                                                : gpu_stage(self, given->c, ADDEND, key.alignment);
    void *sums = gpu_stage(self, given->sums, SUMS, key.alignment);
    const int has_bias = key.epilogue == CUBLASLT_EPILOGUE_BIAS;
    if (key.epilogue != CUBLASLT_EPILOGUE_DEFAULT)
        set_bias(self, entry, has_bias ? addend : sums);
    if (!try_candidates(self, entry, data, has_bias ? NULL : addend))
        return 0;
    gpu_unstage(self, given->y, data[RESULT]);
    gpu_unstage(self, given->sums, sums);
    return 1;
}
