/* cuBLAS is column-major, so it is asked for result' = right' left'. */
#include "gemm.h"

#include "plugins/common/nvidia/functions.h"
#include "sdk/support/buffer.h"

#include <cublasLt.h>
#include <stdlib.h>
#include <string.h>

/* What NVIDIA recommends for Hopper, and more than older cards need. */
enum { WORKSPACE_BYTES = 32 << 20 };
enum { RIGHT, LEFT, RESULT, OPERANDS };

/* The plan cache's key. It has no padding, so memcmp compares it. */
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

typedef struct cublas {
    struct {
        CUBLAS_FUNCTIONS(NVIDIA_SLOT)
    } api;
    cublasLtHandle_t handle;
    void *workspace;
    plan *plans;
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
                      "cuBLAS failed: %s.", library->api.cublasLtGetStatusString(result));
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
    if (library->handle && !self->hung)
        (void)library->api.cublasLtDestroy(library->handle);
    free(library);
}

/* Alignment is capped at 16 bytes, so that the bits do not depend on where buffers lie. */
static signature signature_of(const gemm_args *args)
{
    const operand *operands[OPERANDS] = {&args->right, &args->left, &args->result};
    const int64_t shapes[OPERANDS][2] = {
        {args->columns, args->depth}, {args->depth, args->rows}, {args->columns, args->rows}};
    signature key = {.batches = args->batches, .has_bias = args->bias != NULL};
    uintptr_t addresses = 16 | (uintptr_t)args->addend | (uintptr_t)args->bias;
    for (int i = 0; i < OPERANDS; i++) {
        const operand *one = operands[i];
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

static void set_attribute(gpu *self, const plan *entry, cublasLtMatmulDescAttributes_t name,
                          int32_t value)
{
    CUBLAS(self, cublasLtMatmulDescSetAttribute(entry->description, name, &value, sizeof value));
}

static void describe_gemm(gpu *self, plan *entry)
{
    const signature *key = &entry->signature;
    const int tf32 = self->precision != PRECISION_FP32 && !key->operands[LEFT].bf16;
    CUBLAS(self, cublasLtMatmulDescCreate(&entry->description,
                                          tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F,
                                          CUDA_R_32F));
    set_attribute(self, entry, CUBLASLT_MATMUL_DESC_TRANSA,
                  key->operands[RIGHT].transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    set_attribute(self, entry, CUBLASLT_MATMUL_DESC_TRANSB,
                  key->operands[LEFT].transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    if (key->has_bias)
        set_attribute(self, entry, CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
    const int32_t batches = (int32_t)key->batches;
    for (int i = 0; i < OPERANDS; i++) {
        CUBLAS(self, cublasLtMatrixLayoutCreate(
                         &entry->layouts[i], key->operands[i].bf16 ? CUDA_R_16BF : CUDA_R_32F,
                         key->operands[i].rows, key->operands[i].columns, key->operands[i].stride));
        if (batches <= 1)
            continue;
        CUBLAS(self, cublasLtMatrixLayoutSetAttribute(entry->layouts[i],
                                                      CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &batches,
                                                      sizeof batches));
        CUBLAS(self, cublasLtMatrixLayoutSetAttribute(
                         entry->layouts[i], CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                         &key->operands[i].batch_stride, sizeof(int64_t)));
    }
}

static void set_bias(gpu *self, const plan *entry, const float *bias)
{
    if (bias)
        CUBLAS(self,
               cublasLtMatmulDescSetAttribute(entry->description, CUBLASLT_MATMUL_DESC_BIAS_POINTER,
                                              &bias, sizeof bias));
}

/* The algorithm comes from cuBLAS's heuristics, never from timing, so every run picks the same. */
static void choose_algorithm(gpu *self, plan *entry)
{
    const cublas *library = self->cublas;
    const uint64_t workspace = WORKSPACE_BYTES;
    const uint32_t alignment = (uint32_t)entry->signature.alignment;
    const struct {
        cublasLtMatmulPreferenceAttributes_t name;
        uint32_t value;
    } preferences[] = {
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
    for (size_t i = 0; i < LEVIN_COUNT(preferences); i++)
        CUBLAS(self, cublasLtMatmulPreferenceSetAttribute(preference, preferences[i].name,
                                                          &preferences[i].value, sizeof(uint32_t)));
    if (self->status == LEVIN_OK) {
        const cublasStatus_t result = library->api.cublasLtMatmulAlgoGetHeuristic(
            library->handle, entry->description, entry->layouts[RIGHT], entry->layouts[LEFT],
            entry->layouts[RESULT], entry->layouts[RESULT], preference, 1, &entry->choice,
            &entry->found);
        if (result == CUBLAS_STATUS_NOT_SUPPORTED)
            entry->found = 0;
        else
            self->status = check(library, result, self->error);
    }
    if (preference)
        (void)library->api.cublasLtMatmulPreferenceDestroy(preference);
}

static const plan *plan_for(gpu *self, const gemm_args *args)
{
    if (self->status != LEVIN_OK)
        return NULL;
    const signature key = signature_of(args);
    for (const plan *known = self->cublas->plans; known; known = known->next)
        if (memcmp(&known->signature, &key, sizeof key) == 0)
            return known;
    plan *entry = calloc(1, sizeof *entry);
    if (!entry) {
        self->status = out_of_memory(self->error);
        return NULL;
    }
    entry->signature = key;
    entry->next = self->cublas->plans;
    self->cublas->plans = entry;
    describe_gemm(self, entry);
    /* The heuristic takes the bias's alignment from its address. The plan will serve every bias of
     * this signature, so it is shown the least aligned of them. */
    if (args->bias)
        set_bias(self, entry, (const float *)((char *)self->cublas->workspace + key.alignment));
    choose_algorithm(self, entry);
    return self->status == LEVIN_OK ? entry : NULL;
}

void gemm(gpu *self, gemm_args args)
{
    const float *unfused_bias = NULL;
    const plan *chosen = plan_for(self, &args);
    if (chosen && !chosen->found && args.bias) {
        unfused_bias = args.bias;
        args.bias = NULL;
        chosen = plan_for(self, &args);
    }
    if (chosen && !chosen->found)
        self->status = levin_fail(
            self->error, LEVIN_FAILED,
            "cuBLAS has no algorithm for a product of %lld by %lld by %lld on the %s.",
            (long long)args.rows, (long long)args.depth, (long long)args.columns, self->name);
    if (!chosen || self->dry_run)
        return;
    const float scale = args.scale != 0 ? args.scale : 1, kept = args.addend ? 1.0F : 0.0F;
    void *result = args.result.values.data;
    set_bias(self, chosen, args.bias);
    CUBLAS(self,
           cublasLtMatmul(self->cublas->handle, chosen->description, &scale, args.right.values.data,
                          chosen->layouts[RIGHT], args.left.values.data, chosen->layouts[LEFT],
                          &kept, args.addend ? args.addend : result, chosen->layouts[RESULT],
                          result, chosen->layouts[RESULT], &chosen->choice.algo,
                          self->cublas->workspace, WORKSPACE_BYTES, self->work.stream));
    if (unfused_bias)
        LAUNCH(self, epilogue, quad_blocks(args.rows, args.columns), .from = args.result.values,
               .bias = unfused_bias, .to = result, .rows = args.rows, .columns = args.columns);
}
