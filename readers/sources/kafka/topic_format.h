/* Which decoder reads a topic's messages.
 *
 * A topic's format is settled when eight messages in a row have been read in it. Until then, a
 * message that is valid in another format is read in that one, so that a stray message cannot make
 * the others bad. The settled format and separator are saved with each partition's cursor, and
 * later runs do not guess them again. */
#pragma once

#include "readers/containers/messages.h"

enum { MOST_LAYOUTS = 16 };

/* Start from a zeroed one. */
typedef struct TopicFormat {
    SavedFormat saved;      /* from the checkpoint; its name is empty if there is none */
    const Decoder *decoder; /* NULL until a message has given an example */
    unsigned streak;
    const Decoder *used[MOST_LAYOUTS]; /* the sink keeps each of them */
    size_t used_count;
    MessageReader messages; /* finds the decoders of Avro and Protobuf, which are not guessed */
} TopicFormat;

/* Takes the format in a partition's cursor, unless data.format or data.separator overrules it. */
void topic_format_restore(TopicFormat *format, const Config *config, const SavedFormat *saved);

bool topic_format_is_settled(const TopicFormat *format);

/* Call it for each message until the format is settled. It may change the decoder, and returns how
 * many bytes precede the message's first record. If there is still no decoder and `problem` is
 * filled, the message is a bad record. */
size_t topic_format_learn(TopicFormat *format, Sink *sink, Part *part, Slice message,
                          Error *problem);
