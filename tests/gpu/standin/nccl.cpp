/* NCCL among processes and threads, through one file in memory. Communicators must be non-blocking,
 * and a call reaches its stream only after the caller has polled for it. */
#include "standin.h"

#pragma GCC visibility push(default)
#include <nccl.h>
#pragma GCC visibility pop

#include <algorithm>
#include <atomic>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

using namespace standin;

namespace
{

constexpr int MAX_RANKS = 8, FAULTY_EXCHANGE = 10;
constexpr size_t MAX_BYTES = 64 << 20;
enum kind { ALL_REDUCE, REDUCE_SCATTER, ALL_GATHER, BROADCAST };

struct call {
    int64_t kind, type, root;
    size_t bytes; /* That each rank sends. */
};

/* Double buffering: a rank that has posted collective n has finished reading n - 1. */
struct rank_slot {
    std::atomic<int> card_plus_one;
    std::atomic<uint64_t> posted;
    struct {
        call what;
        alignas(8) char data[MAX_BYTES];
    } buffers[2];
};

struct segment {
    rank_slot slots[MAX_RANKS];
};

struct member {
    std::shared_ptr<segment> shared;
    int rank, size;
    CUcontext owner = current;
    bool aborted = false, finalised = false, stalled = false;
    uint64_t queued = 0, finished = 0;
    ncclResult_t error = ncclSuccess;
    work under_way; /* The pending non-blocking call. */

    rank_slot &slot_of(int other) const
    {
        return shared->slots[other];
    }

    template <typename T> void sum(T *to, uint64_t number, size_t offset, size_t bytes) const
    {
        for (size_t i = 0; i < bytes / sizeof(T); i++) {
            to[i] = 0;
            for (int other = 0; other < size; other++)
                to[i] += ((const T *)(slot_of(other).buffers[number % 2].data + offset))[i];
        }
    }

    void receive(const call &what, uint64_t number, char *to) const
    {
        const size_t bytes = what.kind == REDUCE_SCATTER ? what.bytes / size : what.bytes;
        const size_t offset = what.kind == REDUCE_SCATTER ? rank * bytes : 0;
        if (what.kind == BROADCAST)
            std::memcpy(to, slot_of((int)what.root).buffers[number % 2].data, bytes);
        else if (what.kind == ALL_GATHER)
            for (int other = 0; other < size; other++)
                std::memcpy(to + other * bytes, slot_of(other).buffers[number % 2].data, bytes);
        else if (what.type == ncclFloat64)
            sum((double *)to, number, offset, bytes);
        else
            sum((float *)to, number, offset, bytes);
    }

    bool exchange(const call &what, uint64_t number, const char *from, char *to, size_t received)
    {
        if (aborted)
            return std::memset(to, 0x3c, received), true;
        if ((rank == 1 || quirk("nccl_blocks")) && number == FAULTY_EXCHANGE && quirk("nccl_")) {
            stalled = true;
            error = quirk("nccl_error") ? ncclSystemError : ncclSuccess;
            return false;
        }
        rank_slot &mine = slot_of(rank);
        if (mine.posted < number) {
            mine.buffers[number % 2].what = what;
            std::memcpy(mine.buffers[number % 2].data, from, what.bytes);
            mine.posted = number;
        }
        for (int other = 0; other < size; other++) {
            if (slot_of(other).posted < number)
                return false;
            require(!std::memcmp(&slot_of(other).buffers[number % 2].what, &what, sizeof what),
                    "the ranks made different NCCL calls");
        }
        receive(what, number, to);
        finished = number;
        return true;
    }

    bool all_arrived()
    {
        for (int other = 0; other < size; other++) {
            if (!slot_of(other).card_plus_one)
                return false;
            if (other != rank && slot_of(other).card_plus_one == owner->card + 1)
                error = ncclInvalidUsage; /* Two ranks on one GPU. */
        }
        return true;
    }
};

/* This process's, all taken to be of one communicator. */
std::vector<const member *> members;

size_t size_of(ncclDataType_t type)
{
    require(type == ncclUint8 || type == ncclFloat32 || type == ncclFloat64, "an unknown type");
    return type == ncclUint8 ? 1 : type == ncclFloat32 ? 4 : 8;
}

} // namespace

struct ncclComm {
    std::shared_ptr<member> self;

    ~ncclComm()
    {
        members.erase(std::find(members.begin(), members.end(), self.get()));
        self->owner->objects--;
    }
};

void standin::may_block()
{
    forbid_in_capture("a function that allocates, frees or loads");
    const auto is_behind = [](const member *each) { return each->queued != members[0]->queued; };
    require(std::none_of(members.begin(), members.end(), is_behind),
            "a call that may block came while only some threads had launched a collective");
}

void standin::take_driver_lock()
{
    const auto holds_it = [](const member *each) { return each->stalled; };
    while (quirk("nccl_blocks") && std::any_of(members.begin(), members.end(), holds_it)) {
        lock.unlock();
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
        lock.lock();
    }
}

