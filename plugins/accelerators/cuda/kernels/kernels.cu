/* Every kernel, as one module that the plugin carries and hands to the driver. */
#ifdef __CUDACC__
#include "hardware.cuh"
#endif

#include "batch_norm.cuh"
#include "flash.cuh"
#include "norm.cuh"
#include "pool.cuh"
#include "scores.cuh"
#include "softmax.cuh"
#include "thin.cuh"
#include "vectors.cuh"
