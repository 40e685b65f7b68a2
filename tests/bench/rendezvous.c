/* The cost of bringing ranks together, for growing jobs. Each client is a forked process that goes
 * through the real store, control connection and comparison of options, on loopback, and does no
 * training. All share this machine's cores, so rank 0's processor time is the figure that carries
 * over to a cluster.
 *
 *     make tests/bench/rendezvous && tests/bench/rendezvous plugins/.libs [MOST_CLIENTS]
 */
#include "core/launch/job.h"
#include "core/launch/spawn/process.h"
#include "sdk/support/buffer.h"
#include "sdk/support/clock.h"
#include "sdk/support/sockets.h"

#include <math.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { REPEATS = 3 };

typedef struct cost {
    double wall, processor;
} cost;

static cost now(void)
{
    struct timespec used;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    return (cost){clock_seconds(), (double)used.tv_sec + 1e-9 * (double)used.tv_nsec};
}

static levin_status agree(rank_client *client, int32_t index, void *met, levin_error *error)
{
    (void)index;
    LEVIN_TRY(rank_client_require_equal(client, "seed=0\nmodel=mlp\n", error));
    *(cost *)met = now();
    return LEVIN_OK;
}

static levin_status be_client(const plugin_context *context, const levin_task *task, cost *spent,
                              levin_error *error)
{
    const placement_request request = {.launch = LEVIN_LAUNCH_EXEC, .environment = "benchmark"};
    placement layout;
    job *one = NULL;
    LEVIN_TRY(placement_resolve(task, &request, &layout, error));
    LEVIN_TRY(job_create(&layout, context, &one, error));
    const cost start = now();
    cost met = start;
    const levin_status status = job_run(one, agree, &met, error);
    job_destroy(one);
    if (task->rank == 0)
        *spent = (cost){met.wall - start.wall, met.processor - start.processor};
    return status;
}

/* `spent` is memory that the children share. */
static levin_status measure(const plugin_context *context, int32_t clients, cost *spent,
                            levin_error *error)
{
    levin_task task = {.launched = 1, .size = clients, .main_address = "127.0.0.1", .store = "tcp"};
    int probe = -1;
    LEVIN_TRY(socket_listen(task.main_address, &task.main_port, &probe, error));
    close(probe);
    int gate[2];
    if (pipe(gate) != 0)
        return levin_fail(error, LEVIN_FAILED, "cannot make a pipe.");
    for (; task.rank < clients; task.rank++) {
        if (process_fork() != 0)
            continue;
        char no_bytes = 0;
        close(gate[1]);
        (void)!read(gate[0], &no_bytes, 1);
        const levin_status status = be_client(context, &task, spent, error);
        if (status != LEVIN_OK && task.rank == 0)
            (void)fprintf(stderr, "%s\n", error->message);
        _exit(status);
    }
    close(gate[0]);
    close(gate[1]);
    int32_t succeeded = 0;
    for (int status = 0; wait(&status) > 0;)
        succeeded += status == 0;
    if (succeeded < clients)
        return levin_fail(error, LEVIN_FAILED, "only %d of %d clients met.", succeeded, clients);
    return LEVIN_OK;
}

static levin_status run(plugin_context *context, const char *folder, int32_t most,
                        levin_error *error)
{
    static const levin_option schema[] = {{"timeout", LEVIN_OPTION_DURATION, "60", "", NULL}};
    const levin_value path = {.text = folder};
    const levin_value folders = {.text = folder, .count = 1, .items = &path};
    LEVIN_TRY(options_create(&context->options, error));
    LEVIN_TRY(options_declare(context->options, NULL, "", schema, 1, error));
    LEVIN_TRY(registry_create(&context->plugins, error));
    LEVIN_TRY(registry_scan(context->plugins, &folders, error));
    /* Loaded once here, so that the clients do not each spend their time on that. */
    plugin_entry *store = NULL;
    LEVIN_TRY(registry_find(context->plugins, LEVIN_KIND_STORE, "tcp", &store, error));
    LEVIN_TRY(instance_declare(context, store, error));
    cost *spent =
        mmap(NULL, sizeof *spent, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (spent == MAP_FAILED)
        return out_of_memory(error);

    printf("clients   wall ms   per client   rank 0 CPU ms   per client\n");
    for (int32_t clients = 16; clients <= most; clients *= 2) {
        cost best = {INFINITY, INFINITY};
        for (int repeat = 0; repeat < REPEATS; repeat++) {
            (void)fflush(stdout);
            LEVIN_TRY(measure(context, clients, spent, error));
            best = (cost){fmin(best.wall, spent->wall), fmin(best.processor, spent->processor)};
        }
        printf("%7d %9.1f %12.3f %15.1f %12.3f\n", clients, 1e3 * best.wall,
               1e3 * best.wall / clients, 1e3 * best.processor, 1e3 * best.processor / clients);
    }
    return LEVIN_OK;
}

int main(int count, char **words)
{
    static plugin_context context;
    levin_error error;
    const int32_t most = count > 2 ? (int32_t)strtol(words[2], NULL, 10) : 1024;
    if (run(&context, count > 1 ? words[1] : "plugins/.libs", most, &error) == LEVIN_OK)
        return 0;
    (void)fprintf(stderr, "rendezvous: %s\n", error.message);
    return 1;
}
