/* cuBLASLt: column-major products, in the combinations of types that its manual lists. */
#include "traffic.h"

#include <algorithm>

#pragma GCC visibility push(default)
#include <cublasLt.h>
#pragma GCC visibility pop

using namespace standin;

struct cublasLtContext {
    CUcontext owner = current;
};

namespace
{

struct description {
    cublasComputeType_t compute;
    int32_t transposed[2] = {};
    uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
    void *bias = nullptr; /* Or its gradient. */
    int32_t bias_type = -1;
};

struct layout {
    cudaDataType type;
    int64_t rows, columns, leading;
    int32_t batches = 1;
    int64_t batch_stride = 0;

    int64_t element() const
    {
        return type == CUDA_R_16BF ? 2 : 4;
    }

    int64_t bytes() const
    {
        return rows * columns * (batch_stride ? batches : 1) * element();
    }

    int64_t index(int64_t batch, int64_t row, int64_t column) const
    {
        return batch * batch_stride + column * leading + row;
    }

    float read(const void *data, int64_t at) const
    {
        return type == CUDA_R_16BF ? from_bits((uint32_t)((const uint16_t *)data)[at] << 16)
                                   : ((const float *)data)[at];
    }
};

/* The manual's defaults. An algorithm is assumed to need all the alignment it was promised. */
struct preference {
    uint64_t workspace = 0;
    uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_MASK;
    uint32_t alignments[4] = {256, 256, 256, 256};
    uint32_t bias_alignment = 0; /* From the pointer given to the heuristic. */
    int32_t rank = 0;            /* Of an algorithm, among the heuristic's results. */
};

/* The first result is not to be used, and the second cannot add out of place. */
enum { INVALID, IN_PLACE, GENERAL, ALGORITHMS };

bool works_out_of_place(const preference &algorithm)
{
    return algorithm.rank == GENERAL && !quirk("no_epilogue");
}

template <typename T> cublasStatus_t assign(T &field, const void *value, size_t size)
{
    if (size != sizeof(T))
        return CUBLAS_STATUS_INVALID_VALUE;
    std::memcpy(&field, value, size);
    return CUBLAS_STATUS_SUCCESS;
}

template <typename T, typename Handle> cublasStatus_t create(Handle *handle, T value)
{
    const guard held(lock);
    context().objects++;
    *handle = (Handle) new T(value);
    return CUBLAS_STATUS_SUCCESS;
}

template <typename T> cublasStatus_t destroy(void *handle)
{
    const guard held(lock);
    context().objects--;
    delete (T *)handle;
    return CUBLAS_STATUS_SUCCESS;
}

struct gemm {
    description how;
    layout a, b, d;
    bool backwards = false; /* Algorithms for other alignments sum in another order. */

    gemm(cublasLtMatmulDesc_t described, cublasLtMatrixLayout_t left, cublasLtMatrixLayout_t right,
         cublasLtMatrixLayout_t result)
        : how(*(description *)described), a(*(layout *)left), b(*(layout *)right),
          d(*(layout *)result)
    {
    }

    int64_t depth() const
    {
        return how.transposed[0] ? a.rows : a.columns;
    }

    bool sums() const
    {
        return how.epilogue == CUBLASLT_EPILOGUE_BGRADA || how.epilogue == CUBLASLT_EPILOGUE_BGRADB;
    }

    /* The length of the bias, or of its gradient. */
    int64_t bias_size() const
    {
        if (how.epilogue == CUBLASLT_EPILOGUE_DEFAULT)
            return 0;
        return how.epilogue == CUBLASLT_EPILOGUE_BGRADB ? d.columns : d.rows;
    }

    void check() const
    {
        require(d.rows == (how.transposed[0] ? a.columns : a.rows) &&
                    d.columns == (how.transposed[1] ? b.rows : b.columns) &&
                    depth() == (how.transposed[1] ? b.columns : b.rows) && a.batches == d.batches &&
                    b.batches == d.batches,
                "the shapes of a product disagree");
        const bool halves = a.type == CUDA_R_16BF;
        require(a.type == b.type && (halves ? how.compute == CUBLAS_COMPUTE_32F : d.type == a.type),
                "cuBLASLt has no product of these types");
        require(!halves || capability() >= 80, "this card cannot multiply bfloat16");
        require(how.epilogue == CUBLASLT_EPILOGUE_DEFAULT ||
                    how.epilogue == CUBLASLT_EPILOGUE_BIAS ||
                    (sums() && d.type == CUDA_R_32F && d.batches == 1),
                "an unknown epilogue");
        require(how.bias_type == -1 || how.bias_type == d.type,
                "a bias must have the result's type");
        for (const layout &each : {a, b, d})
            require(each.leading >= each.rows && each.batches <= 65535,
                    "a leading dimension is too short, or a batch too long");
    }

