/* How the cpu accelerator behaves in a host process: memory, threads, forks and refusals. */
#include "plugins/accelerators/cpu/memory.h"
#include "sdk/support/files.h"
#include "tests/unit/cpu/harness.h"

#include <criterion/criterion.h>
#include <float.h>
#include <ftw.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define EXPECT_OK(cpu, call) cr_assert_eq(call, LEVIN_OK, "%s", (cpu)->error.message)

enum { COUNT = 200000 };
static float values[COUNT];
static harness cpu;

static void open_three_threads(void)
{
    EXPECT_OK(&cpu, harness_open(&cpu, "auto", 3));
}

static void close_plugin(void)
{
    harness_close(&cpu);
}

TestSuite(cpu_plugin, .init = open_three_threads, .fini = close_plugin);

static levin_status halve_all(float value)
{
    const levin_device device = {sizeof device, cpu.table, cpu.self};
    for (int i = 0; i < COUNT; i++)
        values[i] = value;
    return levin_device_scale_add(&device, 0, NULL, 0.5, values, COUNT, &cpu.error);
}

#if defined(__x86_64__) || defined(__aarch64__)
Test(cpu_plugin, every_thread_flushes_denormals_but_the_caller_keeps_its_own)
{
    EXPECT_OK(&cpu, halve_all(FLT_MIN));
    cr_assert(values[0] == 0 && values[COUNT / 2] == 0 && values[COUNT - 1] == 0);
    volatile float least = FLT_MIN;
    cr_assert_gt(least / 2, 0);
}
#endif

static void check_child_can_use_threads(void)
{
    const pid_t child = fork();
    if (child == 0) {
        alarm(60);
        const int works = harness_open(&cpu, "auto", 3) == LEVIN_OK && halve_all(4) == LEVIN_OK;
        _exit(works && values[COUNT - 1] == 2 ? 0 : 1);
    }
    int status = -1;
    cr_assert_eq(waitpid(child, &status, 0), child);
    cr_assert_eq(status, 0);
}

Test(cpu_plugin, a_forked_child_can_use_threads_after_its_parent_did)
{
    EXPECT_OK(&cpu, halve_all(1));
    EXPECT_OK(&cpu, cpu.table->before_fork(cpu.self, &cpu.error));
    check_child_can_use_threads();
    EXPECT_OK(&cpu, halve_all(1));
    harness_close(&cpu);
    check_child_can_use_threads();
}

Test(cpu_plugin, memory_is_zeroed_and_aligned_and_too_much_is_an_error)
{
    static const uint64_t sizes[] = {0, 1, 4097, 3000001, 3000001};
    void *memory = NULL;
    for (size_t i = 0; i < LEVIN_COUNT(sizes); i++) {
        cpu.table->release(cpu.self, LEVIN_MEMORY_DEVICE, memory);
        EXPECT_OK(&cpu, cpu.table->allocate(cpu.self, 0, sizes[i], &memory, &cpu.error));
        cr_assert_eq((uintptr_t)memory % 64, 0);
        char any = 0;
        for (uint64_t j = 0; j < sizes[i]; j++)
            any = (char)(any | ((char *)memory)[j]);
        cr_assert_eq(any, 0);
        memset(memory, 1, sizes[i]);
    }
    cr_assert_eq(cpu.table->allocate(cpu.self, 0, UINT64_MAX, &memory, &cpu.error),
                 LEVIN_NO_MEMORY);
}

Test(cpu_plugin, another_precision_is_refused)
{
    void *other = NULL;
    cpu.precision.text = "tf32";
    cr_assert_eq(cpu.plugin->create(&cpu.host, &other, &cpu.error), LEVIN_INVALID);
    cr_assert_not_null(strstr(cpu.error.message, "--precision=tf32"));
}

