/* Reads a JSON list of [template, variables], and writes for each its text or {"error": message}.
 */
#include "plugins/tokenizers/huggingface/jinja/jinja.h"

static json_t *render(json_t *source, json_t *variables)
{
    jinja_template *compiled = NULL;
    buffer out = {0};
    levin_error error;
    const levin_bytes bytes = {json_string_value(source), json_string_length(source)};
    levin_status status = jinja_compile(bytes, &compiled, &error);
    if (status == LEVIN_OK)
        status = jinja_render(compiled, variables, &out, &error);
    json_t *result = status == LEVIN_OK ? json_stringn(out.data, out.size)
                                        : json_pack("{ss}", "error", error.message);
    jinja_free(compiled);
    buffer_free(&out);
    return result;
}

int main(void)
{
    json_t *cases = json_loadf(stdin, JSON_ALLOW_NUL, NULL), *results = json_array();
    int failed = !cases;
    for (size_t i = 0; i < json_array_size(cases); i++) {
        json_t *each = json_array_get(cases, i);
        failed |= json_array_append_new(results,
                                        render(json_array_get(each, 0), json_array_get(each, 1)));
    }
    failed |= json_dumpf(results, stdout, 0);
    json_decref(cases);
    json_decref(results);
    return failed != 0;
}
