/* Status codes, errors and tensors: the vocabulary of every other header.
 *
 * The ABI grows by appending. A struct that may grow starts with `struct_size`, which whoever
 * fills it sets to its `sizeof`; it travels by pointer, and zero in a field means the behaviour
 * from before that field existed. Every other struct is fixed for good. A `reserved` field is zero.
 *
 * Levin treats the fields past a plugin's `struct_size` as zero. The other way round, a plugin may
 * read or write Levin's fields of a later minor than its LEVIN_TARGET_ABI_MINOR (see plugin.h) only
 * where `struct_size` covers them. So it fills a struct of Levin's field by field, never whole.
 *
 * A constant keeps its value. A plugin is never given an element type or a code that is newer than
 * its headers, except where it can decline or ignore one: operations, instructions, events and
 * commands. */
#ifndef LEVIN_TYPES_H
#define LEVIN_TYPES_H

#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#define LEVIN_ABI_MAJOR 1
#define LEVIN_ABI_MINOR 1

#ifdef __cplusplus
#define LEVIN_BEGIN_DECLS extern "C" {
#define LEVIN_END_DECLS }
#else
#define LEVIN_BEGIN_DECLS
#define LEVIN_END_DECLS
#endif

#define LEVIN_EXPORT __attribute__((visibility("default")))
#define LEVIN_COUNT(array) (sizeof(array) / sizeof((array)[0]))

LEVIN_BEGIN_DECLS

typedef int32_t levin_status;
enum {
    LEVIN_OK = 0,
    LEVIN_FAILED = 1,      /* Something went wrong while running. */
    LEVIN_INVALID = 2,     /* The user's options or files are wrong. */
    LEVIN_UNSUPPORTED = 3, /* A fair request that this plugin or machine cannot serve. */
    LEVIN_NO_MEMORY = 4,
    LEVIN_TIMEOUT = 5, /* Another rank did not answer within --timeout. */
    LEVIN_ABORTED = 6, /* Another rank failed or was lost. */
    LEVIN_STOPPED = 7  /* A signal ended the run. */
};

/* Owned by the caller, and filled whenever a call returns anything but LEVIN_OK. A message says
 * what happened, with the values, and what to do about it. */
typedef struct levin_error {
    char message[1024];
} levin_error;

__attribute__((format(printf, 2, 3))) static inline void levin_error_set(levin_error *error,
                                                                         const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
}

/* Fills `error` and yields `status`: `return levin_fail(error, LEVIN_INVALID, "%s ...", name);` */
#define levin_fail(error, status, ...) (levin_error_set((error), __VA_ARGS__), (status))

/* Returns a failed call's status from the enclosing function. */
#define LEVIN_TRY(call)                                                                            \
    do {                                                                                           \
        const levin_status levin_tried = (call);                                                   \
        if (levin_tried != LEVIN_OK)                                                               \
            return levin_tried;                                                                    \
    } while (0)

/* Element types. Zero means "no tensor". */
enum { LEVIN_F32 = 1, LEVIN_F64 = 2, LEVIN_I32 = 3, LEVIN_U8 = 4 };
/* Since 1.1, for fields, buffers and instructions. A boolean is a byte that holds 0 or 1. */
enum { LEVIN_I64 = 5, LEVIN_BOOL = 6, LEVIN_BF16 = 7 };

/* In bytes. */
static inline int64_t levin_type_size(int32_t type)
{
    if (type == LEVIN_F64 || type == LEVIN_I64)
        return 8;
    return type == LEVIN_U8 || type == LEVIN_BOOL ? 1 : type == LEVIN_BF16 ? 2 : 4;
}

#define LEVIN_MAX_RANK 6

/* A view of memory that someone else owns. Strides count elements. */
typedef struct levin_tensor {
    void *data;
    int32_t type;
    int32_t rank;
    int64_t shape[LEVIN_MAX_RANK];
    int64_t strides[LEVIN_MAX_RANK];
    int32_t on_device; /* `data` is an accelerator's memory, which the host must not touch. */
    int32_t reserved;
} levin_tensor;

static inline int64_t levin_tensor_count(const levin_tensor *tensor)
{
    int64_t count = 1;
    for (int32_t axis = 0; axis < tensor->rank; axis++)
        count *= tensor->shape[axis];
    return count;
}

/* A row-major view of host memory. */
static inline levin_tensor levin_tensor_of(void *data, int32_t type, int32_t rank,
                                           const int64_t *shape)
{
    levin_tensor tensor = {data, type, rank, {0}, {0}, 0, 0};
    int64_t stride = 1;
    for (int32_t axis = rank - 1; axis >= 0; axis--) {
        tensor.shape[axis] = shape[axis];
        tensor.strides[axis] = stride;
        stride *= shape[axis];
    }
    return tensor;
}

/* Bytes that someone else owns. */
typedef struct levin_bytes {
    const void *data;
    uint64_t size;
} levin_bytes;

/* Takes bytes, in as many pieces as the writer likes, so that no allocation changes hands. */
typedef struct levin_sink {
    void *context;
    levin_status (*write)(void *context, const void *data, uint64_t size, levin_error *error);
} levin_sink;

LEVIN_END_DECLS
#endif
