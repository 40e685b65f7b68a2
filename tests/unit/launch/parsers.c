#include "environments/slurm/lists.h"
#include "plugins/stores/tcp/frames.h"

#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>

Test(host_lists, give_their_first_host)
{
    static const char *const cases[][2] = {
        {"n[007-009]", "n007"},        {"r[1-2]n[3-4]", "r1n3"},
        {"n[5],m[3-4]", "n5"},         {"a b", "a"},
        {" ,a-1.lab,b", "a-1.lab"},    {"gpu[12,3-4]-ib", "gpu12-ib"},
        {"127.0.0.[1-2]", "127.0.0.1"}};
    for (size_t i = 0; i < LEVIN_COUNT(cases); i++) {
        char host[HOST_SIZE];
        cr_assert(list_first_host(cases[i][0], strlen(cases[i][0]), host), "%s", cases[i][0]);
        cr_assert_str_eq(host, cases[i][1]);
    }
}

Test(host_lists, that_are_malformed_are_refused)
{
    char overlong[HOST_SIZE + 1] = "";
    memset(overlong, 'n', HOST_SIZE);
    const char *const cases[] = {"", " ,", "n[", "n[1-", "n[1-]", "n[]", "n]", "n[a]", overlong};
    char host[HOST_SIZE];
    for (size_t i = 0; i < LEVIN_COUNT(cases); i++)
        cr_assert_not(list_first_host(cases[i], strlen(cases[i]), host), "%s", cases[i]);
}

Test(task_lists, give_each_nodes_count)
{
    static const char list[] = "2(x3),1,4(x2)";
    static const int32_t expected[] = {2, 2, 2, 1, 4, 4, 0};
    for (size_t node = 0; node < LEVIN_COUNT(expected); node++)
        cr_assert_eq(list_tasks_on_node(list, strlen(list), (int32_t)node), expected[node]);
    static const char *const bad[] = {"", "2,", "2(3)", "2(x)", "2(x2", "0", "2 ", "99999999999"};
    for (size_t i = 0; i < LEVIN_COUNT(bad); i++)
        cr_assert_eq(list_tasks_on_node(bad[i], strlen(bad[i]), 0), 0, "%s", bad[i]);
}

static size_t put_blob(char *at, const char *text, uint64_t size)
{
    memcpy(at, &size, sizeof size);
    memcpy(at + sizeof size, text, strnlen(text, size));
    return sizeof size + size;
}

Test(frames, are_incomplete_until_their_last_byte)
{
    char bytes[64] = {FRAME_SET};
    size_t size = 1 + put_blob(bytes + 1, "/key", 4);
    size += put_blob(bytes + size, "value", 5);
    frame parsed;
    for (size_t part = 0; part < size; part++)
        cr_assert_eq(frame_parse(bytes, part, &parsed), FRAME_INCOMPLETE);
    cr_assert_eq(frame_parse(bytes, sizeof bytes, &parsed), FRAME_COMPLETE);
    cr_assert_eq(parsed.size, size);
    cr_assert(parsed.value.size == 5 && memcmp(parsed.value.data, "value", 5) == 0);
    levin_bytes key;
    cr_assert(frame_next_key(&parsed.keys, &key));
    cr_assert(key.size == 4 && memcmp(key.data, "/key", 4) == 0);
    cr_assert_not(frame_next_key(&parsed.keys, &key));
}

Test(frames, beyond_a_limit_are_refused_before_their_bytes_arrive)
{
    static const int opcodes[] = {FRAME_SET, FRAME_GET, FRAME_ADD, FRAME_CHECK, FRAME_WAIT};
    frame parsed;
    for (size_t i = 0; i < LEVIN_COUNT(opcodes); i++) {
        char bytes[9] = {(char)opcodes[i]};
        put_blob(bytes + 1, "", UINT64_MAX - 8);
        cr_assert_eq(frame_parse(bytes, sizeof bytes, &parsed), FRAME_MALFORMED);
    }
    cr_assert_eq(frame_parse("GET / HTTP/1.1", 14, &parsed), FRAME_MALFORMED);
    cr_assert_eq(frame_parse("\0\1\2\3\4", 5, &parsed), FRAME_MALFORMED);
}
