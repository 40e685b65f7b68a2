/* Opens the parts of the data that a command needs. */
#include "core/trainer/session.h"
#include "core/trainer/settings.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

static const char *const PART_NAMES[] = {"training", "validation", "test", "input"};
static const char *const PART_OPTIONS[] = {"data", "val-data", "test-data", "data"};

/* The part that the command is about. One that only needs a model takes its shapes from training.
 */
static int32_t main_part(const session *self)
{
    switch (self->run.command) {
    case LEVIN_COMMAND_VALIDATE:
        return LEVIN_PART_VALIDATION;
    case LEVIN_COMMAND_TEST:
        return LEVIN_PART_TEST;
    case LEVIN_COMMAND_PREDICT:
        return session_option(self, "prompt")->text ? LEVIN_PART_TRAIN : LEVIN_PART_PREDICT;
    default:
        return LEVIN_PART_TRAIN;
    }
}

int session_reads_data(const session *self)
{
    return session_trains(self) || main_part(self) != LEVIN_PART_TRAIN || !self->call->checkpoint;
}

static int same_shape(const levin_tensor *a, const levin_tensor *b)
{
    return a->type == b->type && a->rank == b->rank &&
           memcmp(a->shape, b->shape, (size_t)a->rank * sizeof *a->shape) == 0;
}

/* A plugin says more exactly what is wrong, but a model must be safe from one that does not. */
static levin_status check_fit(const session *self, int32_t part, const levin_schema *found,
                              const char *name, levin_error *error)
{
    const int has_targets = found->target.type != 0;
    if (part != LEVIN_PART_PREDICT && !has_targets)
        return levin_fail(error, LEVIN_INVALID, "%s has no targets.", name);
    if (!self->network)
        return LEVIN_OK;
    const levin_schema *wanted = network_schema(self->network);
    const char *fault = NULL;
    if (!same_shape(&found->input, &wanted->input) || found->vocabulary > wanted->vocabulary)
        fault = "inputs";
    else if (part != LEVIN_PART_PREDICT &&
             (!same_shape(&found->target, &wanted->target) || found->classes > wanted->classes))
        fault = "targets";
    if (!fault)
        return LEVIN_OK;
    return levin_fail(error, LEVIN_INVALID,
                      "the %s %s in %s differ in type, shape or range from those that the model "
                      "was built for.",
                      PART_NAMES[part], fault, name);
}

static levin_status open_part(session *self, int32_t part, int required, levin_error *error)
{
    const char *own =
        part == LEVIN_PART_TRAIN ? NULL : session_option(self, PART_OPTIONS[part])->text;
    const char *name = own ? own : session_option(self, "data")->text;
    const instance *data =
        part != LEVIN_PART_TRAIN && self->data[part] ? self->data[part] : self->data[0];
    const levin_model *model = self->model->table;
    const levin_data_request request = {
        .struct_size = sizeof request,
        .part = part,
        .path = registry_lookup(self->context.plugins, LEVIN_KIND_DATA, name) ? NULL : name,
        .any_part = own || (required && part != LEVIN_PART_TRAIN),
        .context = model->context ? model->context(self->model->self) : 0,
        .expected = self->network ? network_schema(self->network) : NULL,
    };
    subset *opened = &self->parts[part];
    *opened = (subset){.data = data, .set = {.struct_size = sizeof opened->set}};
    LEVIN_TRY(((const levin_data *)data->table)->open(data->self, &request, &opened->set, error));
    opened->count = opened->set.count;
    if (opened->count > 0)
        return check_fit(self, part, &opened->set.schema, name, error);
    if (required || own)
        return levin_fail(error, LEVIN_INVALID, "%s has no %s samples.", name, PART_NAMES[part]);
    return LEVIN_OK;
}

/* Files are often sorted by class, so a shuffled run holds out a random part, and not the tail. */
static levin_status split(session *self, levin_error *error)
{
    subset *train = &self->parts[LEVIN_PART_TRAIN];
    int64_t held = 0;
    LEVIN_TRY(settings_portion(self->context.options, "val-split", train->count, &held, error));
    if (held >= train->count)
        return levin_fail(error, LEVIN_INVALID,
                          "--val-split=%s leaves none of the %" PRId64 " samples to train on.",
                          session_option(self, "val-split")->text, train->count);
    train->scattered = (int)session_option(self, "shuffle")->integer;
    train->count -= held;
    subset *validation = &self->parts[LEVIN_PART_VALIDATION];
    *validation = *train;
    validation->first = train->count;
    validation->count = held;
    return LEVIN_OK;
}

static levin_status open_validation(session *self, int required, levin_error *error)
{
    const levin_value *share = session_option(self, "val-split");
    const levin_value *other = session_option(self, "val-data");
    if (share->real > 0 && other->text && share->source == other->source)
        return levin_fail(error, LEVIN_INVALID, "give --val-split or --val-data, not both.");
    if (share->real > 0 && other->text && session_trains(self))
        return levin_fail(error, LEVIN_INVALID,
                          "the checkpoint validates on --val-split=%s. To use --val-data instead, "
                          "and train on the held-out samples too, add --val-split=0.",
                          share->text);
    if (share->real == 0 || other->text)
        return open_part(self, LEVIN_PART_VALIDATION, required, error);

    const subset *train = &self->parts[LEVIN_PART_TRAIN];
    if (train->count == 0)
        LEVIN_TRY(open_part(self, LEVIN_PART_TRAIN, 0, error));
    /* A checkpoint's split is of the data that it was trained on, not of a new file. */
    snapshot_data trained = {.fingerprint = train->set.fingerprint};
    if (share->source == LEVIN_FROM_CHECKPOINT && !session_trains(self))
        LEVIN_TRY(snapshot_read_data(self->call->checkpoint, &trained, error));
    if (train->count == 0 || trained.fingerprint != train->set.fingerprint)
        return open_part(self, LEVIN_PART_VALIDATION, required, error);
    if (self->call->resplit && !session_trains(self))
        return levin_fail(error, LEVIN_INVALID,
                          "another --%s than the checkpoint's would make --val-split hold out "
                          "samples that were trained on. Drop the option.",
                          self->call->resplit);
    return split(self, error);
}

levin_status session_open_main_data(session *self, levin_error *error)
{
    if (!session_reads_data(self))
        return LEVIN_OK;
    const int32_t part = main_part(self);
    LEVIN_TRY(part == LEVIN_PART_VALIDATION ? open_validation(self, 1, error)
                                            : open_part(self, part, 1, error));
    if (!self->network)
        self->schema = self->parts[part].set.schema;
    return LEVIN_OK;
}

levin_status session_open_other_data(session *self, levin_error *error)
{
    if (!session_trains(self))
        return LEVIN_OK;
    LEVIN_TRY(open_validation(self, 0, error));
    return open_part(self, LEVIN_PART_TEST, 0, error);
}
