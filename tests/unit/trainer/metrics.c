#include "core/trainer/metrics.h"

#include <criterion/criterion.h>
#include <math.h>

Test(metrics, a_value_is_the_sum_over_the_weight)
{
    metrics table = {0};
    levin_error error;
    double value = 0;
    cr_assert_eq(metrics_add(&table, "loss", 6, 2, &error), LEVIN_OK);
    cr_assert_eq(metrics_add(&table, "empty", 0, 0, &error), LEVIN_OK);
    cr_assert_eq(metrics_add(&table, "loss", 1, 2, &error), LEVIN_OK);
    cr_assert(metrics_value(&table, "loss", &value) && value == 1.75);
    cr_assert_not(metrics_value(&table, "empty", &value));
    cr_assert_not(metrics_value(&table, "other", &value));
    metrics_free(&table);
}

Test(metrics, names_that_would_spoil_a_log_are_refused)
{
    static const char *const names[] = {"", "step", "epoch", "caf\xe9"};
    metrics table = {0};
    levin_error error;
    for (size_t i = 0; i < LEVIN_COUNT(names); i++)
        cr_assert_eq(metrics_add(&table, names[i], 1, 1, &error), LEVIN_FAILED);
    cr_assert_eq(metrics_count(&table), 0);
}

Test(metrics, json_keeps_every_bit_and_what_is_not_finite)
{
    metrics before = {0};
    metrics after = {0};
    levin_error error;
    cr_assert_eq(metrics_add(&before, "third", 1.0 / 3, 0.1, &error), LEVIN_OK);
    cr_assert_eq(metrics_add(&before, "lost", NAN, 2, &error), LEVIN_OK);
    json_t *json = metrics_to_json(&before);
    char *text = json_dumps(json, 0);
    json_t *parsed = json_loads(text, 0, NULL);
    cr_assert_eq(metrics_from_json(&after, parsed, &error), LEVIN_OK);
    cr_assert(metrics_at(&after, 0)->sum == 1.0 / 3 && metrics_at(&after, 0)->weight == 0.1);
    cr_assert(isnan(metrics_at(&after, 1)->sum) && metrics_at(&after, 1)->weight == 2);
    json_decref(parsed);
    json_decref(json);
    free(text);
    metrics_free(&before);
    metrics_free(&after);
}
