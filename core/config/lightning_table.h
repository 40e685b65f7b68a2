/* The arguments and classes of Lightning and PyTorch that have a counterpart. An argument of a
 * class that is not listed is refused unless it is null. Every list ends with a zeroed row. */
#ifndef LEVIN_CORE_LIGHTNING_TABLE_H
#define LEVIN_CORE_LIGHTNING_TABLE_H

#include <stdbool.h>

typedef struct lightning_argument {
    const char *names;  /* With | between them. */
    const char *option; /* NULL if an accepted value needs no option. */
    /* The accepted values, with | between them, or NULL for all. THEIRS=OURS replaces one, THEIRS=
     * sets no option, and * stands for any other. */
    const char *values;
    bool yields; /* Another argument for the same option wins, instead of conflicting. */
} lightning_argument;

typedef struct lightning_class {
    const char *section;         /* The key that holds it, such as "callbacks". */
    const char *names;           /* Without the module, with | between them. */
    const char *option, *plugin; /* How it is chosen; NULL if it needs no plugin. */
    const char *defaults;        /* OPTION=VALUE|..., where its defaults differ from Levin's. */
    const lightning_argument *arguments, *shared_arguments;
    const char *required; /* An argument whose default is not accepted, or NULL. */
} lightning_class;

typedef struct lightning_spelling {
    const char *option, *values; /* As in `lightning_argument`; THEIRS= stands for the default. */
} lightning_spelling;

/* Keys that only LightningCLI's files have. */
extern const lightning_argument LIGHTNING_ONLY_KEYS[];
/* Keys that Levin's files may have too, and that are translated only in LightningCLI's. */
extern const lightning_argument LIGHTNING_SHARED_KEYS[];
/* Values of such keys that are refused. */
extern const lightning_spelling LIGHTNING_REFUSED_VALUES[];
extern const lightning_class LIGHTNING_CLASSES[];
extern const lightning_spelling LIGHTNING_SPELLINGS[];

#endif
