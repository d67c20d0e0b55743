/* An all-to-all of messages, whose sizes the receivers do not know beforehand.
 *
 * MPI needs the sizes, and sending them first would take a second call and a second hop. So each
 * pair of ranks derives a size from its earlier messages, a quarter above them, and pads to that.
 * Only if some message is larger do all ranks make a second call, for the rest. */
#pragma once

#include "dist/host_collectives.h"

typedef struct MessageExchange {
    HostCollectives *host;
    Bytes *drafts;     /* by rank: the frames, from wire_begin, that `start` takes ownership of */
    Message *messages; /* by rank, after `finish`; the next `start` frees those not finished */

    HostCall *call;
    size_t *sent_room, *received_room; /* by rank: the sizes that are padded to */
} MessageExchange;

void message_exchange_init(MessageExchange *exchange, HostCollectives *host);
void message_exchange_free(MessageExchange *exchange);

void message_exchange_start(MessageExchange *exchange);

/* False after a failure of the Messenger. */
bool message_exchange_finish(MessageExchange *exchange);