    float left_at(const void *left, int64_t batch, int64_t i, int64_t k) const
    {
        return a.read(left, how.transposed[0] ? a.index(batch, k, i) : a.index(batch, i, k));
    }

    float right_at(const void *right, int64_t batch, int64_t k, int64_t j) const
    {
        return b.read(right, how.transposed[1] ? b.index(batch, j, k) : b.index(batch, k, j));
    }

    float dot(const void *left, const void *right, int64_t batch, int64_t i, int64_t j) const
    {
        const bool tf32 = how.compute == CUBLAS_COMPUTE_32F_FAST_TF32;
        float sum = 0;
        for (int64_t step = 0; step < depth(); step++) {
            const int64_t k = backwards ? depth() - 1 - step : step;
            const float x = left_at(left, batch, i, k), y = right_at(right, batch, k, j);
            sum += tf32 ? to_tf32(x) * to_tf32(y) : x * y;
        }
        return sum;
    }

    void sum_operand(const void *left, const void *right) const
    {
        for (int64_t i = 0; i < bias_size(); i++) {
            float sum = 0;
            for (int64_t k = 0; k < depth(); k++)
                sum += how.epilogue == CUBLASLT_EPILOGUE_BGRADA ? left_at(left, 0, i, k)
                                                                : right_at(right, 0, k, i);
            ((float *)how.bias)[i] = sum;
        }
    }

    void run(float alpha, const void *left, const void *right, float beta, const void *addend,
             void *result) const
    {
        if (sums())
            sum_operand(left, right);
        for (int64_t batch = 0; batch < d.batches; batch++)
            for (int64_t j = 0; j < d.columns; j++)
                for (int64_t i = 0; i < d.rows; i++) {
                    const int64_t at = d.index(batch, i, j);
                    const float value =
                        alpha * dot(left, right, batch, i, j) +
                        (beta != 0 ? beta * d.read(addend, at) : 0) +
                        (how.epilogue == CUBLASLT_EPILOGUE_BIAS ? d.read(how.bias, i) : 0);
                    if (d.type == CUDA_R_16BF)
                        ((uint16_t *)result)[at] = round_bits(value, 16) >> 16;
                    else
                        ((float *)result)[at] = value;
                }
    }
};

void check_operand(const layout &shape, const void *data, uint32_t alignment)
{
    const int64_t span = shape.index(shape.batches - 1, shape.rows, shape.columns - 1);
    require(on_device(data, span * shape.element()), "a matrix lies outside this device's memory");
    require(
        ((uintptr_t)data | (shape.leading | shape.batch_stride) * shape.element()) % alignment == 0,
        "a matrix is less aligned than its algorithm was promised");
}

} // namespace

cublasStatus_t cublasLtCreate(cublasLtHandle_t *handle)
{
    return create(handle, cublasLtContext());
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle)
{
    return destroy<cublasLtContext>(handle);
}

