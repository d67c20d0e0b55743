#include "readers/formats/names.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"

#include <stdlib.h>

/* Enough to reveal a mistake, without flooding the log if the names are really ids. */
enum { MOST_REPORTS = 32 };

static uint64_t lower_word(const char *text, size_t size)
{
    uint64_t word = scan_word(text, size), ascii = word & EACH_BYTE(0x7f);
    uint64_t upper = (ascii + EACH_BYTE(0x80 - 'A')) & ~(ascii + EACH_BYTE(0x7f - 'Z')) & ~word;
    return word | (upper & EACH_BYTE(0x80)) >> 2;
}

static uint64_t mix_word(uint64_t word)
{
    word *= 0x9e3779b97f4a7c15U;
    return word ^ word >> 32;
}

/* Hashes the whole name, since generated names often differ only in the middle. */
static size_t hash_name(Slice name, uint64_t *start)
{
    *start = lower_word(name.text, MINIMUM(name.size, 8));
    uint64_t hash = mix_word(*start);
    for (size_t at = 8; at < name.size; at += 8)
        hash = mix_word(hash + lower_word(name.text + at, MINIMUM(name.size - at, 8)));
    return mix_word(hash) >> 40;
}

void names_init(Names *names, const Decoding *decoding)
{
    const Schema *schema = decoding->schema;
    size_t slots = 16;
    while (slots < 8 * schema->named_count)
        slots *= 2;
    *names = (Names){.decoding = decoding,
                     .slots = memory_allocate(slots, sizeof(NameSlot)),
                     .mask = slots - 1,
                     .reported = memory_allocate(UNLISTED_WORDS + 1, sizeof(uint64_t))};
    Bytes padded = {0};
    for (const Field *field = schema->fields; field < schema->fields + schema->named_count;
         field++) {
        padded.size = 0;
        bytes_append(&padded, field->name, strlen(field->name));
        NameSlot slot = {.size = padded.size, .field = field};
        size_t at = hash_name((Slice){padded.data, padded.size}, &slot.start);
        while (names->slots[at & names->mask].field)
            at++;
        names->slots[at & names->mask] = slot;
    }
    bytes_free(&padded);
}

void names_free(Names *names)
{
    free(names->slots);
    free((void *)names->reported);
}

const Field *names_find(const Names *names, Slice name)
{
    uint64_t start;
    for (size_t at = hash_name(name, &start);; at++) {
        const NameSlot *slot = &names->slots[at & names->mask];
        if (!slot->field || (slot->start == start && slot->size == name.size &&
                             (name.size <= 8 || slice_is(name, slot->field->name))))
            return slot->field;
    }
}

void names_report_unlisted(const Names *names, Slice name)
{
    const DecodeObserver *observer = names->decoding->observer;
    if (observer && observer->unlisted) {
        observer->unlisted(observer->context, name.text, name.size);
        return;
    }
    if (names->decoding->is_quiet)
        return;
    uint64_t start;
    size_t hash = hash_name(name, &start);
    _Atomic uint64_t *word = &names->reported[hash / 64 % UNLISTED_WORDS];
    uint64_t bit = (uint64_t)1 << hash % 64;
    if (atomic_load_explicit(word, memory_order_relaxed) & bit)
        return;
    atomic_fetch_or(word, bit);
    if (atomic_fetch_add(&names->reported[UNLISTED_WORDS], 1) < MOST_REPORTS)
        log_once("ignoring \"%.*s\", which %s", (int)MINIMUM(name.size, 80), name.text,
                 names->decoding->schema->has_default_names
                     ? "is not a usual name; to use it, list the fields under [fields]"
                     : "[fields] does not list");
}

void names_skip_unlisted(const Names *names, Row *row, Slice name)
{
    row->has_unlisted = true;
    row->block->unlisted++;
    names_report_unlisted(names, name);
}

/* One more than MAX_FIELDS is enough to show that there are too many. */
void names_report_numbered(const Names *names, const char *stem, size_t count)
{
    Bytes name = {0};
    for (size_t i = 0; i < count && i <= MAX_FIELDS; i++) {
        name.size = 0;
        bytes_print(&name, "%s%zu", stem, i + 1);
        names_report_unlisted(names, (Slice){name.data, name.size});
    }
    bytes_free(&name);
}

const Field *field_with_role(const Schema *schema, Role role)
{
    for (size_t i = 0; i < schema->count; i++)
        if (schema->fields[i].roles & role)
            return &schema->fields[i];
    return NULL;
}
