#include "plugins/accelerators/cpu/team.h"

#include <omp.h>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

/* Handing a part to a worker and collecting it takes a few thousand cycles. */
enum { LEAST_CYCLES_PER_PART = 12000 };

static uint64_t mode_read(void)
{
    uint64_t mode = 0;
#if defined(__x86_64__)
    mode = _mm_getcsr();
#elif defined(__aarch64__)
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
#endif
    return mode;
}

void denormals_restore(uint64_t mode)
{
#if defined(__x86_64__)
    _mm_setcsr((unsigned)mode);
#elif defined(__aarch64__)
    __asm__ volatile("msr fpcr, %0" : : "r"(mode));
#else
    (void)mode;
#endif
}

/* Sets the whole mode, so that a host program's rounding or traps cannot change a result. */
uint64_t denormals_flush(void)
{
    const uint64_t mode = mode_read();
#ifdef __x86_64__
    enum { DENORMALS_ARE_ZERO = 0x40 };
    denormals_restore(_MM_MASK_MASK | _MM_FLUSH_ZERO_ON | DENORMALS_ARE_ZERO);
#else
    enum { FLUSH_TO_ZERO = 1 << 24 };
    denormals_restore(FLUSH_TO_ZERO);
#endif
    return mode;
}

int team_parts(const cpu_team *team, int64_t cycles)
{
    return (int)max_i64(1, min_i64(team->threads, cycles / LEAST_CYCLES_PER_PART));
}

void team_run(const cpu_team *team, int parts, cpu_job job, const void *context)
{
    if (parts == 1) {
        job(context, (cpu_part){0, 1, team->own});
        return;
    }
    /* Always the whole team, since libgomp ends the workers that a smaller region leaves out. */
#pragma omp parallel for schedule(static, 1) num_threads(team->threads)
    for (int index = 0; index < parts; index++) {
        /* The caller restores its own mode; a worker keeps this one until it is dismissed. */
        (void)denormals_flush();
        job(context, (cpu_part){index, parts, team_scratch(team, index)});
    }
}

int team_dismiss(void)
{
    if (omp_in_parallel())
        return 0;
    /* LLVM's runtime reports failure when it has not started or is paused already. */
    (void)omp_pause_resource_all(omp_pause_soft);
    return 1;
}
