#include "dist/wire.h"

#include "pipeline/base/json.h"
#include "pipeline/base/memory.h"

#include <string.h>

enum { ALIGNMENT = 8 };

Bytes wire_begin(void)
{
    Bytes draft = {0};
    wire_put(&draft, &(Envelope){0}, 1, sizeof(Envelope));
    return draft;
}

void *wire_add(Bytes *draft, size_t count, size_t size)
{
    size_t bytes = count * size, padded = round_up(bytes, ALIGNMENT);
    char *room = bytes_reserve(draft, padded);
    memset(room + bytes, 0, padded - bytes);
    draft->size += padded;
    return room;
}

void wire_put(Bytes *draft, const void *from, size_t count, size_t size)
{
    if (count && size)
        memcpy(wire_add(draft, count, size), from, count * size);
}

void wire_put_count(Bytes *draft, uint64_t count)
{
    wire_put(draft, &count, 1, sizeof count);
}

static void put_text(Bytes *draft, const char *text, size_t size)
{
    wire_put_count(draft, size);
    wire_put(draft, text, size, 1);
}

void wire_put_json(Bytes *draft, const json_t *object)
{
    Bytes text = {0};
    json_append(&text, object, false);
    put_text(draft, text.data, text.size);
    bytes_free(&text);
}

void wire_put_error(Bytes *draft, const Error *error)
{
    wire_put_count(draft, error->kind);
    put_text(draft, error->message, strlen(error->message));
    put_text(draft, error->hint, strlen(error->hint));
}

Message wire_open(Bytes frame)
{
    const Envelope *envelope = (Envelope *)frame.data;
    return (Message){envelope->from, envelope->kind, frame, sizeof *envelope, false};
}

bool wire_close(Message *message)
{
    bool is_whole = !message->is_malformed && message->at == message->frame.size;
    bytes_free(&message->frame);
    return is_whole;
}

const void *wire_take(Message *message, size_t count, size_t size)
{
    size_t bytes, left = message->frame.size - message->at;
    message->is_malformed |= __builtin_mul_overflow(count, size, &bytes) || bytes > left ||
                             round_up(bytes, ALIGNMENT) > left;
    if (message->is_malformed)
        return NULL;
    message->at += round_up(bytes, ALIGNMENT);
    return message->frame.data + message->at - round_up(bytes, ALIGNMENT);
}

void wire_get(Message *message, void *to, size_t count, size_t size)
{
    const void *from = wire_take(message, count, size);
    if (count && from)
        memcpy(to, from, count * size);
    else if (count)
        memset(to, 0, count * size);
}

uint64_t wire_get_count(Message *message)
{
    uint64_t count;
    wire_get(message, &count, 1, sizeof count);
    return count;
}

json_t *wire_get_json(Message *message)
{
    Error ignored;
    size_t size = wire_get_count(message);
    const char *text = wire_take(message, size, 1);
    json_t *object = text ? json_parse_object("", text, size, &ignored) : NULL;
    message->is_malformed |= !object;
    return object;
}

static void get_text(Message *message, char *to, size_t room)
{
    size_t size = wire_get_count(message);
    message->is_malformed |= size >= room;
    wire_get(message, to, size = MINIMUM(size, room - 1), 1);
    to[size] = '\0';
}

void wire_get_error(Message *message, Error *error)
{
    uint64_t kind = wire_get_count(message);
    error->kind = kind == ERROR_USAGE || !kind ? (ErrorKind)kind : ERROR_FAILED;
    get_text(message, error->message, sizeof error->message);
    get_text(message, error->hint, sizeof error->hint);
}
