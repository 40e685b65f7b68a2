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

/* A column-major matrix as it lies in memory. */
typedef struct layout {
    int64_t rows, columns, leading, batch_stride, type, transposed;
} layout;

/* The key of a plan. It has no padding. */
typedef struct signature {
    layout operands[OPERANDS];
    int64_t batches, alignment, has_bias;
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

/* Alignment is capped at 16 bytes, so that the bits do not depend on where buffers lie. */
static signature signature_of(const levin_view *const views[OPERANDS], const levin_view *addend)
{
    signature key = {.batches = views[RESULT]->shape[0]};
    uintptr_t addresses = 16 | (addend->type ? (uintptr_t)addend->data : 0);
    for (int i = 0; i < OPERANDS; i++) {
        const layout each = key.operands[i] = layout_of(views[i]);
        addresses |= (uintptr_t)views[i]->data | (uintptr_t)(each.leading | each.batch_stride) *
                                                     levin_type_size(views[i]->type);
    }
    key.alignment = (int64_t)(addresses & -addresses);
    key.has_bias = addend->type && !same_strides(addend, views[RESULT]);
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

static void describe_layout(gpu *self, const layout *shape, int32_t batches,
                            cublasLtMatrixLayout_t *described)
{
    CUBLAS(self, cublasLtMatrixLayoutCreate(described,
                                            shape->type == LEVIN_BF16 ? CUDA_R_16BF : CUDA_R_32F,
                                            shape->rows, shape->columns, shape->leading));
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
    if (!key->has_bias)
        return;
    set_attribute(self, entry, CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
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

int gemm(gpu *self, const levin_view *y, const levin_view *a, const levin_view *b,
         const levin_view *c)
{
    const cublas *library = self->cublas;
    const signature key = signature_of((const levin_view *[]){b, a, y}, c);
    plan *entry = self->status == LEVIN_OK ? plan_for(self, &key) : NULL;
    if (entry && key.has_bias)
        set_bias(self, entry, c->data);
    if (!entry || self->status != LEVIN_OK)
        return 1;
    const int adds = c->type && !key.has_bias;
    const float one = 1, beta = adds ? 1.0F : 0.0F;
    const void *addend = adds ? c->data : y->data;
    for (candidate *each = entry->candidates; each < entry->candidates + entry->count; each++) {
        if (each->refused || (addend != y->data && !each->out_of_place))
            continue;
        if (self->dry_run)
            return 1;
        const cublasStatus_t result = library->api.cublasLtMatmul(
            library->handle, entry->description, &one, b->data, entry->layouts[RIGHT], a->data,
            entry->layouts[LEFT], &beta, addend, entry->layouts[RESULT], y->data,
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
