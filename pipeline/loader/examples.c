#include "pipeline/loader/examples.h"

#include "pipeline/base/memory.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

void examples_init(Examples *examples, const Schema *schema)
{
    *examples = (Examples){.label_width = schema->labels, .number_width = schema->numbers};
    examples->offsets = memory_allocate(1, sizeof *examples->offsets);
    examples_reserve(examples, 1, 1);
}

void examples_free(Examples *examples)
{
    free(examples->labels);
    free(examples->numbers);
    free(examples->contexts);
    free(examples->offsets);
    free(examples->keys);
    free(examples->fields);
    free(examples->values);
    free(examples->note_ends);
    bytes_free(&examples->notes);
    *examples = (Examples){0};
}

void examples_reserve(Examples *examples, size_t more, size_t more_ids)
{
    size_t ids = examples_id_count(examples) + more_ids;
    if (ids > examples->id_capacity) {
        size_t room = examples->id_capacity = MAXIMUM(ids, examples->id_capacity * 3 / 2);
        examples->keys = memory_resize(examples->keys, room, sizeof *examples->keys);
        examples->fields = memory_resize(examples->fields, room, sizeof *examples->fields);
        examples->values = memory_resize(examples->values, room, sizeof *examples->values);
    }
    size_t count = examples->count + more;
    if (count > examples->capacity) {
        size_t room = examples->capacity = MAXIMUM(count, examples->capacity * 3 / 2);
        size_t labels = room * examples->label_width, numbers = room * examples->number_width;
        examples->labels = memory_resize(examples->labels, labels, sizeof(float));
        examples->numbers = memory_resize(examples->numbers, numbers, sizeof(float));
        examples->contexts = memory_resize(examples->contexts, room, sizeof(Context));
        examples->offsets = memory_resize(examples->offsets, room + 1, sizeof(uint32_t));
        if (examples->note_ends)
            examples->note_ends = memory_resize(examples->note_ends, room + 1, sizeof(uint32_t));
    }
}

void examples_clear_note(Examples *examples)
{
    if (examples->note_ends)
        examples->note_ends[examples->count + 1] = examples->note_ends[examples->count];
}

char *examples_extend_note(Examples *examples, size_t size)
{
    if (!examples->note_ends)
        examples->note_ends = memory_allocate(examples->capacity + 1, sizeof(uint32_t));
    examples->notes.size = examples->note_ends[examples->count + 1];
    examples->note_ends[examples->count + 1] += (uint32_t)size;
    return bytes_reserve(&examples->notes, size);
}

size_t examples_note(const Examples *examples, size_t example, const char **text)
{
    *text = examples->note_ends ? examples->notes.data + examples->note_ends[example] : "";
    return examples->note_ends ? examples->note_ends[example + 1] - examples->note_ends[example]
                               : 0;
}

void examples_append(Examples *examples, const Examples *from, size_t first, size_t count)
{
    size_t at = examples->count, labels = from->label_width, numbers = from->number_width;
    uint32_t id_at = examples->offsets[at], first_id = from->offsets[first];
    size_t ids = from->offsets[first + count] - first_id;
    examples_reserve(examples, count, ids);

    memcpy(examples->labels + at * labels, from->labels + first * labels,
           count * labels * sizeof(float));
    memcpy(examples->numbers + at * numbers, from->numbers + first * numbers,
           count * numbers * sizeof(float));
    memcpy(examples->contexts + at, from->contexts + first, count * sizeof(Context));
    for (size_t i = 1; i <= count; i++)
        examples->offsets[at + i] = from->offsets[first + i] - first_id + id_at;
    memcpy(examples->keys + id_at, from->keys + first_id, ids * sizeof *from->keys);
    memcpy(examples->fields + id_at, from->fields + first_id, ids * sizeof *from->fields);
    memcpy(examples->values + id_at, from->values + first_id, ids * sizeof *from->values);
    for (size_t i = 0; (from->note_ends || examples->note_ends) && i < count;
         i++, examples->count++) {
        const char *note;
        size_t size = examples_note(from, first + i, &note);
        examples_clear_note(examples);
        memcpy(examples_extend_note(examples, size), note, size);
    }
    examples->count = at + count;
}

uint64_t examples_checksum(const Examples *examples)
{
    uint64_t sum = XXH3_64bits(examples->keys, examples_id_count(examples) * sizeof(uint64_t));
    sum = XXH3_64bits_withSeed(examples->numbers,
                               examples->count * examples->number_width * sizeof(float), sum);
    return XXH3_64bits_withSeed(examples->labels,
                                examples->count * examples->label_width * sizeof(float), sum);
}
