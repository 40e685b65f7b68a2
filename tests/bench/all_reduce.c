/* Times the shm all-reduce beside MPI's own blocking one, in turn, in the same processes:
 *
 *     LEVIN_BUILD=. mpirun -n 2 tests/bench/all_reduce "$(mktemp -d)"
 *
 * "shm" sums memory from the group's `allocate`, as training does, and "staged" any other memory.
 * Each rank writes its buffer before every call, so the caches are as a backward pass leaves them.
 * A figure is the median over the calls of the slowest rank's time, in microseconds. */
#include "sdk/support/clock.h"
#include "tests/unit/distributed/rank.h"

#include <mpi.h>
#include <stdlib.h>
#include <string.h>

enum { SHM, STAGED, MPI, CONTENDERS };
#define MAX_CALLS 2001
#define LARGEST ((size_t)64 << 20)

static int ascending(const void *left, const void *right)
{
    const double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static levin_status time_call(const levin_group *ranks, int contender, float *numbers, int count,
                              double *microseconds, levin_error *error)
{
    for (int index = 0; index < count; index++)
        numbers[index] = (float)(ranks->rank + 1);
    MPI_Barrier(MPI_COMM_WORLD);
    const int64_t began = clock_nanoseconds();
    if (contender == MPI)
        // NOLINTNEXTLINE(performance-no-int-to-ptr): that is how MPI defines it.
        MPI_Allreduce(MPI_IN_PLACE, numbers, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    else
        LEVIN_TRY(levin_group_exchange(ranks, LEVIN_ALL_REDUCE, LEVIN_F32, numbers, count, error));
    const double mine = (double)(clock_nanoseconds() - began) * 1e-3;
    MPI_Allreduce(&mine, microseconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    const float sum = (float)(ranks->size * (ranks->size + 1)) / 2;
    if (numbers[0] != sum || numbers[count - 1] != sum)
        return levin_fail(error, LEVIN_FAILED, "the sum is wrong");
    return LEVIN_OK;
}

static levin_status compare(const levin_group *ranks, float *own, levin_error *error)
{
    static const size_t kibibytes[] = {1, 16, 256, 1024, 4096, 16384, 65536};
    static double times[CONTENDERS][MAX_CALLS];
    void *shared = NULL;
    LEVIN_TRY(ranks->allocate(ranks, LARGEST, &shared, error));
    if (ranks->rank == 0)
        printf("%8s %10s %10s %10s %8s %10s\n", "KiB", "shm", "staged", "MPI", "MPI/shm",
               "MPI/staged");
    for (size_t row = 0; row < LEVIN_COUNT(kibibytes); row++) {
        const size_t size = kibibytes[row], wanted = 11 + 262144 / size;
        const size_t generations = wanted < MAX_CALLS ? wanted : MAX_CALLS;
        for (size_t generation = 0; generation < generations; generation++)
            for (int contender = 0; contender < CONTENDERS; contender++)
                LEVIN_TRY(time_call(ranks, contender, contender == SHM ? shared : own,
                                    (int)size * 256, &times[contender][generation], error));
        double median[CONTENDERS];
        for (int contender = 0; contender < CONTENDERS; contender++) {
            qsort(times[contender], generations, sizeof(double), ascending);
            median[contender] = times[contender][generations / 2];
        }
        if (ranks->rank == 0)
            printf("%8zu %10.2f %10.2f %10.2f %8.2f %10.2f\n", size, median[SHM], median[STAGED],
                   median[MPI], median[MPI] / median[SHM], median[MPI] / median[STAGED]);
    }
    return LEVIN_OK;
}

int main(int count, char **arguments)
{
    int rank = 0, size = 0;
    MPI_Init(&count, &arguments);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    static char machines[65];
    if (count != 2 || size >= (int)sizeof machines) {
        (void)fprintf(stderr, "usage: mpirun -n RANKS all_reduce EMPTY-FOLDER (up to 64 ranks)\n");
        return 2;
    }
    memset(machines, 'a', (size_t)size);
    static test_job where = {machines, "shm", .timeout = 60};
    where.folder = arguments[1];
    static rank_client client;
    levin_error error;
    float *own = aligned_alloc(64, LARGEST);
    levin_status status = own ? rank_open(&client, &where, rank, &error) : out_of_memory(&error);
    if (status == LEVIN_OK)
        status = compare(client.table, own, &error);
    rank_close(&client, status != LEVIN_OK);
    free(own);
    if (status != LEVIN_OK) {
        (void)fprintf(stderr, "all_reduce: %s\n", error.message);
        return 1;
    }
    MPI_Finalize();
    return 0;
}
