/* What the plugins use of cuBLASLt, cuDNN, NVRTC and NCCL. The build links every name against the
 * real library, so that a wrong one fails there and not on a user's machine. */
#ifndef LEVIN_NVIDIA_FUNCTIONS_H
#define LEVIN_NVIDIA_FUNCTIONS_H

#include "library.h"

/* clang-format off */
#define CUBLAS_FILE "libcublasLt.so." NVIDIA_TEXT(CUBLAS_VER_MAJOR)
#define CUBLAS_FUNCTIONS(X)                                                                        \
    X(cublasLtCreate) X(cublasLtDestroy) X(cublasLtGetStatusString) X(cublasLtMatmul)              \
    X(cublasLtMatmulDescCreate) X(cublasLtMatmulDescDestroy) X(cublasLtMatmulDescSetAttribute)     \
    X(cublasLtMatrixLayoutCreate) X(cublasLtMatrixLayoutDestroy)                                   \
    X(cublasLtMatrixLayoutSetAttribute) X(cublasLtMatmulPreferenceCreate)                          \
    X(cublasLtMatmulPreferenceDestroy) X(cublasLtMatmulPreferenceSetAttribute)                     \
    X(cublasLtMatmulAlgoGetHeuristic) X(cublasLtMatmulAlgoCapGetAttribute)

#define CUDNN_FILE "libcudnn.so." NVIDIA_TEXT(CUDNN_MAJOR)
#define CUDNN_FUNCTIONS(X)                                                                         \
    X(cudnnCreate) X(cudnnDestroy) X(cudnnSetStream) X(cudnnGetErrorString) X(cudnnGetVersion)     \
    X(cudnnBackendCreateDescriptor) X(cudnnBackendDestroyDescriptor) X(cudnnBackendFinalize)       \
    X(cudnnBackendSetAttribute) X(cudnnBackendGetAttribute) X(cudnnBackendExecute)

#define NVRTC_FUNCTIONS(X)                                                                         \
    X(nvrtcVersion) X(nvrtcGetErrorString) X(nvrtcGetNumSupportedArchs) X(nvrtcGetSupportedArchs)  \
    X(nvrtcCreateProgram) X(nvrtcDestroyProgram) X(nvrtcCompileProgram) X(nvrtcGetProgramLogSize)  \
    X(nvrtcGetProgramLog) X(nvrtcGetCUBINSize) X(nvrtcGetCUBIN) X(nvrtcGetPTXSize) X(nvrtcGetPTX)

#define NCCL_FILE "libnccl.so." NVIDIA_TEXT(NCCL_MAJOR)
#define NCCL_FUNCTIONS(X)                                                                          \
    X(ncclGetUniqueId) X(ncclCommInitRankConfig) X(ncclCommGetAsyncError) X(ncclCommFinalize)      \
    X(ncclCommDestroy) X(ncclCommAbort) X(ncclGetErrorString) X(ncclGetLastError)                  \
    X(ncclAllReduce) X(ncclReduceScatter) X(ncclAllGather) X(ncclBroadcast)
/* clang-format on */

#endif
