/* PaddleRec's SLOT:FEASIGN tokens, in any order, or the same with the two sides swapped. A slot is
 * the field of that name, and a repeated one has several values. */
#include "readers/formats/formats.h"

#include "pipeline/base/memory.h"
#include "readers/formats/lines.h"

#include <stdlib.h>
#include <xxhash.h>

typedef struct SlotDecoder {
    LineDecoder lines;
    bool name_last;
} SlotDecoder;

static bool parse_slots(const LineDecoder *lines, Slice line, Row *row)
{
    bool name_last = ((const SlotDecoder *)lines)->name_last;
    for (Slice left, right; (left = slice_next_token(&line)).size;) {
        if (!slice_cut(&left, ':', &right)) {
            row_refuse(row, NULL, left, name_last ? "is not FEASIGN:SLOT" : "is not SLOT:FEASIGN");
            break;
        }
        const Field *field = names_find(&lines->names, name_last ? right : left);
        if (field)
            row_put(row, field, name_last ? left : right);
        else
            names_skip_unlisted(&lines->names, row, name_last ? right : left);
    }
    return true;
}

static bool is_slots(Slice line)
{
    for (Slice left, right, more; (left = slice_next_token(&line)).size;)
        if (!slice_cut(&left, ':', &right) || !left.size || slice_cut(&right, ':', &more) ||
            memchr(left.text, ',', left.size) || *left.text == '{')
            return false;
    return true;
}

static Fit fit_slots(const Decoding *decoding, const Sample *sample)
{
    (void)decoding;
    return lines_mostly(sample, is_slots) ? FIT_LIKELY : FIT_NO;
}

/* Guesses which side of the colon has the slot names: the training data's side if it has only
 * fields, or else the side with more listed fields, or else the side with more repeats. Positive
 * for the right side, negative for the left, and 0 if undecided. */
static long evidence_for_right(const Names *names, const Sample *sample)
{
    enum { BITS = 1 << 20 };
    uint8_t *seen = memory_allocate(2, BITS / 8);
    long listed = 0, distinct = 0, unlisted[2] = {0};
    for (Slice rest = lines_of(sample), line; (line = lines_next(&rest)).size;)
        for (Slice sides[2]; (sides[0] = slice_next_token(&line)).size;) {
            if (!slice_cut(&sides[0], ':', &sides[1]))
                continue;
            for (size_t side = 0; side < 2; side++) {
                size_t bit = XXH3_64bits(sides[side].text, sides[side].size) % BITS + side * BITS;
                if (seen[bit / 8] & 1 << bit % 8)
                    continue;
                seen[bit / 8] |= (uint8_t)(1 << bit % 8);
                distinct += side ? 1 : -1;
                if (names_find(names, sides[side]))
                    listed += side ? 1 : -1;
                else
                    unlisted[side]++;
            }
        }
    free(seen);
    const InputLayout *trained = names->decoding->trained;
    if (trained && trained->slot_order &&
        (!listed || (names->decoding->is_scored &&
                     unlisted[trained->slot_order == SLOT_ORDER_FEASIGN_SLOT] == 0)))
        return trained->slot_order == SLOT_ORDER_FEASIGN_SLOT ? 1 : -1;
    return listed ? listed : -distinct;
}

static Decoder *open_slots(const Decoding *decoding, const Sample *sample, Error *error)
{
    SlotDecoder *decoder = lines_open(sizeof *decoder, &format_slot, decoding, parse_slots);
    SlotOrder order = decoding->config->data.slot_order;
    long evidence = !order ? evidence_for_right(&decoder->lines.names, sample)
                    : order == SLOT_ORDER_FEASIGN_SLOT ? 1
                                                       : -1;
    decoder->name_last = evidence > 0;
    decoder->lines.base.layout.slot_order =
        evidence > 0 ? SLOT_ORDER_FEASIGN_SLOT : SLOT_ORDER_SLOT_FEASIGN;
    if (evidence)
        return &decoder->lines.base;
    lines_close(&decoder->lines.base);
    error_set(error, "%s: cannot tell which side of the colons names the slots", sample->name);
    error_hint(error, "Set data.slot_order to slot:feasign or feasign:slot.");
    return NULL;
}

const Format format_slot = {"slot",       fit_slots,   open_slots, lines_boundary,
                            lines_decode, lines_close, NULL};