const char *cublasLtGetStatusString(cublasStatus_t /*status*/)
{
    return "refused";
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *made, cublasComputeType_t compute,
                                        cudaDataType_t scale)
{
    require(scale == CUDA_R_32F, "an unknown type of scale");
    return create(made, description{compute});
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t made)
{
    return destroy<description>(made);
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t made,
                                              cublasLtMatmulDescAttributes_t name,
                                              const void *value, size_t size)
{
    description &self = *(description *)made;
    if (name == CUBLASLT_MATMUL_DESC_EPILOGUE)
        return assign(self.epilogue, value, size);
    if (name == CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE)
        return assign(self.bias_type, value, size);
    if (name == CUBLASLT_MATMUL_DESC_BIAS_POINTER)
        return assign(self.bias, value, size);
    require(name == CUBLASLT_MATMUL_DESC_TRANSA || name == CUBLASLT_MATMUL_DESC_TRANSB,
            "an unknown attribute of a product");
    return assign(self.transposed[name == CUBLASLT_MATMUL_DESC_TRANSB], value, size);
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *made, cudaDataType type,
                                          uint64_t rows, uint64_t columns, int64_t leading)
{
    return create(made, layout{type, (int64_t)rows, (int64_t)columns, leading});
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t made)
{
    return destroy<layout>(made);
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t made,
                                                cublasLtMatrixLayoutAttribute_t name,
                                                const void *value, size_t size)
{
    layout &self = *(layout *)made;
    if (name == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT)
        return assign(self.batches, value, size);
    require(name == CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
            "an unknown attribute of a layout");
    return assign(self.batch_stride, value, size);
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *made)
{
    return create(made, preference());
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t made)
{
    return destroy<preference>(made);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t made,
                                                    cublasLtMatmulPreferenceAttributes_t name,
                                                    const void *value, size_t size)
{
    preference &self = *(preference *)made;
    if (name == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES)
        return assign(self.workspace, value, size);
    if (name == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK)
        return assign(self.reductions, value, size);
    const unsigned operand = name - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES;
    require(operand < 4, "an unknown preference");
    return assign(self.alignments[operand], value, size);
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t /*handle*/,
                                              cublasLtMatmulDesc_t described,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t wishes, int wanted,
                                              cublasLtMatmulHeuristicResult_t results[], int *found)
{
    require(c == d && wanted > 0, "an unknown kind of question");
    const gemm whole(described, a, b, d);
    whole.check();
    preference promised = *(preference *)wishes;
    const uintptr_t bias = (uintptr_t)whole.how.bias | 256;
    promised.bias_alignment = bias & -bias;
    require(!(promised.reductions & ~CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE),
            "partial sums could be rounded to the output's type");
    /* Only an operand whose columns run along the depth is summed, as in a weight's gradient. */
    if ((whole.how.epilogue == CUBLASLT_EPILOGUE_BGRADA && whole.how.transposed[0]) ||
        (whole.how.epilogue == CUBLASLT_EPILOGUE_BGRADB && !whole.how.transposed[1]))
        return CUBLAS_STATUS_NOT_SUPPORTED;
    if (quirk("no_epilogue") && whole.how.epilogue != CUBLASLT_EPILOGUE_DEFAULT)
        return CUBLAS_STATUS_NOT_SUPPORTED;
    *found = std::min<int>(wanted, ALGORITHMS);
    for (promised.rank = 0; promised.rank < *found; promised.rank++) {
        cublasLtMatmulHeuristicResult_t &result = results[promised.rank] = {};
        std::memcpy(result.algo.data, &promised, sizeof promised);
        result.workspaceSize = promised.workspace;
        result.state =
            promised.rank == INVALID ? CUBLAS_STATUS_NOT_SUPPORTED : CUBLAS_STATUS_SUCCESS;
    }
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulAlgoCapGetAttribute(const cublasLtMatmulAlgo_t *algorithm,
                                                 cublasLtMatmulAlgoCapAttributes_t name,
                                                 void *value, size_t size, size_t *written)
{
    require(name == CUBLASLT_ALGO_CAP_OUT_OF_PLACE_RESULT_SUPPORT && size == sizeof(int32_t),
            "an unknown capability");
    *(int32_t *)value = works_out_of_place(*(const preference *)algorithm->data);
    *written = size;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t described,
                              const void *alpha, const void *a, cublasLtMatrixLayout_t a_layout,
                              const void *b, cublasLtMatrixLayout_t b_layout, const void *beta,
                              const void *c, cublasLtMatrixLayout_t c_layout, void *d,
                              cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t *algorithm, void *workspace,
                              size_t workspace_bytes, cudaStream_t stream)
{
    const guard held(lock);
    require(handle->owner == &context(), "a cuBLAS handle of another device was used");
    require(c_layout == d_layout && algorithm && d != a && d != b, "an unknown kind of product");
    gemm whole(described, a_layout, b_layout, d_layout);
    whole.check();
    const preference &promised = *(const preference *)algorithm->data;
    require(promised.rank != INVALID && (c == d || works_out_of_place(promised)),
            "an algorithm was given a product that it cannot compute");
    if (quirk("late_refusal") && promised.rank != GENERAL)
        return CUBLAS_STATUS_NOT_SUPPORTED;
    whole.backwards = promised.alignments[0] < 16;
    check_operand(whole.a, a, promised.alignments[0]);
    check_operand(whole.b, b, promised.alignments[1]);
    check_operand(whole.d, c, promised.alignments[2]);
    check_operand(whole.d, d, promised.alignments[3]);
    if (whole.bias_size())
        check_operand({whole.d.type, whole.bias_size(), 1}, whole.how.bias,
                      promised.bias_alignment);
    require(workspace_bytes >= promised.workspace && (uintptr_t)workspace % 256 == 0 &&
                on_device(workspace, workspace_bytes),
            "a wrong workspace");
    context().launches++;
    context().overlapping += context().exchanging;
    const int64_t bias = whole.bias_size() * whole.d.element();
    const int64_t addends =
        (*(const float *)beta != 0 ? whole.d.bytes() : 0) + (whole.sums() ? 0 : bias);
    const traffic moved = {"cublasLtMatmul", whole.a.bytes() + whole.b.bytes() + addends,
                           whole.d.bytes() + (whole.sums() ? bias : 0)};
    enqueue(stream, moved, [=, scale = *(const float *)alpha, kept = *(const float *)beta] {
        if (!quirk("no_arithmetic"))
            whole.run(scale, a, b, kept, c, d);
        return true;
    });
    return CUBLAS_STATUS_SUCCESS;
}
