/* A hash table from the names in a record to fields, ignoring letter case. It is fast enough to use
 * for every value. */
#pragma once

#include "readers/formats/row.h"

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

/* Logs once that the name is ignored. Any thread may call. */
void names_report_unlisted(const Names *names, Slice name);

/* As names_report_unlisted, for a value that the row passes over. */
void names_skip_unlisted(const Names *names, Row *row, Slice name);

/* Reports columns that have no names, as STEM1, STEM2 and so on. */
void names_report_numbered(const Names *names, const char *stem, size_t count);

/* The first field with this role, or NULL. */
const Field *field_with_role(const Schema *schema, Role role);
