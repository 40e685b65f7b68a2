#include "config.h"

#include "library.h"

#include <dlfcn.h>
#include <limits.h>
#include <string.h>

levin_status nvidia_load(const char *file, const char *names, void *table, const char *advice,
                         levin_error *error)
{
    void *library = dlopen(file, RTLD_NOW | RTLD_LOCAL);
    if (!library) {
        levin_error_set(error, "%s (%s).", advice, dlerror());
        char path[PATH_MAX];
        (void)snprintf(path, sizeof path, "%s/%s", LEVIN_CUDA_LIBDIR, file);
        library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    }
    if (!library)
        return LEVIN_UNSUPPORTED;
    for (char *slot = table; *names; names += strlen(names) + 1, slot += sizeof(void *)) {
        const int is_optional = *names == '?';
        void *function = dlsym(library, names + is_optional);
        if (!function && !is_optional)
            return levin_fail(error, LEVIN_UNSUPPORTED, "%s is too old: it lacks %s. Update it.",
                              file, names);
        memcpy(slot, &function, sizeof function);
    }
    return LEVIN_OK;
}
