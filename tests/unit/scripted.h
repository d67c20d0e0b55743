/* Rank 0 of a mesh of two, whose peer is a script. */
#pragma once

#include "dist/messaging.h"

enum { GREETINGS = 2 };

/* The peer's frames are each a byte of size and then that many bytes, and follow its GREETINGS. A
 * version of 0 stands for the right one. After the last, the transport fails with "the script has
 * ended". */
Messenger *scripted_messenger(const void *script, size_t size);

/* Adds a frame from the peer to a script. */
void script_add(Bytes *script, uint32_t kind, uint64_t number, const void *body, size_t size);
