#include "plugins/models/pt2/operators/operators.h"

const operator_family *const OPERATOR_FAMILIES[] = {
    &ARITHMETIC,  &ACTIVATIONS, &REDUCTIONS,     &SCANS,      &VIEWS,         &REARRANGING,
    &CREATION,    &RANDOMNESS,  &INDEXING,       &SUBSCRIPTS, &PRODUCTS,      &CONTRACTIONS,
    &CONVOLUTION, &POOLING,     &RESAMPLING,     &GRIDS,      &NORMALIZATION, &RECURRENT,
    &LOSSES,      &COMPLEX,     &PYTHON_NUMBERS, NULL};

static void index_rule(lowering *self, const operator_rule *rule)
{
    const levin_bytes pointer = {&rule, sizeof(void *)};
    for (const char *name = rule->names; *name; name += strspn(name, " ")) {
        const levin_bytes key = {name, strcspn(name, " ")};
        require_ok(self, table_set(&self->rules, key, pointer, &self->error));
        name += key.size;
    }
}

void index_rules(lowering *self)
{
    for (const operator_family *const *family = OPERATOR_FAMILIES; *family; family++)
        for (size_t i = 0; i < (*family)->count; i++)
            index_rule(self, &(*family)->rules[i]);
}

static const operator_rule *rule_named(const lowering *self, const char *name, size_t length)
{
    const levin_bytes *found = table_get(&self->rules, (levin_bytes){name, length});
    const operator_rule *rule = NULL;
    if (found)
        memcpy(&rule, found->data, sizeof(void *));
    return rule;
}

const operator_rule *find_rule(const lowering *self, const char *target, int *in_place)
{
    if (strncmp(target, "aten.", strlen("aten.")) != 0)
        return strchr(target, '.') ? rule_named(self, target, strlen(target)) : NULL;
    const char *name = target + strlen("aten.");
    const size_t length = strcspn(name, ".");
    const int is_special = strncmp(name, "__", 2) == 0;
    *in_place = is_special ? name[2] == 'i' : length > 0 && name[length - 1] == '_';
    const operator_rule *rule = rule_named(self, name, length);
    return rule || !*in_place ? rule : rule_named(self, name, length - 1);
}
