/* Each warp runs as far as it can before the next one starts, first to last in one block and last
 * to first in the next, so that a missing barrier gives a wrong result. */
#include "threads.h"

#include <sys/mman.h>
#include <ucontext.h>

coordinates threadIdx, blockIdx, gridDim;

namespace standin
{

constexpr unsigned LANES = 32, MAX_THREADS = 256;
constexpr size_t STACK_BYTES = 260 << 10, MAX_SHARED = 99 << 10;

#ifdef __x86_64__
/* swapcontext makes a system call, which would take most of the tests' time. */
using registers = void *;
extern "C" void standin_switch(registers *from, registers *to);
asm(".pushsection .text\n"
    "standin_switch:\n"
    "  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
    "  mov %rsp, (%rdi); mov (%rsi), %rsp\n"
    "  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"
    "  pop %rax; jmp *%rax\n"
    ".popsection\n");

static void begin_at(registers &saved, char *stack, size_t bytes, void (*entry)())
{
    void **top = (void **)(stack + bytes);
    top[-2] = (void *)entry;
    saved = top - 8;
}
#else
using registers = ucontext_t;
#define standin_switch swapcontext

static void begin_at(registers &saved, char *stack, size_t bytes, void (*entry)())
{
    getcontext(&saved);
    saved.uc_stack = {stack, 0, bytes};
    makecontext(&saved, entry, 0);
}
#endif

enum class state { ready, at_warp, at_barrier, finished };

struct fiber {
    registers saved;
    state now;
    unsigned exchanges;
    std::vector<std::pair<void *, const void *>> copies;
};

static fiber fibers[MAX_THREADS];
static registers scheduler;
static const std::function<void()> *body;
/* Double buffering, since one lane may write its next value before another has read the last. */
static lane_value lane_values[2][MAX_THREADS];
alignas(128) static char shared[MAX_SHARED];
static size_t shared_size;

static void pause_at(state where)
{
    fiber &self = fibers[threadIdx.x];
    self.now = where;
    standin_switch(&self.saved, &scheduler);
}

static void fiber_main()
{
    for (;;) {
        (*body)();
        require(copies_under_way().empty(), "a thread ended with a copy under way");
        pause_at(state::finished);
    }
}

static void create_fibers()
{
    static char *stacks;
    if (stacks)
        return;
    stacks = (char *)mmap(nullptr, STACK_BYTES * MAX_THREADS, PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    /* Their tops are staggered, so that they do not all fall into one set of the cache. */
    for (unsigned i = 0; i < MAX_THREADS; i++)
        begin_at(fibers[i].saved, stacks + i * STACK_BYTES, STACK_BYTES - i % LANES * 256,
                 fiber_main);
}

static state run_warp(unsigned first, unsigned lanes)
{
    for (;;) {
        for (threadIdx.x = first; threadIdx.x < first + lanes; threadIdx.x++) {
            standin_switch(&scheduler, &fibers[threadIdx.x].saved);
            require(fibers[threadIdx.x].now == fibers[first].now,
                    "the lanes of a warp did not all reach a shuffle or barrier");
        }
        if (fibers[first].now != state::at_warp)
            return fibers[first].now;
        require(lanes == LANES, "a shuffle in a warp that is not full");
    }
}

static void run_block(unsigned threads, bool backwards)
{
    std::memset(shared, 0xff, shared_size);
    const unsigned warps = (threads + LANES - 1) / LANES;
    for (state all = state::ready; all != state::finished;)
        for (unsigned turn = 0; turn < warps; turn++) {
            const unsigned first = (backwards ? warps - 1 - turn : turn) * LANES;
            const state reached = run_warp(first, std::min(LANES, threads - first));
            require(turn == 0 || reached == all, "not every warp reached a barrier");
            all = reached;
        }
}

void run_grid(coordinates grid, unsigned threads, size_t shared_bytes,
              const std::function<void()> &kernel)
{
    require(threads <= MAX_THREADS && shared_bytes <= MAX_SHARED, "a block is too large");
    create_fibers();
    body = &kernel;
    gridDim = grid;
    shared_size = shared_bytes;
    for (fiber &each : fibers)
        each.exchanges = 0;
    /* Backwards, since nothing may depend on the order of blocks. */
    for (unsigned y = grid.y; y--;)
        for (unsigned x = grid.x; x--;) {
            blockIdx = {x, y};
            run_block(threads, (x + y) % 2);
        }
}

void block_barrier()
{
    pause_at(state::at_barrier);
}

uint16_t *shared_memory()
{
    return (uint16_t *)shared;
}

bool is_shared(const void *pointer, size_t bytes)
{
    return pointer >= shared && (const char *)pointer + bytes <= shared + shared_size;
}

std::vector<std::pair<void *, const void *>> &copies_under_way()
{
    return fibers[threadIdx.x].copies;
}

const lane_value *warp_exchange(const void *mine, size_t bytes)
{
    lane_value *set = lane_values[fibers[threadIdx.x].exchanges++ % 2];
    std::memcpy(set[threadIdx.x].bytes, mine, bytes);
    pause_at(state::at_warp);
    return set + threadIdx.x / LANES * LANES;
}

} // namespace standin
