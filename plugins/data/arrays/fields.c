#include "plugins/data/arrays/fields.h"

#include "plugins/data/arrays/names.h"
#include "plugins/data/common/field_dataset.h"
#include "sdk/support/buffer.h"
#include "sdk/support/plural.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

typedef struct entry {
    archive_name name;
    parsed_name parsed;
    field_source field; /* Its values have data once they are read. */
    int is_offsets;     /* Of another entry, and so no field. */
} entry;

typedef struct catalog {
    const archive *file;
    entry entries[FIELDS_MAX_ARRAYS]; /* By index in the archive. */
    entry *end;
    name_list left_out;
    levin_error reason; /* Why the first of those was. */
    field_source fields[FIELDS_MAX_ARRAYS];
} catalog;

static entry *find(catalog *self, int part, const char *stem, const char *suffix)
{
    const size_t length = strlen(stem);
    for (entry *at = self->entries; at < self->end; at++)
        if (at->parsed.part == part && strncmp(at->parsed.stem.text, stem, length) == 0 &&
            strcasecmp(at->parsed.stem.text + length, suffix) == 0)
            return at;
    return NULL;
}

/* Sorts the arrays into splits. A name such as valid_mask is the validation split's only if there
 * is a `mask` to train on, or nothing to train on at all. */
static void list(catalog *self, int exists[LEVIN_PART_PREDICT])
{
    self->end = self->entries + self->file->count;
    for (entry *at = self->entries; at < self->end; at++) {
        at->name = archive_name_at(self->file, (size_t)(at - self->entries));
        at->parsed = name_parse(at->name.text);
        exists[LEVIN_PART_TRAIN] |= at->parsed.part == LEVIN_PART_TRAIN;
    }
    for (entry *at = self->entries; at < self->end; at++) {
        if (exists[LEVIN_PART_TRAIN] && !find(self, LEVIN_PART_TRAIN, at->parsed.stem.text, ""))
            at->parsed = (parsed_name){at->name, LEVIN_PART_TRAIN, ROLES};
        exists[at->parsed.part] = 1;
    }
}

static void leave_out(catalog *self, entry *unusable, const levin_error *reason)
{
    if (self->left_out.count == 0)
        self->reason = *reason;
    name_list_add(&self->left_out, "", unusable->name.text);
    unusable->field.values.data = NULL;
}

static int is_label(const parsed_name *name)
{
    static const char *const endings[] = {"label", "labels", "target", "targets"};
    int found = name->role == TARGETS;
    for (size_t i = 0; i < LEVIN_COUNT(endings); i++)
        found |= path_has_suffix(name->stem.text, endings[i]);
    return found;
}

static levin_status read_entry(catalog *self, data_source *source, entry *at, levin_error *error)
{
    const archive *file = self->file;
    const size_t index = (size_t)(at - self->entries);
    const entry *first = find(self, at->parsed.part, at->parsed.stem.text, "");
    if (first != at)
        return name_fail_duplicate(file, (size_t)(first - self->entries), index, error);
    at->field = (field_source){
        at->parsed.stem.text, {file->path, at->name.text}, .is_label = is_label(&at->parsed)};
    if (at->parsed.role == TARGETS)
        at->field.classes = source->host->option(source->host, "classes")->integer;
    const levin_status status = archive_read(file, source, index, &at->field.values, error);
    /* An array has a size once its header describes samples. A fault after that is damage. */
    if (status != LEVIN_INVALID || at->field.values.size > 0)
        return status;
    leave_out(self, at, error);
    return LEVIN_OK;
}

/* Returns the list of integers that is named as `base` with a suffix, or NULL. */
static entry *companion(catalog *self, const entry *base, const char *suffix)
{
    entry *found = find(self, base->parsed.part, base->parsed.stem.text, suffix);
    const array *values = found ? &found->field.values : NULL;
    return values && values->data && values->rank == 1 && !element_is_real(values->type) ? found
                                                                                         : NULL;
}

static void attach_extents(catalog *self, entry *base)
{
    entry *offsets = companion(self, base, OFFSETS_SUFFIX);
    const entry *lengths = companion(self, base, LENGTHS_SUFFIX);
    if (offsets) {
        base->field.offsets = offsets->field.values;
        offsets->is_offsets = 1;
    } else if (lengths && base->field.values.rank > 1) {
        base->field.lengths = lengths->field.values;
    }
}

static int is_field(const entry *self)
{
    return self->field.values.data && !self->is_offsets;
}

/* Returns a field with the commonest number of samples, and among those the largest; or NULL. */
static const entry *typical_field(const catalog *self)
{
    const entry *best = NULL;
    int most = 0;
    for (const entry *at = self->entries; at < self->end; at++) {
        int alike = 0;
        for (const entry *other = self->entries; is_field(at) && other < self->end; other++)
            alike += is_field(other) &&
                     field_source_samples(&other->field) == field_source_samples(&at->field);
        if (alike > most ||
            (best && alike == most && at->field.values.size > best->field.values.size)) {
            best = at;
            most = alike;
        }
    }
    return best;
}

/* Lists the fields that have as many samples as `typical`, by role, and returns their number. */
static uint32_t select_fields(catalog *self, const entry *typical)
{
    const int64_t samples = field_source_samples(&typical->field);
    uint32_t count = 0;
    for (int role = 0; role <= ROLES; role++)
        for (entry *at = self->entries; at < self->end; at++) {
            if (!is_field(at) || at->parsed.role != role)
                continue;
            if (field_source_samples(&at->field) == samples) {
                self->fields[count++] = at->field;
                continue;
            }
            levin_error reason;
            levin_error_set(&reason, "%s has %" PRId64 " sample%s in %s, but %" PRId64 " in %s.",
                            self->file->path, samples, plural(samples), typical->name.text,
                            field_source_samples(&at->field), at->name.text);
            leave_out(self, at, &reason);
        }
    return count;
}

static levin_status open_split(catalog *self, data_source *source,
                               const levin_data_request *request, levin_dataset *dataset,
                               levin_error *error)
{
    int exists[LEVIN_PART_PREDICT] = {0};
    list(self, exists);
    const int part = request_split(request, exists);
    for (entry *at = self->entries; at < self->end; at++)
        if (at->parsed.part == part)
            LEVIN_TRY(read_entry(self, source, at, error));
    for (entry *at = self->entries; at < self->end; at++)
        if (at->field.values.data)
            attach_extents(self, at);
    const entry *typical = typical_field(self);
    if (!typical)
        return self->left_out.count ? levin_fail(error, LEVIN_INVALID, "%s", self->reason.message)
                                    : LEVIN_OK;
    const uint32_t count = select_fields(self, typical);
    if (self->left_out.count)
        levin_say(source->host, LEVIN_WARNING, "%s Left out: %s.", self->reason.message,
                  self->left_out.text);
    return field_dataset_open(source, request, self->fields, count, dataset, error);
}

levin_status fields_open(data_source *source, const archive *file,
                         const levin_data_request *request, levin_dataset *dataset,
                         levin_error *error)
{
    if (file->count > FIELDS_MAX_ARRAYS)
        return levin_fail(error, LEVIN_INVALID,
                          "%s holds %zu arrays; the limit is %d. Stack the samples of each field "
                          "into one array.",
                          file->path, file->count, FIELDS_MAX_ARRAYS);
    catalog *self = calloc(1, sizeof *self);
    if (!self)
        return out_of_memory(error);
    self->file = file;
    const levin_status status = open_split(self, source, request, dataset, error);
    free(self);
    return status;
}
