#include "pipeline/loader/format.h"

#include "pipeline/base/memory.h"

#include <stdlib.h>
#include <string.h>

void block_init(Block *block, const Schema *schema)
{
    *block = (Block){0};
    examples_init(&block->examples, schema);
}

void block_reset(Block *block, const char *base)
{
    block->base = base;
    block->lines = 0;
    block->examples.count = 0;
    block->reject_count = block->note_count = block->settled_notes = block->unlisted = 0;
    block->reasons.size = 0;
}

void block_free(Block *block)
{
    examples_free(&block->examples);
    free(block->places);
    free(block->rejects);
    free(block->notes);
    if (block->workspace)
        block->free_workspace(block->workspace);
    bytes_free(&block->reasons);
    for (size_t i = 0; i < COUNT_OF(block->scratch); i++)
        bytes_free(&block->scratch[i]);
    *block = (Block){0};
}

void block_reserve(Block *block, size_t more, size_t more_ids)
{
    examples_reserve(&block->examples, more, more_ids);
    ARRAY_RESERVE(block->places, block->place_capacity, block->examples.capacity);
}

void block_reject(Block *block, Place start, Place end, const char *reason)
{
    ARRAY_RESERVE(block->rejects, block->reject_capacity, block->reject_count + 1);
    block->rejects[block->reject_count++] = (Reject){.before = (uint32_t)block->examples.count,
                                                     .start = start,
                                                     .end = end,
                                                     .reason = (uint32_t)block->reasons.size};
    bytes_append(&block->reasons, reason, strlen(reason) + 1);
}

void block_note(Block *block, const Field *field, ValueKind kind)
{
    if (!field)
        return;
    ARRAY_RESERVE(block->notes, block->note_capacity, block->note_count + 1);
    block->notes[block->note_count++] = (ValueNote){
        .text = (uint32_t)block->reasons.size, .field = field->index, .kind = (uint8_t)kind};
}

void block_note_drop(Block *block, const Field *label, Drop why)
{
    block_note(block, label, VALUE_MISSING);
    ARRAY_RESERVE(block->notes, block->note_capacity, block->note_count + 1);
    block->notes[block->note_count++] = (ValueNote){.field = (uint16_t)why, .kind = VALUE_DROPPED};
}

void block_settle_notes(Block *block, Place end)
{
    for (; block->settled_notes < block->note_count; block->settled_notes++)
        block->notes[block->settled_notes].end = end.bytes;
}

size_t lines_boundary(const Decoder *decoder, const char *bytes, size_t size)
{
    (void)decoder;
    const char *last = memrchr(bytes, '\n', size);
    return last ? (size_t)(last + 1 - bytes) : 0;
}
