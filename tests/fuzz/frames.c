/* What arrives from the network: the store's requests, and the coordinator's messages. */
#include "plugins/stores/tcp/frames.h"
#include "core/launch/rendezvous/protocol.h"
#include "tests/fuzz/fuzz.h"

#include <string.h>

static int lies_within(levin_bytes part, const uint8_t *start, size_t size)
{
    const uint8_t *first = part.data;
    return part.size == 0 ||
           (first >= start && part.size <= size && (size_t)(first - start) <= size - part.size);
}

static void read_requests(const uint8_t *data, size_t size)
{
    frame request, shorter;
    while (frame_parse(data, size, &request) == FRAME_COMPLETE) {
        REQUIRE(request.size > 0 && request.size <= size);
        /* A request may arrive in pieces. */
        REQUIRE(frame_parse(data, request.size - 1, &shorter) == FRAME_INCOMPLETE);
        REQUIRE(request.value.size <= VALUE_LIMIT &&
                lies_within(request.value, data, request.size));
        for (levin_bytes key; frame_next_key(&request.keys, &key);)
            REQUIRE(key.size <= KEY_LIMIT && lies_within(key, data, request.size));
        data += request.size;
        size -= request.size;
    }
}

static void read_messages(const uint8_t *data, size_t size)
{
    stream connection = {-1, {(char *)data, size, size}};
    for (message next; message_next(&connection, MESSAGE_LIMIT, &next) == 1;) {
        handshake fields;
        REQUIRE(lies_within((levin_bytes){next.body, next.header.size}, data, size));
        REQUIRE(strlen(message_text(&next)) <= next.header.size);
        REQUIRE(message_read(&next, &fields, sizeof fields) == (next.header.size >= sizeof fields));
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    read_requests(data, size);
    read_messages(data, size);
    return 0;
}
