#include "core/launch/placement.h"
#include "core/launch/machine.h"
#include "sdk/support/files.h"

#include <criterion/criterion.h>
#include <ftw.h>
#include <levin/trainer.h>
#include <stdlib.h>
#include <string.h>

static levin_run place(const levin_task *task, const char *devices, int32_t visible, int32_t index)
{
    const levin_value value = {.text = devices};
    const placement_request request = {LEVIN_LAUNCH_EXEC, "test", &value, NULL, NULL, visible, 1};
    placement layout;
    levin_error error;
    cr_assert_eq(placement_resolve(task, &request, &layout, &error), LEVIN_OK, "%s", error.message);
    levin_run run = {0};
    placement_fill_run(&layout, index, &run);
    return run;
}

Test(placement, a_lone_task_on_each_node_starts_the_listed_devices)
{
    const levin_task task = {
        .launched = 1, .rank = 2, .size = 3, .local_size = 1, .node_rank = 2, .node_count = 3};
    const levin_run run = place(&task, "3,1", 4, 1);
    cr_assert(run.rank == 5 && run.world_size == 6 && run.local_rank == 1 && run.local_size == 2);
    cr_assert_eq(run.device, 1);
    cr_assert_eq(place(&task, "3,1", 4, 0).device, 3);
    cr_assert_eq(place(&task, "3,", 4, 0).world_size, 3);
    cr_assert_eq(place(&task, "-1", 4, 0).world_size, 12);
}

Test(placement, a_task_that_sees_one_device_uses_device_zero)
{
    const levin_task task = {.launched = 1, .rank = 3, .size = 4, .local_rank = 3, .local_size = 4};
    cr_assert_eq(place(&task, NULL, 1, 0).device, 0);
    cr_assert_eq(place(&task, "4", 1, 0).device, 0);
    cr_assert_eq(place(&task, NULL, 4, 0).device, 3);
}

Test(placement, more_ranks_than_cores_get_a_thread_each_and_know_it)
{
    const levin_task task = {.size = 1, .local_size = 1};
    char devices[16];
    (void)snprintf(devices, sizeof devices, "%d", machine_cores() + 1);
    const levin_run run = place(&task, devices, 0, 0);
    cr_assert(run.threads == 1 && run.crowded);
}

static void put(const char *root, const char *folder, const char *name, const char *text)
{
    char parent[PATH_MAX];
    char path[PATH_MAX];
    levin_error error;
    cr_assert_eq(path_join(parent, root, folder, &error), LEVIN_OK);
    cr_assert_eq(folder_make(parent, &error), LEVIN_OK);
    cr_assert_eq(path_join(path, parent, name, &error), LEVIN_OK);
    cr_assert_eq(file_replace(path, text, strlen(text), &error), LEVIN_OK);
}

static int remove_one(const char *path, const struct stat *file, int kind, struct FTW *where)
{
    (void)file, (void)kind, (void)where;
    return remove(path);
}

Test(quota, is_the_tightest_on_the_way_to_the_root_in_either_version)
{
    char root[] = "/tmp/levin-quota-XXXXXX";
    cr_assert(mkdtemp(root));
    put(root, "proc/self", "cgroup", "0::/pod/task\n");
    put(root, "sys/fs/cgroup/pod/task", "cpu.max", "max 100000\n");
    cr_expect_eq(machine_quota(root), 0);
    put(root, "sys/fs/cgroup/pod", "cpu.max", "250000 100000\n");
    put(root, "sys/fs/cgroup", "cpu.max", "800000 100000\n");
    cr_expect_eq(machine_quota(root), 2.5);

    put(root, "proc/self", "cgroup", "4:cpuset:/\n3:cpu,cpuacct:/docker/unseen\n");
    put(root, "sys/fs/cgroup/cpu", "cpu.cfs_quota_us", "50000\n");
    put(root, "sys/fs/cgroup/cpu", "cpu.cfs_period_us", "100000\n");
    cr_expect_eq(machine_quota(root), 0.5);
    nftw(root, remove_one, 8, FTW_DEPTH | FTW_PHYS);
}

Test(rank_zero, follows_the_first_variable_that_is_set)
{
    static const char *const rising[] = {
        "LOCAL_RANK",           "JSM_NAMESPACE_RANK", "SLURM_PROCID", "PMI_RANK",
        "OMPI_COMM_WORLD_RANK", "HOROVOD_RANK",       "RANK",         "LEVIN_RANK"};
    clearenv();
    cr_assert(levin_is_rank_zero());
    for (size_t i = 0; i < LEVIN_COUNT(rising); i++) {
        setenv(rising[i], "0", 1);
        cr_assert(levin_is_rank_zero(), "%s", rising[i]);
        setenv(rising[i], "10", 1);
        cr_assert_not(levin_is_rank_zero(), "%s", rising[i]);
    }
    clearenv();
    setenv("PET_NODE_RANK", "1", 1);
    cr_assert_not(levin_is_rank_zero());
}
