/* cuBLAS is column-major, so it is asked for result' = right' left'. */
#include "product.h"

#include "nvidia/functions.h"
#include "sdk/support/buffer.h"

#include <cublasLt.h>
#include <stdlib.h>
#include <string.h>

/* What NVIDIA recommends for Hopper, and more than older cards need. */
enum { WORKSPACE_BYTES = 32 << 20 };
enum { RIGHT, LEFT, RESULT, OPERANDS };

/* All that the choice of an algorithm depends on. It has no padding, so memcmp compares it. */
typedef struct signature {
    struct {
        int64_t rows, columns, stride, batch_stride, bf16, transposed;
    } operands[OPERANDS];
    int64_t batches, alignment, has_bias;
} signature;

typedef struct plan {
    struct plan *next;
    signature signature;
    cublasLtMatmulDesc_t description;
    cublasLtMatrixLayout_t layouts[OPERANDS];
    cublasLtMatmulHeuristicResult_t choice;
    int found;
} plan;

typedef struct products {
    struct {
        CUBLAS_FUNCTIONS(NVIDIA_SLOT)
    } api;
    cublasLtHandle_t handle;
    void *workspace;
    plan *plans;
} products;

/* Keeps the first failure, and makes no call after it. */
#define CUBLAS(self, call)                                                                         \
    do {                                                                                           \
        if ((self)->status == LEVIN_OK)                                                            \
            (self)->status = check((self)->products, (self)->products->api.call, (self)->error);   \
    } while (0)

static levin_status check(const products *library, cublasStatus_t result, levin_error *error)
{
    if (result == CUBLAS_STATUS_SUCCESS)
        return LEVIN_OK;
    return levin_fail(error, result == CUBLAS_STATUS_ALLOC_FAILED ? LEVIN_NO_MEMORY : LEVIN_FAILED,
                      "cuBLAS failed: %s.", library->api.cublasLtGetStatusString(result));
}

levin_status products_open(gpu *self, levin_error *error)
{
    products *library = self->products = calloc(1, sizeof *library);
    if (!library)
        return out_of_memory(error);
    LEVIN_TRY(nvidia_load(CUBLAS_FILE, CUBLAS_FUNCTIONS(NVIDIA_NAME), &library->api,
                          "cuBLAS is missing. Install it, or add its folder to LD_LIBRARY_PATH",
                          error));
    LEVIN_TRY(check(library, library->api.cublasLtCreate(&library->handle), error));
    return gpu_allocate(self, LEVIN_MEMORY_DEVICE, WORKSPACE_BYTES, &library->workspace, error);
}

void products_close(gpu *self)
{
    products *library = self->products;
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
    if (library->handle && !self->stuck)
        (void)library->api.cublasLtDestroy(library->handle);
    free(library);
}

/* Only 16 bytes or less are told apart, so that the bits do not depend on where buffers lie. */
static signature signature_of(const product *wanted)
{
    const factor *factors[OPERANDS] = {&wanted->right, &wanted->left, &wanted->result};
    const int64_t shapes[OPERANDS][2] = {{wanted->columns, wanted->depth},
                                         {wanted->depth, wanted->rows},
                                         {wanted->columns, wanted->rows}};
    signature key = {.batches = wanted->batches, .has_bias = wanted->bias != NULL};
    uintptr_t addresses = 16 | (uintptr_t)wanted->addend | (uintptr_t)wanted->bias;
    for (int i = 0; i < OPERANDS; i++) {
        const factor *one = factors[i];
        key.operands[i].rows = shapes[i][one->transposed != 0];
        key.operands[i].columns = shapes[i][one->transposed == 0];
        key.operands[i].stride = one->values.stride;
        key.operands[i].batch_stride = one->batch_stride;
        key.operands[i].bf16 = one->values.bf16;
        key.operands[i].transposed = one->transposed;
        addresses |=
            (uintptr_t)one->values.data |
            (uintptr_t)(one->values.stride | one->batch_stride) * (one->values.bf16 ? 2 : 4);
    }
    key.alignment = (int64_t)(addresses & -addresses);
    return key;
}

static void set_attribute(gpu *self, const plan *made, cublasLtMatmulDescAttributes_t name,
                          int32_t value)
{
    CUBLAS(self, cublasLtMatmulDescSetAttribute(made->description, name, &value, sizeof value));
}

