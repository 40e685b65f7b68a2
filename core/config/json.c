#include "core/config/json.h"
#include "core/config/names.h"

#include <stdlib.h>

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
