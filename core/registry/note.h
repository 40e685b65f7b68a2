/* Reads a plugin's identity from its ELF note, without running any of its code. */
#ifndef LEVIN_CORE_NOTE_H
#define LEVIN_CORE_NOTE_H

#include <levin/plugin.h>

/* Vets an open file of `size` bytes, which may hold anything. A refusal is LEVIN_INVALID, with a
 * reason that starts with "it". `identity` is filled as far as it is sound even then, and its
 * strings always end. */
levin_status note_read(int descriptor, uint64_t size, levin_identity *identity, levin_error *error);

/* Whether this core can use a plugin of that identity; it fails as `note_read` does. */
levin_status identity_check(const levin_identity *identity, levin_error *error);

#endif
