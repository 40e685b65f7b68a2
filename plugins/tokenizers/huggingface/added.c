#include "plugins/tokenizers/huggingface/added.h"

#include "plugins/tokenizers/huggingface/unicode.h"

enum { FLAG_BITS = 3 };

void added_insert(added_tokens *self, levin_bytes text, int32_t id, uint32_t flags)
{
    const uint8_t *bytes = text.data;
    uint32_t node = 0;
    for (size_t at = 0; at < text.size; at++) {
        const uint64_t key = pair_key(node, bytes[at]);
        pair_entry *edge = pair_map_slot(&self->edges, key);
        if (!edge->key)
            *edge = (pair_entry){key, {++self->node_count}};
        node = edge->values[0];
        if (at == 0)
            self->is_first_byte[bytes[at]] = true;
        if (at + 1 == text.size && !edge->values[1])
            edge->values[1] = (uint32_t)(id + 1) << FLAG_BITS | flags;
    }
}

/* Returns the value of the longest token that starts at `found->start`, or 0. */
static uint32_t longest_match(const added_tokens *self, levin_bytes text, span *found)
{
    uint32_t node = 0, value = 0;
    for (size_t at = found->start; at < text.size; at++) {
        const pair_entry *edge =
            pair_map_slot(&self->edges, pair_key(node, ((const uint8_t *)text.data)[at]));
        if (!edge->key)
            break;
        node = edge->values[0];
        if (edge->values[1]) {
            value = edge->values[1];
            found->end = at + 1;
        }
    }
    return value;
}

static bool touches_word(levin_bytes text, span found)
{
    return (found.start > 0 &&
            unicode_is_word(unicode_at(text, unicode_back(text, found.start)))) ||
           unicode_is_word(unicode_at(text, found.end));
}

static void take_spaces(levin_bytes text, size_t from, uint32_t flags, span *found)
{
    while (flags & ADDED_LEFT_STRIP && found->start > from &&
           unicode_is_space(unicode_at(text, unicode_back(text, found->start))))
        found->start = unicode_back(text, found->start);
    while (flags & ADDED_RIGHT_STRIP && unicode_is_space(unicode_at(text, found->end)))
        found->end += (size_t)utf8proc_utf8class[((const uint8_t *)text.data)[found->end]];
}

int32_t added_find(const added_tokens *self, levin_bytes text, size_t from, span *found)
{
    for (size_t at = from; at < text.size && self->node_count > 0; at++) {
        if (!self->is_first_byte[((const uint8_t *)text.data)[at]])
            continue;
        *found = (span){at, at + 1};
        const uint32_t value = longest_match(self, text, found);
        if (value && !(value & ADDED_SINGLE_WORD && touches_word(text, *found))) {
            take_spaces(text, from, value, found);
            return (int32_t)(value >> FLAG_BITS) - 1;
        }
        at = found->end - 1;
    }
    *found = (span){text.size, text.size};
    return -1;
}
