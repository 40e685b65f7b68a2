#include "plugins/tokenizers/huggingface/jinja/jinja.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    json_t *variables = json_pack("{s:[{ssss},{ssss}], s:[{s:[ifnb]}], s:s}", "messages", "role",
                                  "user", "content", " h\xc3\xa9 ", "role", "assistant", "content",
                                  "a</think>b", "tools", "function", 1, 2.5, 1, "bos_token", "<s>");
    jinja_template *compiled = NULL;
    buffer out = {0};
    levin_error error = {""};
    REQUIRE(variables);
    if (fuzz_accepted(jinja_compile((levin_bytes){data, size}, &compiled, &error), &error))
        (void)fuzz_accepted(jinja_render(compiled, variables, &out, &error), &error);
    jinja_free(compiled);
    buffer_free(&out);
    json_decref(variables);
    return 0;
}
