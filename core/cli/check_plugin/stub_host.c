/* The host's services for a plugin that is checked outside a run, and the plugins that it needs
 * beside it. */
#include "core/cli/check_plugin/check.h"
#include "core/data/fields.h"

#include <string.h>

static void say(const levin_host *host, int32_t level, const char *text)
{
    (void)host, (void)level, (void)text;
}

static levin_status check_job(const levin_host *host, levin_error *error)
{
    if (check_job_aborted(host_owner(host)))
        return levin_fail(error, LEVIN_ABORTED, "the job was lost.");
    return LEVIN_OK;
}

static void trace(const levin_host *host, const levin_span *span)
{
    (void)host, (void)span;
}

static levin_status log_metric(const levin_host *host, const char *name, double sum, double weight,
                               levin_error *error)
{
    (void)host, (void)name, (void)sum, (void)weight, (void)error;
    return LEVIN_OK;
}

static int32_t metric(const levin_host *host, const char *name, double *value)
{
    (void)host, (void)name, (void)value;
    return 0;
}

static void request(const levin_host *host, int32_t requests)
{
    (void)host, (void)requests;
}

static levin_status save_as(const levin_host *host, const char *name, levin_error *error)
{
    (void)host, (void)name, (void)error;
    return LEVIN_OK;
}

static levin_status gather(const levin_host *host, levin_bytes mine, const levin_bytes **all,
                           levin_error *error)
{
    (void)host, (void)error;
    levin_bytes *only = check_alloc(sizeof *only + mine.size);
    if (mine.size > 0)
        memcpy(only + 1, mine.data, mine.size);
    *only = (levin_bytes){only + 1, mine.size};
    *all = only;
    return LEVIN_OK;
}

static levin_status share(const levin_host *host, const char *key, uint64_t size, levin_fill fill,
                          void *context, const void **memory, levin_error *error)
{
    (void)host, (void)key;
    void *filled = check_alloc(size);
    *memory = filled;
    return fill(context, filled, size, error);
}

static levin_status read_tensor(const levin_host *host, const char *name, float *values,
                                int64_t count, levin_error *error)
{
    (void)host, (void)values, (void)count;
    return levin_fail(error, LEVIN_FAILED, "it asks for %s outside an event of a run.", name);
}

static levin_status write_tensor(const levin_host *host, const char *name, const float *values,
                                 int64_t count, levin_error *error)
{
    (void)values;
    return read_tensor(host, name, NULL, count, error);
}

static levin_status set_learning_rate(const levin_host *host, double rate, levin_error *error)
{
    (void)host, (void)rate;
    return levin_fail(error, LEVIN_FAILED, "it sets the learning rate outside a step.");
}

void check_init_host(check_env *self)
{
    self->run = (levin_run){.struct_size = sizeof self->run,
                            .command = LEVIN_COMMAND_FIT,
                            .threads = 1,
                            .crowded = 1,
                            .has_loggers = 1,
                            .timeout = self->time_limit,
                            .accelerator = "cpu",
                            .directory = self->folder};
    self->context.owner = self;
    self->context.services = (levin_host){.run = &self->run,
                                          .say = say,
                                          .check = check_job,
                                          .trace = trace,
                                          .log = log_metric,
                                          .metric = metric,
                                          .request = request,
                                          .save_as = save_as,
                                          .gather = gather,
                                          .share = share,
                                          .read_tensor = read_tensor,
                                          .write_tensor = write_tensor,
                                          .set_learning_rate = set_learning_rate};
}

levin_status check_create(check_env *self, instance **created, levin_error *error)
{
    return instance_create(&self->context, self->entry, created, error);
}

levin_status check_open_cpu(check_env *self, instance **cpu, device *opened, levin_error *error)
{
    LEVIN_TRY(instance_open(&self->context, LEVIN_KIND_ACCELERATOR, "cpu", cpu, error));
    return device_open(opened, *cpu, error);
}

static levin_status recognises(instance *candidate, void *path, levin_error *error)
{
    const levin_data *table = candidate->table;
    if (table->recognise && table->recognise(candidate->self, path))
        return LEVIN_OK;
    return levin_fail(error, LEVIN_UNSUPPORTED, "%s is not in its format", (const char *)path);
}

levin_status check_open_data(check_env *self, int64_t context, int takes_fields, instance **data,
                             levin_dataset *set, levin_error *error)
{
    const char *named = options_get(self->context.options, "data")->text;
    plugin_entry *entry = registry_lookup(self->context.plugins, LEVIN_KIND_DATA, named);
    if (!*data)
        LEVIN_TRY(entry ? instance_create(&self->context, entry, data, error)
                        : instance_choose(&self->context, LEVIN_KIND_DATA, recognises,
                                          (void *)named, data, error));
    const levin_value *tokenizer = options_get(self->context.options, "tokenizer");
    if (tokenizer->text && !self->tokenizer.plugin)
        LEVIN_TRY(tokenizer_open_named(&self->tokenizer, tokenizer, &self->context, error));
    const levin_data_request wanted = {.struct_size = sizeof wanted,
                                       .part = LEVIN_PART_TRAIN,
                                       .path = entry ? NULL : named,
                                       .context = context,
                                       .takes_fields = takes_fields,
                                       .tokenizer = tokenizer_lend(&self->tokenizer)};
    *set = (levin_dataset){.struct_size = sizeof *set};
    LEVIN_TRY(((const levin_data *)(*data)->table)->open((*data)->self, &wanted, set, error));
    return fields_check(*data, set, named, error);
}