static void describe_product(gpu *self, plan *made)
{
    const signature *key = &made->signature;
    const int tf32 = self->precision != PRECISION_FP32 && !key->operands[LEFT].bf16;
    CUBLAS(self, cublasLtMatmulDescCreate(&made->description,
                                          tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F,
                                          CUDA_R_32F));
    set_attribute(self, made, CUBLASLT_MATMUL_DESC_TRANSA,
                  key->operands[RIGHT].transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    set_attribute(self, made, CUBLASLT_MATMUL_DESC_TRANSB,
                  key->operands[LEFT].transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    if (key->has_bias)
        set_attribute(self, made, CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
    const int32_t batches = (int32_t)key->batches;
    for (int i = 0; i < OPERANDS; i++) {
        CUBLAS(self, cublasLtMatrixLayoutCreate(
                         &made->layouts[i], key->operands[i].bf16 ? CUDA_R_16BF : CUDA_R_32F,
                         key->operands[i].rows, key->operands[i].columns, key->operands[i].stride));
        if (batches <= 1)
            continue;
        CUBLAS(self, cublasLtMatrixLayoutSetAttribute(made->layouts[i],
                                                      CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &batches,
                                                      sizeof batches));
        CUBLAS(self, cublasLtMatrixLayoutSetAttribute(
                         made->layouts[i], CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                         &key->operands[i].batch_stride, sizeof(int64_t)));
    }
}

static void set_bias(gpu *self, const plan *made, const float *bias)
{
    if (bias)
        CUBLAS(self, cublasLtMatmulDescSetAttribute(
                         made->description, CUBLASLT_MATMUL_DESC_BIAS_POINTER, &bias, sizeof bias));
}

/* By cuBLAS's heuristics and never by timing, so that every run makes the same choice. */
static void choose_algorithm(gpu *self, plan *made)
{
    const products *library = self->products;
    const uint64_t workspace = WORKSPACE_BYTES;
    const uint32_t alignment = (uint32_t)made->signature.alignment;
    const struct {
        cublasLtMatmulPreferenceAttributes_t name;
        uint32_t value;
    } wishes[] = {
        /* Partial sums stay in fp32, and are added in a fixed order. */
        {CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment},
    };
    cublasLtMatmulPreference_t preference = NULL;
    CUBLAS(self, cublasLtMatmulPreferenceCreate(&preference));
    CUBLAS(self, cublasLtMatmulPreferenceSetAttribute(preference,
                                                      CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                                      &workspace, sizeof workspace));
    for (size_t i = 0; i < LEVIN_COUNT(wishes); i++)
        CUBLAS(self, cublasLtMatmulPreferenceSetAttribute(preference, wishes[i].name,
                                                          &wishes[i].value, sizeof(uint32_t)));
    if (self->status == LEVIN_OK) {
        const cublasStatus_t result = library->api.cublasLtMatmulAlgoGetHeuristic(
            library->handle, made->description, made->layouts[RIGHT], made->layouts[LEFT],
            made->layouts[RESULT], made->layouts[RESULT], preference, 1, &made->choice,
            &made->found);
        if (result == CUBLAS_STATUS_NOT_SUPPORTED)
            made->found = 0;
        else
            self->status = check(library, result, self->error);
    }
    if (preference)
        (void)library->api.cublasLtMatmulPreferenceDestroy(preference);
}

static const plan *plan_for(gpu *self, const product *wanted)
{
    if (self->status != LEVIN_OK)
        return NULL;
    const signature key = signature_of(wanted);
    for (const plan *known = self->products->plans; known; known = known->next)
        if (memcmp(&known->signature, &key, sizeof key) == 0)
            return known;
    plan *made = calloc(1, sizeof *made);
    if (!made) {
        self->status = out_of_memory(self->error);
        return NULL;
    }
    made->signature = key;
    made->next = self->products->plans;
    self->products->plans = made;
    describe_product(self, made);
    /* The heuristic takes the bias's alignment from its address. The plan will serve every bias of
     * this signature, so it is shown the least aligned of them. */
    if (wanted->bias)
        set_bias(self, made, (const float *)((char *)self->products->workspace + key.alignment));
    choose_algorithm(self, made);
    return self->status == LEVIN_OK ? made : NULL;
}

void multiply(gpu *self, product wanted)
{
    const float *late_bias = NULL;
    const plan *chosen = plan_for(self, &wanted);
    if (chosen && !chosen->found && wanted.bias) {
        late_bias = wanted.bias;
        wanted.bias = NULL;
        chosen = plan_for(self, &wanted);
    }
    if (chosen && !chosen->found)
        self->status = levin_fail(
            self->error, LEVIN_FAILED,
            "cuBLAS has no algorithm for a product of %lld by %lld by %lld on the %s.",
            (long long)wanted.rows, (long long)wanted.depth, (long long)wanted.columns, self->name);
    if (!chosen || self->rehearsing)
        return;
    const float scale = wanted.scale != 0 ? wanted.scale : 1, kept = wanted.addend ? 1.0F : 0.0F;
    void *result = wanted.result.values.data;
    set_bias(self, chosen, wanted.bias);
    CUBLAS(self, cublasLtMatmul(self->products->handle, chosen->description, &scale,
                                wanted.right.values.data, chosen->layouts[RIGHT],
                                wanted.left.values.data, chosen->layouts[LEFT], &kept,
                                wanted.addend ? wanted.addend : result, chosen->layouts[RESULT],
                                result, chosen->layouts[RESULT], &chosen->choice.algo,
                                self->products->workspace, WORKSPACE_BYTES, self->work.stream));
    if (late_bias)
        LAUNCH(self, finish, quad_blocks(wanted.rows, wanted.columns), .from = wanted.result.values,
               .bias = late_bias, .to = result, .rows = wanted.rows, .columns = wanted.columns);
}
