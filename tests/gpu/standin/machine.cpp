/* The cards, their contexts and their memory. */
#include "traffic.h"

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <fcntl.h>
#include <sstream>
#include <sys/mman.h>
#include <unistd.h>

namespace standin
{

std::mutex lock;
thread_local CUcontext current;

static pid_t initialised_in;
static std::vector<int> cards;
static std::map<int, CUctx_st> contexts;
static std::map<char *, size_t> pinned;

void violation(const std::string &what)
{
    (void)std::fprintf(stderr, "stand-in: %s\n", what.c_str());
    std::abort();
}

bool quirk(const char *name)
{
    const char *quirks = std::getenv("STANDIN_QUIRKS");
    return quirks && std::strstr(quirks, name);
}

int64_t setting(const char *name, int64_t fallback)
{
    const char *text = std::getenv(name);
    return text ? std::strtoll(text, nullptr, 10) : fallback;
}

double now()
{
    return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch())
        .count();
}

int card_count()
{
    return (int)setting("STANDIN_DEVICES", 2);
}

int capability()
{
    return (int)setting("STANDIN_CAPABILITY", 990);
}

std::string card_uuid(int card)
{
    return "GPU-c0de" + std::to_string(card) + "000-1111-2222-3333-444444444444";
}

std::string card_bus(int card)
{
    return "0000:" + std::to_string(10 + card) + ":00.0";
}

std::vector<int> visible_cards()
{
    std::vector<int> all(card_count()), shown;
    for (int i = 0; i < card_count(); i++)
        all[i] = quirk("fastest_first") ? card_count() - 1 - i : i;
    const char *list = std::getenv("CUDA_VISIBLE_DEVICES");
    if (!list)
        return quirk("mig") ? std::vector<int>{0} : all;
    std::istringstream names(list);
    for (std::string name; std::getline(names, name, ',');) {
        std::vector<int> matches;
        for (int i = 0; i < card_count(); i++) {
            const std::string uuid = card_uuid(all[i]);
            if (name == std::to_string(i) || (quirk("mig") && name == "MIG" + uuid.substr(3)) ||
                (name.size() > 4 && uuid.compare(0, name.size(), name) == 0))
                matches.push_back(all[i]);
        }
        if (matches.size() != 1)
            break;
        if (std::count(shown.begin(), shown.end(), matches[0]))
            return {};
        shown.push_back(matches[0]);
        if (quirk("mig"))
            break;
    }
    return shown;
}

CUctx_st &context()
{
    require(current && current->users && initialised_in == getpid(), "no context is current");
    return *current;
}

void write_report(const CUctx_st &closed)
{
    const char *path = std::getenv("STANDIN_REPORT");
    const int file = path ? open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600) : -1;
    if (file < 0)
        return;
    (void)dprintf(
        file,
        "{\"pid\": %d, \"card\": %d, \"rank\": %d, \"allocations\": %d, "
        "\"most_bytes\": %zu, \"live_bytes\": %zu, \"live_objects\": %d, \"launches\": %d, "
        "\"synchronisations\": %d, \"pageable_copies\": %d, \"exchanges\": %d, "
        "\"overlapping\": %d, \"aborts\": %d, \"graphs\": %d, \"replays\": %d, "
        "\"updated_nodes\": %d, \"overlapping_replays\": %d}\n",
        getpid(), closed.card, closed.nccl_rank, closed.allocations, closed.most_bytes,
        closed.bytes, closed.objects, closed.launches, closed.synchronisations,
        closed.pageable_copies, closed.exchanges, closed.overlapping, closed.aborts, closed.graphs,
        closed.replays, closed.updated_nodes, closed.overlapping_replays);
    close(file);
}

bool within(const std::map<char *, size_t> &blocks, const void *pointer, size_t bytes)
{
    auto after = blocks.upper_bound((char *)pointer);
    if (after == blocks.begin())
        return false;
    --after;
    return (const char *)pointer + bytes <= after->first + after->second;
}

bool on_device(const void *pointer, size_t bytes)
{
    return within(context().memory, pointer, bytes);
}

bool is_pinned(const void *pointer, size_t bytes)
{
    return within(pinned, pointer, bytes);
}

