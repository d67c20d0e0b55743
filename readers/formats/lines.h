/* Shared code for the formats that have one record on each line. It skips blank lines, a BOM and
 * CRs. */
#pragma once

#include "readers/formats/names.h"
#include "readers/formats/row.h"

typedef struct LineDecoder LineDecoder;

/* Fills the row from a line that is trimmed and not empty. False if the line is no record at all,
 * such as a comment. */
typedef bool LineParser(const LineDecoder *decoder, Slice line, Row *row);

struct LineDecoder {
    Decoder base;
    LineParser *parse;
    void (*put_text)(const LineDecoder *decoder, Slice line, Row *row); /* for lines_decode_texts */
    Names names;
    const Field *label;    /* the first, or NULL */
    bool skips_unlabelled; /* even without data.unlabelled = skip */
};

/* Allocates `size` zeroed bytes that start with a LineDecoder. */
void *lines_open(size_t size, const Format *format, const Decoding *decoding, LineParser *parse);

/* Implementations of a Format's functions. */
void lines_decode(const Decoder *decoder, const char *bytes, size_t size, Block *block);
/* Lines of text are not trimmed, and a blank one that is to be scored is a record, so that the
 * output stays in step. */
void lines_decode_texts(const Decoder *decoder, const char *bytes, size_t size, Block *block);
void lines_close(Decoder *decoder);
bool lines_suit(const Decoder *decoder, const Sample *sample);

/* Takes the next line that is neither blank nor a comment, trimmed. It is empty at the end. */
Slice lines_next(Slice *rest);

/* The sample's whole lines. */
Slice lines_of(const Sample *sample);

/* Loads what text_to_utf8 needs for this sample. After it succeeds, no conversion of a cell or
 * column name in the sample can fail, so code that detects a layout need not check. */
bool lines_prepare_conversion(const Sample *sample, Error *error);

/* Whether most of the sample's first lines pass the test. */
bool lines_mostly(const Sample *sample, bool (*test)(Slice line));

/* For a format that has a place for the label. */
static inline void lines_put_label(const LineDecoder *decoder, Row *row, Slice text)
{
    if (decoder->label && decoder->label->conditions)
        row_test(row, decoder->label, text);
    if (decoder->label)
        row_put_label(row, decoder->label, text);
}

/* For a weight that has a place in the line, and no name. */
static inline void lines_put_weight(Row *row, Slice text)
{
    const Schema *schema = row->schema;
    const Field *tested = schema->condition_count ? field_with_role(schema, ROLE_WEIGHT) : NULL;
    if (tested)
        row_test(row, tested, text);
    row_put_weight(row, NULL, text);
}

static inline Place place_at(const Block *block, const char *at)
{
    return (Place){(uint32_t)(at - block->base), block->lines, 0};
}
