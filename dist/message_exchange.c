#include "dist/message_exchange.h"

#include "pipeline/base/memory.h"

#include <stdlib.h>
#include <string.h>

/* The room beyond a quarter, which covers the variation of small messages. */
enum { SPARE_BYTES = 256 };

/* The start of each part in the first call. */
typedef struct Header {
    uint64_t size;
    uint64_t has_rest; /* one of the sender's messages, to any rank, is larger than its room */
} Header;

void message_exchange_init(MessageExchange *exchange, HostCollectives *host)
{
    *exchange = (MessageExchange){.host = host,
                                  .drafts = memory_allocate(host->size, sizeof(Bytes)),
                                  .messages = memory_allocate(host->size, sizeof(Message)),
                                  .call = host_call_create(host),
                                  .sent_room = memory_allocate(host->size, sizeof(size_t)),
                                  .received_room = memory_allocate(host->size, sizeof(size_t))};
    exchange->call->call.kind = CALL_ALL_TO_ALL;
    for (uint32_t rank = 0; rank < host->size; rank++)
        exchange->sent_room[rank] = exchange->received_room[rank] = SPARE_BYTES;
}

void message_exchange_free(MessageExchange *exchange)
{
    for (uint32_t rank = 0; rank < exchange->host->size; rank++) {
        bytes_free(&exchange->drafts[rank]);
        wire_close(&exchange->messages[rank]);
    }
    free(exchange->drafts);
    free(exchange->messages);
    free(exchange->sent_room);
    free(exchange->received_room);
}

/* The room shrinks slowly, so that a few small messages cost no second call afterwards. */
static size_t next_room(size_t room, size_t size)
{
    return round_up(MAXIMUM(size + size / 4 + SPARE_BYTES, room - room / 64), sizeof(uint64_t));
}

static size_t rest_of(size_t size, size_t room)
{
    return size > room ? size - room : 0;
}

static void reserve_buffers(MessageExchange *exchange)
{
    HostCall *call = exchange->call;
    uint32_t ranks = exchange->host->size;
    call->call.from = host_call_reserve(&call->sent, call->call.from_starts[ranks]);
    call->call.to = host_call_reserve(&call->received, call->call.to_starts[ranks]);
}

void message_exchange_start(MessageExchange *exchange)
{
    HostCall *call = exchange->call;
    size_t *from = call->call.from_starts, *to = call->call.to_starts;
    bool has_rest = false;
    for (uint32_t rank = 0; rank < exchange->host->size; rank++) {
        wire_close(&exchange->messages[rank]);
        has_rest |= exchange->drafts[rank].size > exchange->sent_room[rank];
        from[rank + 1] = from[rank] + sizeof(Header) + exchange->sent_room[rank];
        to[rank + 1] = to[rank] + sizeof(Header) + exchange->received_room[rank];
    }
    reserve_buffers(exchange);
    for (uint32_t rank = 0; rank < exchange->host->size; rank++) {
        const Bytes *draft = &exchange->drafts[rank];
        size_t room = exchange->sent_room[rank], used = MINIMUM(draft->size, room);
        char *part = call->sent.data + from[rank];
        memcpy(part, &(Header){draft->size, has_rest}, sizeof(Header));
        memcpy(part + sizeof(Header), draft->data, used);
        memset(part + sizeof(Header) + used, 0, room - used);
    }
    host_call_start(exchange->host, call);
}

/* Gives each message its size, and what the first call had of it. */
static bool read_first_parts(MessageExchange *exchange, bool *has_rest)
{
    const HostCall *call = exchange->call;
    for (uint32_t rank = 0; rank < exchange->host->size; rank++) {
        const char *part = call->received.data + call->call.to_starts[rank];
        size_t room = exchange->received_room[rank];
        Header header;
        memcpy(&header, part, sizeof header);
        if (!messenger_check_size(exchange->host->messenger, rank, header.size))
            return false;
        *has_rest |= header.has_rest || header.size > room;
        Bytes frame = {0};
        memcpy(host_call_reserve(&frame, header.size), part + sizeof header,
               MINIMUM(header.size, room));
        exchange->messages[rank] = wire_open(frame);
        exchange->messages[rank].from = rank;
    }
    return true;
}

static bool exchange_rest(MessageExchange *exchange)
{
    HostCall *call = exchange->call;
    size_t *from = call->call.from_starts, *to = call->call.to_starts;
    uint32_t ranks = exchange->host->size;
    for (uint32_t rank = 0; rank < ranks; rank++) {
        size_t size = exchange->messages[rank].frame.size;
        from[rank + 1] =
            from[rank] + rest_of(exchange->drafts[rank].size, exchange->sent_room[rank]);
        to[rank + 1] = to[rank] + rest_of(size, exchange->received_room[rank]);
    }
    reserve_buffers(exchange);
    for (uint32_t rank = 0; rank < ranks; rank++)
        if (from[rank + 1] > from[rank])
            memcpy(call->sent.data + from[rank],
                   exchange->drafts[rank].data + exchange->sent_room[rank],
                   from[rank + 1] - from[rank]);
    host_call_start(exchange->host, call);
    if (!host_call_wait(exchange->host, call))
        return false;
    for (uint32_t rank = 0; rank < ranks; rank++)
        if (to[rank + 1] > to[rank])
            memcpy(exchange->messages[rank].frame.data + exchange->received_room[rank],
                   call->received.data + to[rank], to[rank + 1] - to[rank]);
    return true;
}

bool message_exchange_finish(MessageExchange *exchange)
{
    bool has_rest = false;
    if (!host_call_wait(exchange->host, exchange->call) || !read_first_parts(exchange, &has_rest))
        return false;
    if (has_rest && !exchange_rest(exchange))
        return false;
    for (uint32_t rank = 0; rank < exchange->host->size; rank++) {
        size_t *sent = &exchange->sent_room[rank], *received = &exchange->received_room[rank];
        *sent = next_room(*sent, exchange->drafts[rank].size);
        *received = next_room(*received, exchange->messages[rank].frame.size);
        bytes_free(&exchange->drafts[rank]);
    }
    return true;
}
