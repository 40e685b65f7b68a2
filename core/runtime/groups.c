/* Storage groups: the flat runs of floats that a strategy holds, and knows as units.
 *
 * A strategy keeps a gradient and optimizer state for all of a trainable run. So a unit of the
 * model that mixes many frozen weights with trainable ones, as under LoRA, becomes two groups, the
 * frozen one first. Any other unit is one group. In a frozen group, bf16 weights lie two to a
 * float.
 *
 * Under autocast, a group that is nearly all matrices is *rounded*: the strategy keeps a bf16 copy
 * for the programs to read, and gathers only that. Its few parameters that are read in fp32, such
 * as the norms', move to a group of their own, which comes first and stays entered. */
#include "core/runtime/state.h"

#include <stdlib.h>

/* Fewer frozen weights are not worth a collective operation of their own. */
enum { LEAST_SEPARATE = 1024 };
/* A rounded group has at least this many rounded weights for each one that it moves out. */
enum { LEAST_ROUNDED_SHARE = 16 };

typedef struct unit_census {
    int64_t frozen;
    bool trains;
} unit_census;

typedef struct group_census {
    int64_t rounded, others;
    bool has_bf16;
} group_census;

static bool is_frozen(const model_parameter *parameter)
{
    return parameter->spec.flags & LEVIN_PARAMETER_FROZEN;
}

static bool is_split(const unit_census *census)
{
    return census->trains && census->frozen >= LEAST_SEPARATE;
}

static void list_groups(network *self, unit_census *census)
{
    model_spec *spec = &self->source.spec;
    for (const model_parameter *each = spec->parameters;
         each < spec->parameters + spec->parameter_count; each++) {
        census[each->unit].frozen += is_frozen(each) ? each->count : 0;
        census[each->unit].trains |= !is_frozen(each);
    }
    spec->group_count = 0;
    for (uint32_t unit = 0; unit < spec->unit_count; unit++) {
        spec->group_count += 1 + is_split(&census[unit]);
        self->last_groups[unit] = spec->group_count - 1;
    }
    for (uint32_t unit = 0; unit < spec->unit_count; unit++) {
        levin_unit *last = &spec->groups[self->last_groups[unit]];
        const levin_unit frozen = {spec->units[unit].name, 0,
                                   self->last_groups[spec->units[unit].last_user]};
        last[-is_split(&census[unit])] = *last = frozen;
        last->trainable = census[unit].trains;
    }
}

static void assign_parameters(network *self, const unit_census *census)
{
    model_spec *spec = &self->source.spec;
    for (model_parameter *each = spec->parameters; each < spec->parameters + spec->parameter_count;
         each++) {
        each->group =
            self->last_groups[each->unit] - (is_frozen(each) && is_split(&census[each->unit]));
        const levin_unit *group = &spec->groups[each->group];
        each->type = each->fits_bf16 && (!group->trainable || self->use.mode > LEVIN_PASS_TRAIN)
                         ? LEVIN_BF16
                         : LEVIN_F32;
    }
}

static void insert_first_group(network *self)
{
    model_spec *spec = &self->source.spec;
    for (uint32_t group = spec->group_count; group > 0; group--) {
        spec->groups[group] = spec->groups[group - 1];
        spec->groups[group].last_user++;
        spec->rounded_groups[group] = spec->rounded_groups[group - 1];
    }
    spec->groups[0] = (levin_unit){"fp32 parameters", .last_user = spec->group_count++};
    spec->rounded_groups[0] = false;
    for (uint32_t unit = 0; unit < spec->unit_count; unit++)
        self->last_groups[unit]++;
    for (model_parameter *each = spec->parameters; each < spec->parameters + spec->parameter_count;
         each++) {
        const bool moves = spec->rounded_groups[++each->group] && !each->is_rounded;
        each->group = moves ? 0 : each->group;
        spec->groups[0].trainable |= moves && !is_frozen(each);
    }
}

/* `census` is by group. */
static void round_groups(network *self, group_census *census)
{
    model_spec *spec = &self->source.spec;
    for (const model_parameter *each = spec->parameters;
         each < spec->parameters + spec->parameter_count; each++) {
        *(each->is_rounded ? &census[each->group].rounded : &census[each->group].others) +=
            each->count;
        census[each->group].has_bf16 |= each->type == LEVIN_BF16;
    }
    bool moves = false;
    for (uint32_t group = 0; group < spec->group_count; group++) {
        const group_census *own = &census[group];
        spec->rounded_groups[group] =
            own->rounded > 0 && !own->has_bf16 && own->others <= own->rounded / LEAST_ROUNDED_SHARE;
        moves |= spec->rounded_groups[group] && own->others > 0;
    }
    if (moves)
        insert_first_group(self);
}

static void place_parameters(model_spec *spec)
{
    for (model_parameter *each = spec->parameters; each < spec->parameters + spec->parameter_count;
         each++) {
        levin_unit *group = &spec->groups[each->group];
        each->offset = group->count;
        group->count += (each->count * levin_type_size(each->type) + 63) / 64 * 16;
        spec->first_members[each->group]++;
    }
    for (uint32_t group = 0; group < spec->group_count; group++)
        spec->first_members[group + 1] += spec->first_members[group];
    for (uint32_t i = spec->parameter_count; i-- > 0;)
        spec->members[--spec->first_members[spec->parameters[i].group]] = i;
}

void network_free_groups(network *self)
{
    model_spec *spec = &self->source.spec;
    free(spec->groups);
    free(spec->rounded_groups);
    free(spec->members);
    free(spec->first_members);
    free(self->last_groups);
    free(self->visits);
    free(self->weights);
    free(self->gradients);
}

levin_status network_form_groups(network *self, levin_error *error)
{
    model_spec *spec = &self->source.spec;
    const size_t most = 2 * (size_t)spec->unit_count + 1, parameters = spec->parameter_count + 1;
    network_free_groups(self);
    spec->groups = calloc(most, sizeof *spec->groups);
    spec->rounded_groups = calloc(most, sizeof *spec->rounded_groups);
    spec->members = calloc(parameters, sizeof *spec->members);
    spec->first_members = calloc(most + 1, sizeof *spec->first_members);
    self->last_groups = calloc(spec->unit_count, sizeof *self->last_groups);
    self->visits = calloc(most, sizeof *self->visits);
    self->weights = calloc(parameters, sizeof *self->weights);
    self->gradients = calloc(parameters, sizeof *self->gradients);
    unit_census *census = calloc(spec->unit_count, sizeof *census);
    group_census *by_group = calloc(most, sizeof *by_group);
    const bool allocated = spec->groups && spec->rounded_groups && by_group && spec->members &&
                           spec->first_members && self->last_groups && self->visits &&
                           self->weights && self->gradients && census;
    if (allocated) {
        list_groups(self, census);
        assign_parameters(self, census);
        round_groups(self, by_group);
        place_parameters(spec);
    }
    free(by_group);
    free(census);
    return allocated ? LEVIN_OK : out_of_memory(error);
}
