/* A stand-in for NVIDIA's driver, cuBLASLt, cuDNN, NVRTC, NCCL and NVML, for tests on machines
 * without a GPU. It is one library under six names, which the unchanged plugins find on
 * LD_LIBRARY_PATH.
 *
 * It takes the least forgiving reading of the documentation. Device memory faults when the host
 * touches it, and starts as NaN. Work runs only when something waits for it. A misuse that a real
 * GPU might let pass ends the process with a message.
 *
 *   STANDIN_DEVICES      how many GPUs there are (2)
 *   STANDIN_MEMORY       bytes on each (4 GiB)
 *   STANDIN_CAPABILITY   their compute capability, such as 86 (later than any real one)
 *   STANDIN_REPORT       a file that gets a line of JSON whenever a GPU is closed
 *   STANDIN_TRACE        a file that gets a line for each call; see traffic.h
 *   STANDIN_QUIRKS       any of these:
 *     no_driver, old_driver, no_nvml, old_nvml, nvml_cannot_count, nvrtc_error
 *     fastest_first      CUDA's order is the reverse of NVML's
 *     wide_counters      generated kernels count in 64 bits, as they do for huge tensors
 *     mig                a process sees one instance
 *     device_cgroup      NVML opens only the first visible card
 *     no_epilogue        cuBLASLt adds only in place
 *     no_heuristic       cuDNN has only its fallback
 *     no_engine          it has no deterministic one
 *     late_refusal       both refuse their first choices when run
 *     nccl_error         in rank 1's tenth exchange, as is nccl_stall
 *     nccl_blocks        all ranks stall there, and then so does every query of the driver
 *     capture_breaks, no_graph_memory, no_graph_update
 *     no_arithmetic      work is checked, but not run */
#pragma once

#include <cstdint>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

/* Returns false if it must wait for another rank, and is then tried again. */
using work = std::function<bool()>;

struct CUctx_st {
    int card = 0, users = 0;
    std::map<char *, size_t> memory;
    size_t bytes = 0, most_bytes = 0;
    int objects = 0; /* Streams, events, modules, handles and pinned buffers. */
    int allocations = 0, launches = 0, synchronisations = 0, pageable_copies = 0;
    int graphs = 0, replays = 0, updated_nodes = 0;
    int nccl_rank = -1, exchanges = 0, aborts = 0;
    /* Products, and graphs, that were queued after an exchange, without waiting for it. */
    int overlapping = 0, overlapping_replays = 0;
    bool exchanging = false;
};

namespace standin
{

/* The global lock, which every entry point holds. */
extern std::mutex lock;
using guard = std::lock_guard<std::mutex>;

[[noreturn]] void violation(const std::string &what);
inline void require(bool holds, const char *what)
{
    if (!holds)
        violation(what);
}

bool quirk(const char *name);
int64_t setting(const char *name, int64_t fallback);
double now();

int card_count();
/* Ten times the major version, plus the minor. */
int capability();
std::string card_uuid(int card);
std::string card_bus(int card);
/* NVML's numbers of the cards that CUDA shows, in CUDA's order. */
std::vector<int> visible_cards();

extern thread_local CUcontext current;
CUctx_st &context();
void write_report(const CUctx_st &closed);

bool within(const std::map<char *, size_t> &blocks, const void *pointer, size_t bytes);
bool on_device(const void *pointer, size_t bytes);
bool is_pinned(const void *pointer, size_t bytes);
void protect_all(const CUctx_st &device, int rights);
/* Makes a device's memory reachable for as long as it lives. */
struct access {
    explicit access(CUctx_st &device);
    ~access();
    access(const access &) = delete;
    CUctx_st &owner;
};

/* Marks a call that may wait for the device under the driver's lock. No capture allows it. */
void may_block();
/* Waits for as long as another thread is taken to hold that lock. */
void take_driver_lock();

/* Whether this thread is capturing the stream. Its tasks then become nodes of a graph. */
bool is_capturing(CUstream stream);
void capture_task(work task);
void forbid_in_capture(const char *call);

void enqueue(CUstream stream, work task);
bool is_high_priority(CUstream stream);
/* Blocks until the stream is empty. Lets go of the lock meanwhile. */
void synchronise(CUstream stream);

inline float from_bits(uint32_t bits)
{
    float value;
    std::memcpy(&value, &bits, sizeof value);
    return value;
}

/* To the nearest float whose low `dropped` bits are zero, ties to even. */
inline uint32_t round_bits(float value, int dropped)
{
    uint32_t bits;
    std::memcpy(&bits, &value, sizeof bits);
    if (value != value)
        return 0x7fff0000;
    bits += (1U << (dropped - 1)) - 1 + (bits >> dropped & 1);
    return bits >> dropped << dropped;
}

inline float to_tf32(float value)
{
    return from_bits(round_bits(value, 13));
}

} // namespace standin