/* An allocation lies between guard pages, as near to the second as its alignment allows. */
constexpr size_t ALIGNMENT = 256;
constexpr char UNWRITTEN = '\xff';
static const size_t page = sysconf(_SC_PAGESIZE);

static size_t whole(size_t bytes, size_t unit)
{
    return (bytes + unit - 1) / unit * unit;
}

static char *first_page(char *block)
{
    return block - (uintptr_t)block % page;
}

static void protect(char *block, size_t bytes, int rights)
{
    require(mprotect(first_page(block), whole(bytes, page), rights) == 0, "mprotect failed");
}

void protect_all(const CUctx_st &device, int rights)
{
    for (const auto &[block, bytes] : device.memory)
        protect(block, bytes, rights);
}

access::access(CUctx_st &device) : owner(device)
{
    protect_all(owner, PROT_READ | PROT_WRITE);
}

access::~access()
{
    protect_all(owner, PROT_NONE);
}

static char *address(CUdeviceptr pointer)
{
    return (char *)pointer; // NOLINT(performance-no-int-to-ptr): the driver's are integers.
}

static size_t total_memory()
{
    return setting("STANDIN_MEMORY", INT64_C(4) << 30);
}

static CUresult check_device(CUdevice device)
{
    if (initialised_in != getpid())
        return CUDA_ERROR_NOT_INITIALIZED;
    return device >= 0 && device < (int)cards.size() ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

static CUresult queue_copy(void *to, const void *from, size_t bytes, CUstream stream)
{
    const auto on_card = [=](const void *at) { return on_device(at, 1) ? (int64_t)bytes : 0; };
    enqueue(stream, {"cuMemcpy", on_card(from), on_card(to)},
            [=] { return std::memcpy(to, from, bytes), true; });
    return CUDA_SUCCESS;
}

} // namespace standin

using namespace standin;

CUresult cuInit(unsigned flags)
{
    const guard held(lock);
    require(flags == 0, "cuInit takes no flags");
    if (initialised_in && initialised_in != getpid())
        return CUDA_ERROR_NOT_INITIALIZED;
    if (!initialised_in)
        cards = visible_cards();
    if (cards.empty() || quirk("no_driver"))
        return CUDA_ERROR_NO_DEVICE;
    initialised_in = getpid();
    return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version)
{
    *version = quirk("old_driver") ? 11040 : CUDA_VERSION;
    return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult result, const char **text)
{
    *text = result == CUDA_ERROR_NOT_INITIALIZED ? "initialization error" : "refused";
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count)
{
    *count = (int)cards.size();
    return check_device(0);
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    *device = ordinal;
    return check_device(ordinal);
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
    const bool minor = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR;
    require(minor || attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
            "an unknown attribute");
    *value = minor ? capability() % 10 : capability() / 10;
    return check_device(device);
}

CUresult cuDeviceGetName(char *name, int size, CUdevice device)
{
    (void)std::snprintf(name, size, "Stand-in");
    return check_device(device);
}

CUresult cuDeviceGetPCIBusId(char *bus, int size, CUdevice device)
{
    if (check_device(device) == CUDA_SUCCESS)
        (void)std::snprintf(bus, size, "%s", card_bus(cards[device]).c_str());
    return check_device(device);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *retained, CUdevice device)
{
    const guard held(lock);
    if (check_device(device) != CUDA_SUCCESS)
        return check_device(device);
    *retained = &contexts[device];
    (*retained)->card = cards[device];
    (*retained)->users++;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device)
{
    const guard held(lock);
    CUctx_st &closing = contexts[device];
    require(closing.users > 0, "a context was released once too often");
    if (--closing.users == 0) {
        write_report(closing);
        closing = CUctx_st();
    }
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *found)
{
    *found = current;
    return check_device(0);
}

CUresult cuCtxSetCurrent(CUcontext chosen)
{
    current = chosen;
    return check_device(0);
}

