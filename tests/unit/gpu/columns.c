#include "plugins/callbacks/gpu_stats_monitor/columns.h"

#include <criterion/criterion.h>
#include <string.h>

static levin_status note(const levin_host *host, const char *name, double sum, double weight,
                         levin_error *error)
{
    (void)error;
    char *text = host->user;
    (void)sprintf(text + strlen(text), "%s=%g/%g\n", name, sum, weight);
    return LEVIN_OK;
}

static void expect(const gpu_readings *table, int32_t node, const char *logged)
{
    char text[512] = "";
    const levin_run run = {.node_rank = node};
    const levin_host host = {.user = text, .run = &run, .log = note};
    levin_error error;
    cr_assert_eq(gpu_readings_log(table, &host, &error), LEVIN_OK);
    cr_assert_str_eq(text, logged);
}

static const unsigned ids[] = {1, 2};
static const gpu_key keys[] = {{"gpu", "a"}, {"memory", "b"}};

Test(gpu_stats, each_gpu_has_a_column_for_each_key)
{
    expect(&(gpu_readings){ids, keys, (double[]){3, 4, 5, 6, 7}, 2, 2, 3}, 0,
           "gpu_id: 1/gpu (a)=3/1\ngpu_id: 1/memory (b)=4/1\n"
           "gpu_id: 2/gpu (a)=6/1\ngpu_id: 2/memory (b)=7/1\n");
}

Test(gpu_stats, a_missing_value_has_no_weight_and_later_machines_have_their_own_columns)
{
    expect(&(gpu_readings){ids, keys, (double[]){NAN}, 1, 1, 1}, 2,
           "node: 2/gpu_id: 1/gpu (a)=0/0\n");
}
