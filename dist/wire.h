/* Serialises messages. A message is a sequence of arrays, each starting at a multiple of 8 bytes.
 * All the processes of a job must be the same release, on machines of the same byte order. */
#pragma once

#include "dist/transport.h"

#include <jansson.h>

/* Starts an outgoing frame, with room for its envelope. */
Bytes wire_begin(void);

/* Appends room for an array. The pointer is valid until the frame next grows. */
void *wire_add(Bytes *draft, size_t count, size_t size);
void wire_put(Bytes *draft, const void *from, size_t count, size_t size);
void wire_put_count(Bytes *draft, uint64_t count);
void wire_put_json(Bytes *draft, const json_t *object);
void wire_put_error(Bytes *draft, const Error *error);

/* A received message. A read past its end marks it as malformed, and returns NULL or zeros. */
typedef struct Message {
    uint32_t from, kind;
    Bytes frame;
    size_t at;
    bool is_malformed;
} Message;

/* Takes ownership of a frame, which must be at least as long as its envelope. */
Message wire_open(Bytes frame);

/* Frees the message. Returns whether it was well formed and was read to its end. */
bool wire_close(Message *message);

/* Returns a pointer to the next array inside the frame, or NULL. */
const void *wire_take(Message *message, size_t count, size_t size);

/* These copy the next item out of the frame. They give zeros if the message is malformed. */
void wire_get(Message *message, void *to, size_t count, size_t size);
uint64_t wire_get_count(Message *message);
json_t *wire_get_json(Message *message);
void wire_get_error(Message *message, Error *error);
