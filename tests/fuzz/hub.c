/* The input is taken as a name from the user, and as the headers of a response. */
#include "plugins/hubs/hf/names.h"
#include "tests/fuzz/fuzz.h"

#include <string.h>

static void require_inside(const char *path)
{
    REQUIRE(path[0] != '/' && strlen(path) <= MAX_NAME);
    for (const char *part = path; part; part = strchr(part, '/') ? strchr(part, '/') + 1 : NULL)
        REQUIRE(part[0] != '\0' && part[0] != '.' && part[0] != '/');
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *name = strndup((const char *)data, size);
    if (is_repository(name) || is_revision(name))
        require_inside(name);
    free(name);

    file_facts facts = {.size = -1};
    for (size_t start = 0, length = 0; start < size; start += length) {
        const uint8_t *end = memchr(data + start, '\n', size - start);
        length = end ? (size_t)(end - data) + 1 - start : size - start;
        file_facts_add(&facts, (const char *)data + start, length);
    }
    const size_t digits = strspn(facts.etag, "0123456789abcdef");
    REQUIRE(!facts.etag[digits] && (digits == 0 || digits == 40 || digits == 64));
    REQUIRE(!facts.commit[0] || is_commit(facts.commit));
    REQUIRE(facts.size >= -1 && strlen(facts.error_code) < sizeof facts.error_code);
    return 0;
}