CUresult cuMemGetInfo(size_t *available, size_t *total)
{
    const guard held(lock);
    *total = total_memory();
    *available = *total - context().bytes;
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *pointer, size_t bytes)
{
    const guard held(lock);
    CUctx_st &device = context();
    may_block();
    if (bytes == 0)
        return CUDA_ERROR_INVALID_VALUE;
    if (bytes > total_memory() - device.bytes)
        return CUDA_ERROR_OUT_OF_MEMORY;
    const size_t span = whole(bytes, page);
    char *start = (char *)mmap(nullptr, span + 2 * page, PROT_NONE,
                               MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    require(start != MAP_FAILED, "mmap failed"); // NOLINT(performance-no-int-to-ptr)
    char *block = start + page + span - whole(bytes, ALIGNMENT);
    protect(block, bytes, PROT_READ | PROT_WRITE);
    /* Of a large block only the ends, to save time. */
    const size_t ends = std::min<size_t>(span, 1 << 20);
    std::memset(start + page, UNWRITTEN, ends);
    std::memset(start + page + span - ends, UNWRITTEN, ends);
    protect(block, bytes, PROT_NONE);
    device.memory[block] = bytes;
    device.bytes += bytes;
    device.most_bytes = std::max(device.most_bytes, device.bytes);
    device.allocations++;
    *pointer = (CUdeviceptr)block;
    return CUDA_SUCCESS;
}

/* It is not promised to wait for queued work, so it does not. */
CUresult cuMemFree(CUdeviceptr pointer)
{
    const guard held(lock);
    CUctx_st &device = context();
    may_block();
    char *block = address(pointer);
    require(device.memory.count(block), "cuMemFree of what this device did not allocate");
    const size_t bytes = device.memory[block];
    protect(block, bytes, PROT_READ);
    const auto untouched = [](char byte) { return byte == UNWRITTEN; };
    require(std::all_of(first_page(block), block, untouched) &&
                std::all_of(block + bytes, block + whole(bytes, ALIGNMENT), untouched),
            "something wrote beside an allocation");
    /* The addresses stay taken, so that a later use faults. */
    protect(block, bytes, PROT_NONE);
    (void)madvise(first_page(block), whole(bytes, page), MADV_DONTNEED);
    device.memory.erase(block);
    device.bytes -= bytes;
    return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void **pointer, size_t bytes, unsigned /*flags*/)
{
    const guard held(lock);
    may_block();
    context().objects++;
    context().allocations++;
    *pointer = std::aligned_alloc(ALIGNMENT, whole(bytes, ALIGNMENT));
    require(*pointer, "the host is out of memory");
    std::memset(*pointer, UNWRITTEN, bytes);
    pinned[(char *)*pointer] = bytes;
    return CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void *pointer)
{
    const guard held(lock);
    may_block();
    require(pinned.erase((char *)pointer), "cuMemFreeHost of what is not pinned");
    context().objects--;
    std::free(pointer);
    return CUDA_SUCCESS;
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream)
{
    const guard held(lock);
    require(on_device(address(to), bytes), "a memset outside this device's memory");
    enqueue(stream, {"cuMemset", 0, (int64_t)bytes}, [=] {
        char *start = address(to);
        /* Dropping whole pages clears them, and is much quicker than writing them. */
        const size_t head = std::min<size_t>(-to % page, bytes);
        const size_t pages = value == 0 ? (bytes - head) / page * page : 0;
        std::memset(start, value, head);
        (void)madvise(start + head, pages, MADV_DONTNEED);
        return std::memset(start + head + pages, value, bytes - head - pages), true;
    });
    return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes, CUstream stream)
{
    const guard held(lock);
    forbid_in_capture("cuMemcpyHtoDAsync");
    require(on_device(address(to), bytes) && !on_device(from, 1), "a wrong copy to the device");
    context().pageable_copies += !is_pinned(from, bytes);
    return queue_copy(address(to), from, bytes, stream);
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes, CUstream stream)
{
    const guard held(lock);
    require(on_device(address(from), bytes) && !on_device(to, 1), "a wrong copy to the host");
    queue_copy(to, address(from), bytes, stream);
    if (!is_pinned(to, bytes)) {
        context().pageable_copies++;
        synchronise(stream);
    }
    return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream)
{
    const guard held(lock);
    require(on_device(address(to), bytes) && on_device(address(from), bytes) &&
                (to + bytes <= from || from + bytes <= to),
            "a wrong copy on the device");
    return queue_copy(address(to), address(from), bytes, stream);
}
