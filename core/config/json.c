#include "core/config/json.h"
#include "core/config/names.h"

#include <stdlib.h>

static json_malloc_t program_malloc;
static json_free_t program_free;
static _Thread_local int allocation_failed;

static void *guarded_malloc(size_t size)
{
    void *block = allocation_failed ? NULL : program_malloc(size);
    allocation_failed = !block;
    return block;
}

void json_guard_begin(void)
{
    allocation_failed = 0;
    json_get_alloc_funcs(&program_malloc, &program_free);
    json_set_alloc_funcs(guarded_malloc, program_free);
}

int json_guard_end(void)
{
    json_set_alloc_funcs(program_malloc, program_free);
    return allocation_failed;
}

void json_put(json_t **object, const char *key, json_t *value)
{
    if (json_object_set_new(*object, key, value) == 0)
        return;
    json_decref(*object);
    *object = NULL;
}

int text_is_utf8(const char *text)
{
    json_t *string = json_string(text);
    const int valid = string != NULL;
    json_decref(string);
    return valid;
}

json_t *json_text(const char *text)
{
    if (!text)
        return json_null();
    json_t *string = json_string(text);
    if (string)
        return string;
    char *plain = name_to_ascii(text);
    string = json_string(plain);
    free(plain);
    return string;
}
