#include "pipeline/loader/content_probe.h"

#include "pipeline/base/memory.h"

#include <stdlib.h>
#include <string.h>

typedef struct Probe {
    Sink sink;
    const char *wanted; /* the part's name, or NULL for the first */
    const Cursor *trained;
    ProbeDepth depth;
    Part part;
    char *name; /* of the part that is compared, once it has begun */
    Chunk chunk;
    Cursor read;
    bool is_comparing, is_decided, is_same;
} Probe;

static Part *begin(Sink *sink, const char *name, const char *label)
{
    Probe *probe = (Probe *)sink;
    probe->is_decided |= probe->is_comparing;
    probe->is_comparing = !probe->name && (!probe->wanted || !strcmp(name, probe->wanted));
    if (probe->is_comparing)
        probe->name = string_copy(name);
    probe->part = (Part){.name = name, .label = label};
    return &probe->part;
}

static Chunk *claim(Sink *sink)
{
    Probe *probe = (Probe *)sink;
    chunk_reset(&probe->chunk);
    return probe->is_decided ? NULL : &probe->chunk;
}

static void submit(Sink *sink, Chunk *chunk)
{
    Probe *probe = (Probe *)sink;
    const Cursor *trained = probe->trained;
    Cursor *read = &probe->read;
    if (!probe->is_comparing || probe->is_decided)
        return;
    cursor_add_bytes(read, chunk->bytes.data,
                     MINIMUM(chunk->bytes.size, trained->bytes - read->bytes));
    if (read->bytes == trained->bytes) {
        probe->is_decided = true;
        probe->is_same = read->checksum == trained->checksum;
    }
    if (read->head &&
        (probe->depth == PROBE_HEAD || (trained->head && read->head != trained->head))) {
        probe->is_decided = true;
        probe->is_same = !trained->head || read->head == trained->head;
    }
}

char *content_probe(const Input *input, const Config *config, const char *part,
                    const Cursor *cursor, ProbeDepth depth)
{
    Probe probe = {.sink = {.config = config,
                            .stop = -1,
                            .begin = begin,
                            .learn = sink_learn_lines,
                            .claim = claim,
                            .submit = submit},
                   .wanted = part,
                   .trained = cursor,
                   .depth = depth};
    Input whole = *input;
    whole.may_grow = false;
    Error ignored;
    input->source->read(&whole, &probe.sink, &ignored);
    chunk_free(&probe.chunk);
    if (probe.is_same)
        return probe.name;
    free(probe.name);
    return NULL;
}