Test(cpu_plugin, unknown_operations_and_fusions_are_declined)
{
    levin_op ops[] = {{.code = 99},
                      {.code = -1},
                      convolution_of(image_of(1, 1, 9, 9), FLOATS(1, 1, 1, 1), 1, 0, 9),
                      convolution_of(image_of(1, 1, 9, 9), FLOATS(1, 1, 1, 1), 1, 0, 2)};
    ops[3].activation = LEVIN_OP_GELU;
    levin_op_needs needs = {sizeof needs};
    for (size_t i = 0; i < LEVIN_COUNT(ops); i++)
        cr_assert_eq(cpu.table->describe(cpu.self, &ops[i], &needs, &cpu.error), LEVIN_UNSUPPORTED);
}

Test(cpu_plugin, accuracy_takes_the_first_of_equal_scores_and_wild_labels_are_refused)
{
    float logits[] = {1, 5, 5, 1, 5, 5, 9, -INFINITY, 0};
    int32_t labels[] = {1, 2, 0};
    levin_totals totals = {0, 10, 20, 30};
    levin_op op = {.code = LEVIN_OP_CROSS_ENTROPY,
                   .inputs = {FLOATS(3, 3), SHAPED(LEVIN_I32, 3)},
                   .output = {&totals, LEVIN_F64, 1, {4}}};
    op.inputs[0].data = logits;
    op.inputs[1].data = labels;
    EXPECT_OK(&cpu, cpu.table->forward(cpu.self, NULL, &op, &cpu.error));
    cr_assert(totals.weight == 13 && totals.correct == 22 && totals.judged == 33);
    cr_assert_float_eq(totals.loss, 2 * log(2 + exp(-4)) + log(1 + exp(-9)), 1e-6);
    /* One NaN among the scores of a wrong class. */
    logits[8] = NAN;
    EXPECT_OK(&cpu, cpu.table->forward(cpu.self, NULL, &op, &cpu.error));
    cr_assert(isnan(totals.loss));
    labels[2] = 3;
    cr_assert_eq(cpu.table->forward(cpu.self, NULL, &op, &cpu.error), LEVIN_INVALID);
}

static void put(const char *root, const char *folder, const char *name, const char *text)
{
    char place[PATH_MAX], path[PATH_MAX];
    EXPECT_OK(&cpu, path_join(place, root, folder, &cpu.error));
    EXPECT_OK(&cpu, folder_make(place, &cpu.error));
    EXPECT_OK(&cpu, path_join(path, place, name, &cpu.error));
    EXPECT_OK(&cpu, file_replace(path, text, strlen(text), &cpu.error));
}

static int remove_one(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    (void)status, (void)type, (void)walk;
    return remove(path);
}

Test(cpu_plugin, capacity_is_the_least_that_the_machine_and_any_control_group_leave)
{
    cr_assert_gt(cpu.table->capacity(cpu.self), 0);
    char root[] = "/tmp/levin-capacity-XXXXXX";
    cr_assert_not_null(mkdtemp(root));
    cr_expect_eq(memory_capacity(root), 0);
    put(root, "proc", "meminfo", "MemTotal:  9000 kB\nMemAvailable:    8000 kB\n");
    put(root, "proc/self", "cgroup", "4:memory:/old\n0::/job/step\n");
    put(root, "sys/fs/cgroup/job/step", "memory.max", "max\n");
    cr_expect_eq(memory_capacity(root), 8000 * 1024);
    put(root, "sys/fs/cgroup/job", "memory.max", "5000\n");
    put(root, "sys/fs/cgroup/job", "memory.current", "3000\n");
    put(root, "sys/fs/cgroup/job", "memory.stat", "anon 1\ninactive_file 700\nactive_file 30\n");
    cr_expect_eq(memory_capacity(root), 2730);
    put(root, "sys/fs/cgroup/memory/old", "memory.limit_in_bytes", "1500\n");
    cr_expect_eq(memory_capacity(root), 1500);
    cr_assert_eq(nftw(root, remove_one, 8, FTW_DEPTH | FTW_PHYS), 0);
}
