/* An accelerator provides memory, one ordered stream of work, and kernels for operations.
 * On a device, calls that queue work return before it is done. */
#ifndef LEVIN_ACCELERATOR_H
#define LEVIN_ACCELERATOR_H

#include <levin/instruction.h>
#include <levin/operation.h>
#include <levin/plugin.h>

LEVIN_BEGIN_DECLS

enum {
    /* Its memory is not the host's, and its work runs behind the host's back. */
    LEVIN_ACCELERATOR_DEVICE = 1
};

/* Where memory is. Staging memory is the host's, and suited to queued copies. */
enum { LEVIN_MEMORY_DEVICE, LEVIN_MEMORY_STAGING };
enum { LEVIN_COPY_TO_DEVICE = 1, LEVIN_COPY_TO_HOST, LEVIN_COPY_ON_DEVICE };

typedef struct levin_accelerator {
    uint32_t struct_size;
    uint32_t flags;
    const char *collective; /* What --collective=auto should mean, or NULL. */

    /* These work before `open`, and leave the process fit to fork. */

    /* Optional. The number of visible devices; without it there are as many as are asked for. */
    levin_status (*count)(void *self, int32_t *devices, levin_error *error);
    /* Optional. What --strategy=auto should mean for that many ranks, or NULL. */
    const char *(*strategy)(void *self, int32_t ranks);
    /* Optional. Bytes that could be allocated now, on this device or machine; 0 if unknown. */
    uint64_t (*capacity)(void *self);
    /* Optional. Makes the process fit to fork, or says why it is not. */
    levin_status (*before_fork)(void *self, levin_error *error);
    /* Answers LEVIN_UNSUPPORTED for an operation or fusion that it lacks. `op` has no data. */
    levin_status (*describe)(void *self, const levin_op *op, levin_op_needs *needs,
                             levin_error *error);

    /* Takes `run->device`, `run->threads` and --precision for the calling thread, which makes all
     * later calls. `destroy` gives everything back. */
    levin_status (*open)(void *self, levin_error *error);

    /* Zeroed, and aligned to at least 64 bytes. */
    levin_status (*allocate)(void *self, int32_t where, uint64_t size, void **memory,
                             levin_error *error);
    /* Safe while queued work still uses the memory. Ignores NULL. */
    void (*release)(void *self, int32_t where, void *memory);
    /* Queues a copy. Its host side must stay untouched until a later mark is reached. */
    levin_status (*copy)(void *self, int32_t direction, void *to, const void *from, uint64_t size,
                         levin_error *error);

    /* Does whatever can be done once for these exact shapes and attributes, so that running
     * allocates nothing. `op` has no data; its gradients say which will be wanted. The kernel,
     * which may be NULL, lives until `destroy`. */
    levin_status (*prepare)(void *self, const levin_op *op, void **kernel, levin_error *error);
    /* Queue an operation. The same input gives the same bits every time. */
    levin_status (*forward)(void *self, void *kernel, const levin_op *op, levin_error *error);
    levin_status (*backward)(void *self, void *kernel, const levin_op *op, levin_error *error);

    /* Required on a device. `mark` names the present end of the stream with a rising number, and
     * `reached` tells, without blocking, whether the work before a mark is done. */
    levin_status (*mark)(void *self, uint64_t *mark, levin_error *error);
    levin_status (*reached)(void *self, uint64_t mark, int32_t *done, levin_error *error);
    /* Optional. The stream in the vendor's own terms, such as a cudaStream_t. */
    void *(*native_stream)(void *self);

    /* Since 1.1, and optional as a group: the same three stages for an instruction. Without them,
     * the accelerator runs only graphs that the operations above can express. Like an operation, an
     * instruction is borrowed for the call, with its views and steps. */

    /* Answers LEVIN_UNSUPPORTED for an instruction that it lacks. Works before `open`. The views
     * have the largest batch's sizes and no data, and the answer holds for smaller batches too. */
    levin_status (*accepts)(void *self, const levin_instruction *instruction, levin_error *error);
    /* Like `prepare`, for these exact shapes, strides and attributes. */
    levin_status (*compile)(void *self, const levin_instruction *instruction, void **kernel,
                            levin_error *error);
    /* Queues an instruction. The same input gives the same bits every time. */
    levin_status (*execute)(void *self, void *kernel, const levin_instruction *instruction,
                            levin_error *error);

    /* Since 1.1, and optional. Queues any number of operations on vectors, all of one code, as
     * `forward` would, but in few launches. Their lengths and attributes may differ. They are
     * independent, except that sums of squares have one output. A scale-add or an optimizer whose
     * `saved` is not NULL also writes its output there as LEVIN_BF16, rounded to nearest even. */
    levin_status (*forward_many)(void *self, const levin_op *const *ops, uint32_t count,
                                 levin_error *error);
    /* Since 1.1, optional, and used only with LEVIN_ACCELERATOR_DEVICE. While `defers` is set, the
     * stream gets work only from `forward`, `backward`, `execute` and `copy`, and nothing is
     * allocated, released, prepared or compiled. So the accelerator may hold copies of those calls
     * back, and submit them together, as with a CUDA graph. It submits them, in order, when
     * `defers` is cleared and before a `mark`, and reports their failure then. Calls do not nest:
     * the latest counts, and it may repeat the one before. */
    levin_status (*defer)(void *self, int32_t defers, levin_error *error);
} levin_accelerator;

/* An open accelerator, as other plugins use it. */
typedef struct levin_device levin_device;
struct levin_device {
    uint32_t struct_size;
    const levin_accelerator *accelerator;
    void *self;
    /* Blocks until all queued work is done, the job is lost, or it times out. */
    levin_status (*finish)(const levin_device *device, levin_error *error);
};

static inline levin_tensor levin_device_vector(const levin_device *device, const void *data,
                                               int32_t type, int64_t count)
{
    levin_tensor vector = levin_tensor_of((void *)data, type, 1, &count);
    vector.on_device = (device->accelerator->flags & LEVIN_ACCELERATOR_DEVICE) != 0;
    return vector;
}

/* Queues y = a x + b y. With a = 0, `x` may be NULL. */
static inline levin_status levin_device_scale_add(const levin_device *device, double a,
                                                  const float *x, double b, float *y, int64_t count,
                                                  levin_error *error)
{
    levin_op op;
    __builtin_memset(&op, 0, sizeof op);
    op.struct_size = sizeof op;
    op.code = LEVIN_OP_SCALE_ADD;
    op.reals[0] = a;
    op.reals[1] = b;
    op.inputs[0] = levin_device_vector(device, x, LEVIN_F32, count);
    op.output = levin_device_vector(device, y, LEVIN_F32, count);
    return device->accelerator->forward(device->self, NULL, &op, error);
}

/* Copies, and waits until the copy is done. */
static inline levin_status levin_device_copy(const levin_device *device, int32_t direction,
                                             void *to, const void *from, uint64_t size,
                                             levin_error *error)
{
    LEVIN_TRY(device->accelerator->copy(device->self, direction, to, from, size, error));
    return device->finish(device, error);
}

LEVIN_END_DECLS
#endif
