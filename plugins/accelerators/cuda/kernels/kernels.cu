/* Every kernel, as one module that the plugin carries and hands to the driver. */
#ifdef __CUDACC__
#include "hardware.cuh"
#endif

#include "flash.cuh"
#include "pointwise.cuh"
#include "pool.cuh"
#include "rows.cuh"
#include "scores.cuh"
#include "thin.cuh"
#include "training.cuh"
