/* The group and the collectives, with a thread for each rank. */
#include "sdk/support/clock.h"
#include "sdk/support/files.h"
#include "tests/unit/distributed/rank.h"

#include <criterion/criterion.h>
#include <dirent.h>
#include <ftw.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

typedef levin_status (*script)(rank_client *client, levin_error *error);

typedef struct actor {
    rank_client client;
    test_job *test_job;
    script part;
    pthread_barrier_t *curtain;
    int32_t rank;
    levin_status status;
    levin_error error;
    char collective[32];
} actor;

/* Criterion runs each test in a process of its own. */
static actor test_ranks[64];

static void *act(void *argument)
{
    actor *self = argument;
    self->status = rank_open(&self->client, self->test_job, self->rank, &self->error);
    if (self->status == LEVIN_OK) {
        (void)snprintf(self->collective, sizeof self->collective, "%s",
                       process_group_backend_name(self->client.group));
        self->status = self->part(&self->client, &self->error);
    }
    pthread_barrier_wait(self->curtain);
    rank_close(&self->client, self->status != LEVIN_OK);
    return NULL;
}

static int remove_entry(const char *path, const struct stat *info, int type, struct FTW *where)
{
    (void)info, (void)type, (void)where;
    return remove(path);
}

/* Returns the number of ranks. */
static int32_t play(test_job *where, script part)
{
    const int32_t size = (int32_t)strlen(where->machines);
    char folder[PATH_MAX];
    (void)snprintf(folder, sizeof folder, "%s/levin-XXXXXX",
                   getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp");
    cr_assert_not_null(where->folder = mkdtemp(folder));
    where->timeout = 60;
    where->crowded = size > 2;
    pthread_t threads[LEVIN_COUNT(test_ranks)];
    pthread_barrier_t curtain;
    pthread_barrier_init(&curtain, NULL, (unsigned)size);
    for (int32_t rank = 0; rank < size; rank++) {
        test_ranks[rank] =
            (actor){.test_job = where, .rank = rank, .part = part, .curtain = &curtain};
        cr_assert_eq(pthread_create(&threads[rank], NULL, act, &test_ranks[rank]), 0);
    }
    for (int32_t rank = 0; rank < size; rank++)
        pthread_join(threads[rank], NULL);
    pthread_barrier_destroy(&curtain);
    nftw(folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
    where->folder = NULL;
    return size;
}

static void succeeds(const char *machines, const char *collective, script part)
{
    const int32_t size = play(&(test_job){machines, collective}, part);
    for (int32_t rank = 0; rank < size; rank++)
        cr_expect_eq(test_ranks[rank].status, LEVIN_OK, "%s on %s: %s", collective, machines,
                     test_ranks[rank].error.message);
}

static void first_rank_fails(test_job *where, script part, levin_status status, const char *words)
{
    play(where, part);
    cr_expect(test_ranks[0].status == status && strstr(test_ranks[0].error.message, words),
              "%s on %s: status %d, \"%s\"", where->collective, where->machines,
              test_ranks[0].status, test_ranks[0].error.message);
}

static void need_gloo(void)
{
    char path[PATH_MAX];
    (void)snprintf(path, sizeof path, "%s/plugins/.libs/collective_gloo.so",
                   getenv("LEVIN_BUILD") ? getenv("LEVIN_BUILD") : ".");
    if (access(path, F_OK) != 0)
        cr_skip_test("Levin was built without Gloo");
}

#define REQUIRE(condition)                                                                         \
    do {                                                                                           \
        if (!(condition))                                                                          \
            return levin_fail(error, LEVIN_FAILED, "line %d: %s", __LINE__, #condition);           \
    } while (0)

static levin_status do_nothing(rank_client *client, levin_error *error)
{
    (void)client, (void)error;
    return LEVIN_OK;
}

static levin_status exchange_everything(rank_client *client, levin_error *error)
{
    return rank_check_exchanges(client, client->table->size > 5 ? 128 : 40009, error);
}

Test(shm, every_exchange_is_right_for_odd_sizes_and_rank_counts)
{
    const char *const layouts[] = {"a", "aa", "aaa", "aaaaa"};
    for (size_t index = 0; index < LEVIN_COUNT(layouts); index++)
        succeeds(layouts[index], "shm", exchange_everything);
}

static levin_status exchange_a_little(rank_client *client, levin_error *error)
{
    return rank_check_exchanges(client, 33, error);
}

Test(shm, joins_64_ranks)
{
    char machines[65] = "";
    memset(machines, 'a', 64);
    succeeds(machines, "shm", exchange_a_little);
}

Test(gloo, every_exchange_is_right_for_odd_sizes_and_rank_counts)
{
    need_gloo();
    const char *const layouts[] = {"a", "ab", "abc"};
    for (size_t index = 0; index < LEVIN_COUNT(layouts); index++)
        succeeds(layouts[index], "gloo", exchange_everything);
}

Test(hierarchical, every_exchange_is_right_for_even_uneven_and_cyclic_layouts)
{
    need_gloo();
    const char *const layouts[] = {"aabb", "abb", "ababa", "abcbbca"};
    for (size_t index = 0; index < LEVIN_COUNT(layouts); index++)
        succeeds(layouts[index], "gloo", exchange_everything);
}

Test(hierarchical, only_one_rank_of_a_machine_joins_the_network)
{
    need_gloo();
    succeeds("abab", "auto", do_nothing);
    for (int32_t rank = 0; rank < 4; rank++) {
        const rank_client *client = &test_ranks[rank].client;
        cr_expect_str_eq(test_ranks[rank].collective, "gloo");
        static const char *const keys[] = {" machine0/control leaders/0-1 leaders/1-0",
                                           " machine1/control leaders/1-0 leaders/0-1",
                                           " machine0/control", " machine1/control"};
        cr_expect_str_eq(client->keys, keys[rank]);
    }
}

/* In floats, (1e8 + 1) - 1e8 + 1 is 1 from left to right; other orders give 0 or 2. */
static levin_status sum_unlike_sizes(rank_client *client, levin_error *error)
{
    static const float terms[] = {1e8F, 1, -1e8F, 1};
    static const int64_t counts[] = {4, 1000, 5000};
    float own[5000], *allocated = NULL;
    LEVIN_TRY(client->table->allocate(client->table, sizeof own, (void **)&allocated, error));
    for (size_t turn = 0; turn < 2 * LEVIN_COUNT(counts); turn++) {
        float *numbers = turn % 2 ? own : allocated;
        const int64_t count = counts[turn / 2];
        for (int64_t index = 0; index < count; index++)
            numbers[index] = terms[client->run.rank];
        LEVIN_TRY(levin_group_exchange(client->table, LEVIN_ALL_REDUCE, LEVIN_F32, numbers, count,
                                       error));
        for (int64_t index = 0; index < count; index++)
            REQUIRE(numbers[index] == 1);
    }
    return LEVIN_OK;
}

Test(shm, sums_in_rank_order_whatever_the_size_and_memory)
{
    succeeds("aaaa", "shm", sum_unlike_sizes);
}

static levin_status allocate_unlike_sizes(rank_client *client, levin_error *error)
{
    const uint64_t size = client->run.rank == 0 ? 5 : (3 << 20) + 5;
    uint8_t *memory = NULL;
    LEVIN_TRY(client->table->allocate(client->table, size, (void **)&memory, error));
    REQUIRE((uintptr_t)memory % 64 == 0);
    for (uint64_t index = 0; index < size; index++)
        REQUIRE(memory[index] == 0);
    memset(memory, 1 + client->run.rank, size);
    float barrier = 0;
    LEVIN_TRY(levin_group_exchange(client->table, LEVIN_ALL_REDUCE, LEVIN_F32, &barrier, 1, error));
    REQUIRE(memory[0] == 1 + client->run.rank && memory[size - 1] == 1 + client->run.rank);
    return exchange_everything(client, error);
}

static int count_descriptors(void)
{
    DIR *folder = opendir("/proc/self/fd");
    int count = 0;
    while (folder && readdir(folder))
        count++;
    if (folder)
        closedir(folder);
    return count;
}

Test(shm, gives_each_rank_zeroed_memory_of_its_own_and_leaves_nothing_behind)
{
    const int before = count_descriptors();
    succeeds("aaa", "shm", allocate_unlike_sizes);
    cr_expect_eq(count_descriptors(), before);
    FILE *maps = fopen("/proc/self/maps", "r");
    cr_assert_not_null(maps);
    for (char line[PATH_MAX]; fgets(line, sizeof line, maps);)
        cr_expect_null(strstr(line, "levin-shm"), "%s", line);
    (void)fclose(maps);
}

Test(shm, works_under_a_limit_on_file_sizes)
{
    cr_assert_eq(setrlimit(RLIMIT_FSIZE, &(struct rlimit){4096, 4096}), 0);
    succeeds("aa", "shm", allocate_unlike_sizes);
}

static levin_status start_thousands(rank_client *client, levin_error *error)
{
    enum { COUNT = 1500 };
    double numbers[COUNT];
    uint64_t ticket = 0;
    for (int index = 0; index < COUNT; index++) {
        numbers[index] = index + client->run.rank;
        const levin_exchange sum = {sizeof sum, LEVIN_ALL_REDUCE, LEVIN_F64, 0, &numbers[index], 1};
        LEVIN_TRY(client->table->start(client->table, &sum, &ticket, error));
        REQUIRE(ticket == (uint64_t)index + 1);
    }
    LEVIN_TRY(client->table->wait(client->table, ticket, error));
    for (int index = 0; index < COUNT; index++)
        REQUIRE(numbers[index] == 2 * index + 1);
    REQUIRE(client->exchanges == COUNT);
    return LEVIN_OK;
}

Test(group, any_number_of_exchanges_may_be_outstanding)
{
    succeeds("aa", "shm", start_thousands);
    need_gloo();
    succeeds("ab", "gloo", start_thousands);
}

static levin_status start_and_linger(rank_client *client, levin_error *error)
{
    float number = 1;
    const levin_exchange sum = {sizeof sum, LEVIN_ALL_REDUCE, LEVIN_F32, 0, &number, 1};
    uint64_t ticket = 0;
    client->run.tracing = 1;
    LEVIN_TRY(client->table->start(client->table, &sum, &ticket, error));
    const int local = (client->table->flags & LEVIN_COLLECTIVE_LOCAL) != 0;
    for (int turn = 0; !local && client->background_spans == 0 && turn < 60000; turn++)
        clock_sleep(0.001);
    const int early = client->exchanges;
    LEVIN_TRY(client->table->wait(client->table, ticket, error));
    REQUIRE(number == 2 && early == !local && client->background_spans == !local);
    return LEVIN_OK;
}

Test(group, a_network_exchanges_in_the_background_and_a_machine_at_the_wait)
{
    succeeds("aa", "shm", start_and_linger);
    need_gloo();
    succeeds("ab", "gloo", start_and_linger);
}

static levin_status gather_and_broadcast(rank_client *client, levin_error *error)
{
    static const size_t sizes[] = {3, 0, 1500001};
    buffer bytes = {0};
    levin_status status = LEVIN_OK;
    for (size_t index = 0; status == LEVIN_OK && index < sizes[client->run.rank]; index++)
        status = buffer_append(&bytes, &(char){(char)(index % 113 + client->run.rank)}, 1, error);
    const levin_bytes *all = NULL;
    if (status == LEVIN_OK)
        status =
            process_group_gather(client->group, (levin_bytes){bytes.data, bytes.size}, &all, error);
    size_t wrong = (all != NULL) != (client->run.rank == 0);
    for (size_t rank = 0; all && rank < 3; rank++) {
        wrong += all[rank].size != sizes[rank];
        for (size_t index = 0; index < all[rank].size; index++)
            wrong += ((const char *)all[rank].data)[index] != (char)(index % 113 + rank);
    }
    if (status == LEVIN_OK && all)
        status = buffer_append(&bytes, all[2].data, all[2].size, error);
    if (status == LEVIN_OK)
        status = process_group_broadcast(client->group, &bytes, error);
    wrong += bytes.size != sizes[0] + sizes[2];
    for (size_t index = 3; index < bytes.size; index++)
        wrong += bytes.data[index] != (char)((index - 3) % 113 + 2);
    buffer_free(&bytes);
    LEVIN_TRY(status);
    REQUIRE(wrong == 0);
    return LEVIN_OK;
}

Test(group, gathers_and_broadcasts_bytes_of_any_length)
{
    succeeds("aaa", "shm", gather_and_broadcast);
}

Test(group, auto_takes_shm_on_one_machine_and_gloo_on_two)
{
    succeeds("aa", "auto", do_nothing);
    cr_expect_str_eq(test_ranks[0].collective, "shm");
    need_gloo();
    succeeds("ab", "auto", do_nothing);
    cr_expect_str_eq(test_ranks[0].collective, "gloo");
}

Test(group, a_collective_that_does_not_suit_is_refused_with_the_reason)
{
    first_rank_fails(&(test_job){"ab", "shm"}, do_nothing, LEVIN_INVALID, "on several machines");
    first_rank_fails(&(test_job){"aa", "shm", .on_device = 1}, do_nothing, LEVIN_INVALID,
                     "exchanges host memory, but this accelerator computes in device memory");
    first_rank_fails(&(test_job){"aa", "smh"}, do_nothing, LEVIN_INVALID, "shm");
}

static levin_status scatter_unevenly(rank_client *client, levin_error *error)
{
    float numbers[3] = {0};
    return levin_group_exchange(client->table, LEVIN_REDUCE_SCATTER, LEVIN_F32, numbers, 3, error);
}

static levin_status disagree(rank_client *client, levin_error *error)
{
    float numbers[2] = {0};
    return levin_group_exchange(client->table, LEVIN_ALL_REDUCE, LEVIN_F32, numbers,
                                1 + client->run.rank, error);
}

Test(group, a_wrong_exchange_is_an_error_and_not_a_hang)
{
    first_rank_fails(&(test_job){"aa", "shm"}, scatter_unevenly, LEVIN_FAILED, "not a multiple");
    first_rank_fails(&(test_job){"aa", "shm"}, disagree, LEVIN_FAILED, "out of step");
}

static levin_status sum_without_the_last(rank_client *client, levin_error *error)
{
    float number = 1;
    if (client->run.rank == client->run.world_size - 1)
        return LEVIN_OK;
    return levin_group_exchange(client->table, LEVIN_ALL_REDUCE, LEVIN_F32, &number, 1, error);
}

static levin_status wait_in_vain(rank_client *client, levin_error *error)
{
    client->run.timeout = 0.1;
    const levin_status status = sum_without_the_last(client, error);
    levin_error again;
    REQUIRE(sum_without_the_last(client, &again) == status);
    return status;
}

static levin_status lose_the_job(rank_client *client, levin_error *error)
{
    if (client->run.rank == client->run.world_size - 1) {
        clock_sleep(0.05);
        client->test_job->lost = 1;
    }
    return sum_without_the_last(client, error);
}

Test(shm, a_wait_ends_at_the_timeout_or_when_the_job_is_lost, .timeout = 30)
{
    first_rank_fails(&(test_job){"aaa", "shm"}, wait_in_vain, LEVIN_TIMEOUT, "rank 2 did not join");
    first_rank_fails(&(test_job){"aa", "shm"}, lose_the_job, LEVIN_ABORTED, "the job is lost");
}

Test(gloo, a_wait_ends_at_the_timeout_or_when_the_job_is_lost, .timeout = 30)
{
    need_gloo();
    first_rank_fails(&(test_job){"ab", "gloo"}, wait_in_vain, LEVIN_TIMEOUT, "within 0.1 s");
    first_rank_fails(&(test_job){"ab", "gloo"}, lose_the_job, LEVIN_ABORTED, "the job is lost");
    first_rank_fails(&(test_job){"aabb", "gloo"}, lose_the_job, LEVIN_ABORTED, "the job is lost");
}

static levin_status fail_during_an_exchange(rank_client *client, levin_error *error)
{
    if (client->run.rank != 0)
        return LEVIN_OK;
    float number = 1;
    const levin_exchange sum = {sizeof sum, LEVIN_ALL_REDUCE, LEVIN_F32, 0, &number, 1};
    uint64_t ticket = 0;
    LEVIN_TRY(client->table->start(client->table, &sum, &ticket, error));
    while (client->exchanges == 0)
        clock_sleep(0.001);
    process_group_stop(client->group, 1);
    return client->table->wait(client->table, ticket, error);
}

Test(group, stopping_interrupts_the_background_exchange, .timeout = 30)
{
    need_gloo();
    first_rank_fails(&(test_job){"ab", "gloo"}, fail_during_an_exchange, LEVIN_ABORTED, "");
    first_rank_fails(&(test_job){"aab", "gloo"}, fail_during_an_exchange, LEVIN_ABORTED, "");
}
