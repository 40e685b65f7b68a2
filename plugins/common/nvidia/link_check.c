/* Linked against the real libraries and never run: it proves that they have every function that the
 * plugins will look up. */
#include "driver.h"
#include "functions.h"

#include <cublasLt.h>
#include <cudnn.h>
#include <nccl.h>
#include <nvrtc.h>

#define ADDRESS(name) (void (*)(void))(name),

/* clang-format off */
static void (*const volatile functions[])(void) = {
    DRIVER_FUNCTIONS(ADDRESS) CUBLAS_FUNCTIONS(ADDRESS) CUDNN_FUNCTIONS(ADDRESS)
    NVRTC_FUNCTIONS(ADDRESS) NCCL_FUNCTIONS(ADDRESS)
};
/* clang-format on */

int main(void)
{
    return !functions[0];
}
