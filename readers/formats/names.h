/* Finds fields by the names in a record, whatever the letter case, quickly enough for every
 * value. */
#pragma once

#include "pipeline/loader/format.h"
#include "readers/formats/scan.h"

#include <stdatomic.h>

typedef struct NameSlot {
    uint64_t start; /* the first 8 bytes in lower case */
    size_t size;
    const Field *field;
} NameSlot;

enum { UNLISTED_WORDS = 64 };
typedef struct Names {
    const Decoding *decoding;
    NameSlot *slots;
    size_t mask;
    _Atomic uint64_t *reported; /* a bit for each hash of an unlisted name */
} Names;

void names_init(Names *names, const Decoding *decoding);
void names_free(Names *names);

/* The name is padded like Bytes. NULL if it is not listed. */
const Field *names_find(const Names *names, Slice name);

/* Says once that the name is ignored. Any thread. */
void names_report_unlisted(const Names *names, Slice name);

/* Likewise for columns that have no names: STEM1, STEM2 and so on. */
void names_report_numbered(const Names *names, const char *stem, size_t count);

/* The first field with this role, or NULL. */
const Field *field_with_role(const Schema *schema, Role role);
