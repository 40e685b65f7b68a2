#include "environments/slurm/lists.h"
#include "tests/fuzz/fuzz.h"

#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char host[HOST_SIZE];
    memset(host, 'x', sizeof host);
    if (list_first_host((const char *)data, size, host))
        REQUIRE(host[0] != '\0' && memchr(host, '\0', sizeof host));
    static const int32_t nodes[] = {0, 1, 7, INT32_MAX};
    for (size_t i = 0; i < LEVIN_COUNT(nodes); i++)
        REQUIRE(list_tasks_on_node((const char *)data, size, nodes[i]) >= 0);
    return 0;
}