static ncclResult_t start(ncclComm_t communicator, call what, const void *send, void *receive,
                          cudaStream_t stream)
{
    const guard held(lock);
    const std::shared_ptr<member> self = communicator->self;
    require(self->owner == &context(), "a communicator of another device was used");
    require(!self->under_way && !self->finalised, "a communicator was used when not ready");
    const char *from = (const char *)send;
    char *to = (char *)receive;
    const size_t received = what.kind == ALL_GATHER       ? what.bytes * self->size
                            : what.kind == REDUCE_SCATTER ? what.bytes / self->size
                                                          : what.bytes;
    require(what.bytes <= MAX_BYTES, "the exchange is too large for the stand-in");
    require(on_device(from, what.bytes) && on_device(to, received), "NCCL got a wrong buffer");
    require(what.kind == ALL_GATHER       ? from == to + self->rank * what.bytes
            : what.kind == REDUCE_SCATTER ? to == from + self->rank * received
                                          : to == from,
            "an exchange is not in place as NCCL defines it");
    require(is_high_priority(stream), "an exchange was queued on the stream that computes");
    context().exchanges++;
    context().exchanging = true;
    self->under_way = [=, number = ++self->queued] {
        enqueue(stream, [=] { return self->exchange(what, number, from, to, received); });
        return true;
    };
    return ncclInProgress;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *id)
{
    const int file = memfd_create("stand-in", MFD_CLOEXEC);
    require(file >= 0 && ftruncate(file, sizeof(segment)) == 0, "memfd_create failed");
    *id = {};
    (void)snprintf(id->internal, sizeof id->internal, "/proc/%d/fd/%d", getpid(), file);
    return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *made, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t *config)
{
    const guard held(lock);
    require(config->magic == 0xcafebeef && config->blocking == 0, "a blocking communicator");
    require(rank >= 0 && rank < size && size <= MAX_RANKS, "a wrong rank");
    const int file = open(id.internal, O_RDWR | O_CLOEXEC);
    if (file < 0)
        return ncclRemoteError;
    void *memory = mmap(nullptr, sizeof(segment), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    const std::shared_ptr<segment> shared((segment *)memory,
                                          [](segment *old) { munmap(old, sizeof *old); });
    *made = new ncclComm{std::make_shared<member>(member{shared, rank, size})};
    member *self = (*made)->self.get();
    members.push_back(self);
    self->slot_of(rank).card_plus_one = context().card + 1;
    self->under_way = [self] { return self->all_arrived(); };
    context().nccl_rank = rank;
    context().objects++;
    return ncclInProgress;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t communicator, ncclResult_t *state)
{
    const guard held(lock);
    member &self = *communicator->self;
    if (self.under_way && self.under_way())
        self.under_way = nullptr;
    *state = self.under_way ? ncclInProgress : self.error;
    return ncclSuccess;
}

ncclResult_t ncclCommFinalize(ncclComm_t communicator)
{
    const guard held(lock);
    member *self = communicator->self.get();
    self->under_way = [self] { return self->finalised = self->finished == self->queued; };
    return ncclInProgress;
}

ncclResult_t ncclCommDestroy(ncclComm_t communicator)
{
    const guard held(lock);
    require(communicator->self->finalised, "ncclCommDestroy would block");
    delete communicator;
    return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t communicator)
{
    const guard held(lock);
    communicator->self->aborted = true;
    communicator->self->under_way = nullptr;
    communicator->self->owner->aborts++;
    delete communicator;
    return ncclSuccess;
}

const char *ncclGetErrorString(ncclResult_t result)
{
    return result == ncclInvalidUsage ? "invalid usage" : "unhandled system error";
}

const char *ncclGetLastError(ncclComm_t /*communicator*/)
{
    return "";
}

ncclResult_t ncclAllReduce(const void *send, void *receive, size_t count, ncclDataType_t type,
                           ncclRedOp_t operation, ncclComm_t communicator, cudaStream_t stream)
{
    require(operation == ncclSum && type != ncclUint8, "an unknown reduction");
    return start(communicator, {ALL_REDUCE, type, 0, count * size_of(type)}, send, receive, stream);
}

ncclResult_t ncclReduceScatter(const void *send, void *receive, size_t received,
                               ncclDataType_t type, ncclRedOp_t operation, ncclComm_t communicator,
                               cudaStream_t stream)
{
    require(operation == ncclSum && type != ncclUint8, "an unknown reduction");
    const size_t bytes = received * size_of(type) * communicator->self->size;
    return start(communicator, {REDUCE_SCATTER, type, 0, bytes}, send, receive, stream);
}

ncclResult_t ncclAllGather(const void *send, void *receive, size_t sent, ncclDataType_t type,
                           ncclComm_t communicator, cudaStream_t stream)
{
    return start(communicator, {ALL_GATHER, type, 0, sent * size_of(type)}, send, receive, stream);
}

ncclResult_t ncclBroadcast(const void *send, void *receive, size_t count, ncclDataType_t type,
                           int root, ncclComm_t communicator, cudaStream_t stream)
{
    return start(communicator, {BROADCAST, type, root, count * size_of(type)}, send, receive,
                 stream);
}
