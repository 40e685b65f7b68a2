/* Memory that one rank creates and the others map. It has no name in any file system, so it goes
 * when its last user does, however that one ends, and the size of /dev/shm does not limit it. */
#ifndef LEVIN_SHM_SEGMENT_H
#define LEVIN_SHM_SEGMENT_H

#include <levin/types.h>

#define HUGE_PAGE ((size_t)2 << 20)

/* How to find a segment, until its creator calls `segment_unexport`. */
typedef struct segment_handle {
    int32_t process;
    int32_t descriptor; /* -1 for System V memory. */
    uint64_t identity;  /* The descriptor's inode, or the System V id. */
    uint64_t size;
} segment_handle;

/* Starts zeroed. */
typedef struct segment {
    char *memory;
    size_t size;
    int is_exported;
    int descriptor;
} segment;

levin_status segment_create(segment *self, size_t size, segment_handle *handle, levin_error *error);
levin_status segment_attach(segment *self, const segment_handle *handle, levin_error *error);
void segment_unexport(segment *self);
void segment_destroy(segment *self);

/* Backs the whole huge pages in a range with huge pages, where the kernel can. */
void segment_use_huge_pages(char *memory, size_t size);

#endif
