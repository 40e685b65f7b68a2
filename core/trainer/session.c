/* A session's beginning and end. */
#include "core/trainer/session.h"

#include <levin/trainer.h>
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

levin_status session_create(session *self, call *parent, const options *from, levin_error *error)
{
    self->call = parent;
    self->lock = -1;
    self->saved_step = -1;
    self->position = (progress){.loss = NAN, .validated_step = -1};
    /* Until the layout is known, the rank only decides who may speak. */
    self->run = (levin_run){.struct_size = sizeof self->run,
                            .command = parent->command,
                            .rank = !levin_is_rank_zero(),
                            .world_size = 1,
                            .local_size = 1,
                            .threads = 1};
    pthread_mutex_init(&self->span_lock, NULL);
    self->context.plugins = parent->plugins;
    session_offer_services(self);
    return options_copy(from, &self->context.options, error);
}

static void drop(instance **plugin)
{
    instance_destroy(*plugin);
    *plugin = NULL;
}

/* Whatever may hold the accelerator's memory goes before the accelerator. */
void session_leave(session *self, int failed)
{
    process_group_stop(self->device.ranks, failed);
    while (self->observer_count > 0)
        drop(&self->observers[--self->observer_count]);
    drop(&self->strategy);
    drop(&self->optimizer);
    if (self->network)
        network_destroy(self->network);
    self->network = NULL;
    drop(&self->model);
    tally_close(&self->tally);
    process_group_close(self->device.ranks);
    self->device.ranks = NULL;
    drop(&self->accelerator);
    for (int part = 0; part < PART_COUNT; part++)
        drop(&self->data[part]);
    if (self->lock >= 0)
        close(self->lock);
    self->lock = -1;
    self->me = NULL;
}

void session_destroy(session *self)
{
    if (!self->call)
        return;
    session_leave(self, 1);
    free(self->specs);
    weight_source_free(&self->weights);
    metrics_free(&self->pending);
    metrics_free(&self->latest);
    buffer_free(&self->save_names);
    buffer_free(&self->answer);
    buffer_free(&self->own_copy);
    pthread_mutex_destroy(&self->span_lock);
    if (self->context.options)
        options_destroy(self->context.options);
}
