/* What every plugin has in common: an identity that Levin reads without running any of the
 * plugin's code, options, a life cycle, and the table of its kind.
 *
 * A plugin keeps no global state, since one process may create it many times, on several threads.
 * It never exits or aborts, and it frees what it allocates. Slots are called on the rank's trainer
 * thread and do not wait for other ranks, unless their comment says otherwise. */
#ifndef LEVIN_PLUGIN_H
#define LEVIN_PLUGIN_H

#include <levin/host.h>

LEVIN_BEGIN_DECLS

enum {
    LEVIN_KIND_ENVIRONMENT = 1,
    LEVIN_KIND_STRATEGY,
    LEVIN_KIND_STORE,
    LEVIN_KIND_COLLECTIVE,
    LEVIN_KIND_ACCELERATOR,
    LEVIN_KIND_MODEL,
    LEVIN_KIND_OPTIMIZER,
    LEVIN_KIND_DATA,
    LEVIN_KIND_LOGGER,
    LEVIN_KIND_CALLBACK,
    LEVIN_KIND_TOKENIZER, /* Since 1.1, as are the next two. */
    LEVIN_KIND_HUB,
    LEVIN_KIND_SCHEDULE
};

enum {
    LEVIN_OPTION_TEXT = 1,
    LEVIN_OPTION_BOOLEAN,
    LEVIN_OPTION_INTEGER,
    LEVIN_OPTION_REAL,
    LEVIN_OPTION_DURATION, /* Seconds; or 90s, 30m, 12h, 2d, HH:MM:SS or DD:HH:MM:SS. */
    /* Since 1.1. Text in which Levin expands ~ and file://, and refuses other URLs. */
    LEVIN_OPTION_PATH,
    LEVIN_OPTION_LIST = 0x100 /* Added to a type: any number of values, with commas between. */
};

/* One option: --KIND.name, --PLUGIN.name for a logger or callback, or --lr-scheduler.name for a
 * schedule. Levin derives --help from it and checks the user's value before `create`. */
typedef struct levin_option {
    const char *name;
    int32_t type;
    const char *fallback; /* The default, as a user would write it; NULL for none. */
    const char *help;
    /* What is allowed; NULL for anything. For numbers an interval, such as "[0,1)" or "(0,)";
     * for text the choices, such as "min|max". */
    const char *allowed;
} levin_option;

/* It, its options and its table stay valid for as long as Levin may use the plugin. */
typedef struct levin_plugin {
    uint32_t struct_size;
    uint32_t option_count;
    const levin_option *options;
    const void *table; /* The kind's: a levin_strategy, a levin_logger, ... */

    /* Optional. Says whether the plugin can work on this machine. A failure passes it over when
     * Levin is choosing, and is the user's error message when the user chose it. Quick. */
    levin_status (*probe)(const levin_host *host, levin_error *error);
    /* Optional: without it, `self` is the host table. Reads options and allocates. It runs before
     * the ranks start, and for `levin plan`, so it starts no thread and touches no device, socket
     * or output file. If it fails after setting `*self`, `destroy` is still called. */
    levin_status (*create)(const levin_host *host, void **self, levin_error *error);
    /* Optional. Also runs after a failure, so it never waits for another rank. */
    void (*destroy)(void *self);

    /* Optional. Writes what a resumed run needs. Called on rank 0 for each checkpoint. */
    levin_status (*save_state)(void *self, const levin_sink *sink, levin_error *error);
    /* Optional. Receives those bytes, on every rank, right after `create`. */
    levin_status (*load_state)(void *self, levin_bytes state, levin_error *error);

    /* Optional. A further table by name, or NULL for a name that it does not know. */
    const void *(*get_extension)(void *self, const char *name);
} levin_plugin;

/* Holds no pointer, so that it can be read straight from the file. */
typedef struct levin_identity {
    uint16_t abi_major;
    uint16_t abi_minor; /* The oldest host that will do. */
    int32_t kind;
    int32_t priority; /* Where Levin chooses, higher is tried first; below zero is never tried. */
    char name[32];
    char aliases[64]; /* Other names, with commas between. */
    char version[16];
    char summary[128];
} levin_identity;

#define LEVIN_ELF_NOTE_OWNER "Levin"
#define LEVIN_ELF_NOTE_TYPE 1

typedef struct levin_elf_note {
    uint32_t owner_size, identity_size, type;
    char owner[8];
    levin_identity identity;
} levin_elf_note;

/* The oldest minor ABI under which a plugin works; an older Levin refuses it by name. A plugin that
 * uses anything marked "Since 1.1" defines this as 1 before it includes any header. Otherwise it
 * also loads into Levin 1.0, which ignores its newer slots and flags and lacks the newer fields. It
 * must then do without all those unless `host->abi_minor` is at least 1. */
#ifndef LEVIN_TARGET_ABI_MINOR
#define LEVIN_TARGET_ABI_MINOR 0
#endif

#define LEVIN_IDENTITY(kind, name, aliases, version, priority, summary)                            \
    {                                                                                              \
        LEVIN_ABI_MAJOR, LEVIN_TARGET_ABI_MINOR, kind, priority, name, aliases, version, summary   \
    }

#ifdef __clang__ /* Its AddressSanitizer would pad the note. */
#define LEVIN_ELF_NOTE_ATTRIBUTES                                                                  \
    __attribute__((used, section(".note.levin"), aligned(4), no_sanitize("address")))
#else
#define LEVIN_ELF_NOTE_ATTRIBUTES __attribute__((used, section(".note.levin"), aligned(4)))
#endif

LEVIN_EXPORT const levin_plugin *levin_plugin_entry_v1(void);

/* Makes a shared object a plugin. Use it once, at file scope, with literals for the texts:
 *
 *     LEVIN_PLUGIN(plugin, LEVIN_KIND_LOGGER, "jsonl", "", "1.0", 0, "A JSON object per line");
 */
#define LEVIN_PLUGIN(plugin, kind, name, aliases, version, priority, summary)                      \
    const levin_plugin *levin_plugin_entry_v1(void)                                                \
    {                                                                                              \
        return &(plugin);                                                                          \
    }                                                                                              \
    LEVIN_ELF_NOTE_ATTRIBUTES static const levin_elf_note levin_plugin_note = {                    \
        sizeof LEVIN_ELF_NOTE_OWNER, sizeof(levin_identity), LEVIN_ELF_NOTE_TYPE,                  \
        LEVIN_ELF_NOTE_OWNER, LEVIN_IDENTITY(kind, name, aliases, version, priority, summary)}

LEVIN_END_DECLS
#endif
