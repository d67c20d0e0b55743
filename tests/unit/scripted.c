#include "tests/unit/scripted.h"

#include "pipeline/base/memory.h"

#include <stdlib.h>
#include <string.h>

typedef struct Scripted {
    Transport transport;
    Bytes echo;
    const uint8_t *at, *end;
} Scripted;

static uint32_t version;

/* It greets by sending our own greetings back. */
static bool send_frame(Transport *transport, uint32_t to, Bytes *frame)
{
    Scripted *self = (Scripted *)transport;
    Envelope *envelope = (Envelope *)frame->data;
    version = envelope->version;
    if (envelope->number < GREETINGS) {
        envelope->to = envelope->from;
        envelope->from = to;
        self->echo = *frame;
    } else {
        bytes_free(frame);
    }
    return true;
}

static Arrival receive_frame(Transport *transport, double seconds, Bytes *frame, uint32_t *peer,
                             Error *error)
{
    Scripted *self = (Scripted *)transport;
    *peer = 1;
    if (self->echo.size) {
        *frame = self->echo;
        self->echo = (Bytes){0};
        return ARRIVAL_FRAME;
    }
    if (seconds == 0)
        return ARRIVAL_NONE;
    if (self->at == self->end)
        return error_set(error, "the script has ended"), ARRIVAL_FAILURE;
    size_t size = *self->at++;
    size = MINIMUM(size, (size_t)(self->end - self->at));
    bytes_append(frame, self->at, size);
    self->at += size;
    if (size >= sizeof(Envelope) && !((Envelope *)frame->data)->version)
        ((Envelope *)frame->data)->version = version;
    return ARRIVAL_FRAME;
}

static void close_scripted(Transport *transport, bool together)
{
    (void)together;
    bytes_free(&((Scripted *)transport)->echo);
    free(transport);
}

Messenger *scripted_messenger(const void *script, size_t size)
{
    static char *names[] = {"the server", "the peer"};
    static const Strings NAMES = {names, 2, 2};
    Scripted *self = memory_allocate(1, sizeof *self);
    *self = (Scripted){{0, 2, 2, send_frame, receive_frame, close_scripted, NULL},
                       {0},
                       script,
                       (const uint8_t *)script + size};
    json_t *terms = json_object();
    Messenger *messenger =
        messenger_open(&(MessengerSetup){&self->transport, &NAMES, terms, 10, 10, 0});
    json_decref(terms);
    return messenger;
}

void script_add(Bytes *script, uint32_t kind, uint64_t number, const void *body, size_t size)
{
    bytes_append(script, &(uint8_t){(uint8_t)(sizeof(Envelope) + size)}, 1);
    bytes_append(script, &(Envelope){0, kind, 1, 0, number}, sizeof(Envelope));
    bytes_append(script, body, size);
}
