/* Prints the nanoseconds that a cache line takes from one core to another. It shows whether the
 * two share a cache, which a virtual machine's host may change at any moment. */
#include <omp.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>

enum { TURNS = 100000 };

/* Confines the calling thread to one of the processors that it may use. */
static void stay_on(const cpu_set_t *allowed, int index)
{
    cpu_set_t one;
    CPU_ZERO(&one);
    for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, allowed) && index-- == 0)
            CPU_SET(cpu, &one);
    (void)sched_setaffinity(0, sizeof one, &one);
}

int main(void)
{
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0 || CPU_COUNT(&allowed) < 2) {
        (void)fputs("core_latency needs two cores.\n", stderr);
        return 1;
    }
    static _Alignas(128) atomic_int turn; /* Away from the stack, whose lines are busy. */
    double begin = 0;
#pragma omp parallel num_threads(2)
    {
        stay_on(&allowed, omp_get_thread_num());
#pragma omp single
        begin = omp_get_wtime();
        const int threads = omp_get_num_threads();
        for (int mine = omp_get_thread_num(); mine < TURNS; mine += threads) {
            while (turn != mine) {
            }
            turn = mine + 1;
        }
    }
    printf("%.1f\n", (omp_get_wtime() - begin) / TURNS * 1e9);
    return 0;
}
