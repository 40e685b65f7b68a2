/* Loggers and callbacks must accept every record and event that a run can send. */
#include "core/cli/check_plugin/check.h"

#include <levin/callback.h>
#include <levin/logger.h>
#include <math.h>

static levin_status takes_any_record(check_env *self, levin_error *error)
{
    static const levin_metric metrics[] = {{"train_loss", 0.5, 1},
                                           {"%s%n, \"odd\"\n", NAN, 1},
                                           {"../../größe", -INFINITY, 1},
                                           {"=1+1", 1e300, 1},
                                           {"unmeasured", NAN, 0}};
    static const levin_hyperparameter hyperparameters[] = {
        {"optimizer.lr", "1e-3", 1e-3}, {"data", "%s%n, \"größe\"\n", NAN}, {"freeze", "", NAN}};
    instance *logger = NULL;
    LEVIN_TRY(check_create(self, &logger, error));
    const levin_logger *table = logger->table;
    if (table->hyperparameters)
        LEVIN_TRY(table->hyperparameters(logger->self, hyperparameters,
                                         LEVIN_COUNT(hyperparameters), error));
    LEVIN_TRY(table->open(logger->self, error));
    for (uint32_t count = 1; count <= LEVIN_COUNT(metrics); count++) {
        const levin_record record = {sizeof record, count, metrics, self->run.step = count, 0};
        LEVIN_TRY(table->write(logger->self, &record, error));
    }
    if (table->flush)
        LEVIN_TRY(table->flush(logger->self, error));
    if (table->finish)
        table->finish(logger->self, 0);
    instance_destroy(logger);
    return LEVIN_OK;
}

static levin_status ignores_later_events(check_env *self, levin_error *error)
{
    const levin_event unknown = {.struct_size = sizeof unknown, .kind = 1000, .loss = NAN};
    instance *callback = NULL;
    LEVIN_TRY(check_create(self, &callback, error));
    return ((const levin_callback *)callback->table)->event(callback->self, &unknown, error);
}

#define TWO_RANKS "--strategy=ddp --devices=2 --log-every-n-steps=1 " SMALL_MLP
#define RESUMED "--log-every-n-steps=2 " SMALL_MLP

const check logger_checks[] = {
    {"takes new metrics at any time, odd names, and values that are not finite", takes_any_record},
    {"logs a run of two ranks", check_finishes, TWO_RANKS},
    {"logs a run that is stopped and resumed", check_resumes, RESUMED},
    {0},
};

const check callback_checks[] = {
    {"ignores an event that it does not know", ignores_later_events},
    {"watches a run of two ranks", check_finishes, TWO_RANKS},
    {"watches a run that is stopped and resumed", check_resumes, RESUMED},
    {"gives one process's weights when fully sharded", check_same_weights, SMALL_MLP,
     "--strategy=ddp_fully_sharded --devices=3"},
    {0},
};
