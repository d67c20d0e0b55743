#include "readers/tokenizers/normalizer.h"

#include "pipeline/base/base64.h"
#include "pipeline/base/memory.h"
#include "readers/tokenizers/charsmap.h"
#include "readers/tokenizers/normal_forms.h"
#include "readers/tokenizers/pattern.h"

#include <stdlib.h>

enum { MOST_STEPS = 32, LONGEST_PATTERN = 256, MOST_GROWTH = 32 };

typedef struct NormalizerStep Step;
struct NormalizerStep {
    /* Returns false if the text stays as it is. */
    bool (*apply)(const Step *step, Slice text, Edits *edits);

    /* For map_characters. Returns how many characters this one becomes. */
    size_t (*map)(const WordpieceRules *rules, int32_t code, int32_t codes[MOST_NORMALIZED]);
    WordpieceRules rules;
    int32_t ascii[128]; /* what `map` makes of each, or EDIT_REMOVE */

    NormalForm form;
    bool strips_left, strips_right;
    Pattern pattern;
    Bytes content; /* what is inserted, or a charsmap */
};

static bool map_characters(const Step *step, Slice text, Edits *edits)
{
    bool has_changed = false;
    for (size_t at = 0; at < text.size;) {
        int32_t code = unicode_take(text, &at), codes[MOST_NORMALIZED];
        size_t count = 1;
        if (code < 0x80)
            codes[0] = step->ascii[code];
        else
            count = step->map(&step->rules, code, codes);
        has_changed |= count != 1 || codes[0] != code;
        edits_add(edits, count ? codes[0] : EDIT_REMOVE, 1);
        for (size_t i = 1; i < count; i++)
            edits_add(edits, codes[i], 0);
    }
    return has_changed;
}

static size_t strip_accent(const WordpieceRules *rules, int32_t code,
                           int32_t codes[MOST_NORMALIZED])
{
    (void)rules;
    codes[0] = code;
    return !character_is_mark(code);
}

/* SentencePiece's "nmt" rules drop control characters, and make invisible ones a space. */
static size_t clean_as_nmt(const WordpieceRules *rules, int32_t code,
                           int32_t codes[MOST_NORMALIZED])
{
    static const int32_t SPACES[] = {'\t',   '\n',   '\f',   '\r',   0x1680, 0x200b, 0x200c, 0x200d,
                                     0x200e, 0x200f, 0x2028, 0x2029, 0x2581, 0xfeff, 0xfffd};
    (void)rules;
    for (size_t i = 0; i < COUNT_OF(SPACES); i++)
        if (code == SPACES[i])
            code = ' ';
    codes[0] = code;
    return !((code && code < ' ') || code == 0x7f || code == 0x8f || code == 0x9f);
}

static bool apply_form(const Step *step, Slice text, Edits *edits)
{
    return normal_form_apply(step->form, text, edits);
}

static bool apply_charsmap(const Step *step, Slice text, Edits *edits)
{
    return charsmap_apply(&step->content, text, edits);
}

static bool strip(const Step *step, Slice text, Edits *edits)
{
    size_t start = step->strips_left ? unicode_skip_spaces(text, 0) : 0;
    size_t end = step->strips_right ? unicode_skip_spaces_back(text, text.size, start) : text.size;
    if (end - start == text.size)
        return false;
    edits_add(edits, EDIT_REMOVE, (int32_t)unicode_count(text.text, start));
    edits_add_text(edits, (Slice){text.text + start, end - start}, 1);
    return true;
}

static bool replace(const Step *step, Slice text, Edits *edits)
{
    bool has_changed = false;
    for (size_t at = 0; at < text.size;) {
        size_t end = pattern_match(&step->pattern, text, at);
        if (end == at) {
            edits_add(edits, unicode_take(text, &at), 1);
            continue;
        }
        edits_add(edits, EDIT_REMOVE, (int32_t)unicode_count(text.text + at, end - at));
        edits_add_text(edits, (Slice){step->content.data, step->content.size}, 0);
        has_changed = true;
        at = end;
    }
    return has_changed;
}

/* The prefix gets the offsets of the text's first character. */
static bool prepend(const Step *step, Slice text, Edits *edits)
{
    size_t second = 0;
    edits_add(edits, EDIT_REMOVE, 1);
    edits_add_text(edits, (Slice){step->content.data, step->content.size}, 0);
    edits_add(edits, unicode_take(text, &second), 0);
    edits_add_text(edits, (Slice){text.text + second, text.size - second}, 1);
    return true;
}

static Step *add_step(Normalizer *normalizer)
{
    normalizer->steps = memory_resize(normalizer->steps, normalizer->count + 1, sizeof(Step));
    return memset(&normalizer->steps[normalizer->count++], 0, sizeof(Step));
}

static void set_map(Step *step, __typeof__(step->map) map, WordpieceRules rules)
{
    step->apply = map_characters;
    step->map = map;
    step->rules = rules;
    for (int32_t code = 0, codes[MOST_NORMALIZED]; code < 0x80; code++)
        step->ascii[code] = map(&rules, code, codes) ? codes[0] : EDIT_REMOVE;
}

void normalizer_add_bert(Normalizer *normalizer, WordpieceRules rules)
{
    if (rules.strips_accents) {
        set_map(add_step(normalizer), character_normalize,
                (WordpieceRules){rules.cleans, .splits_ideographs = rules.splits_ideographs});
        add_step(normalizer)->apply = apply_form; /* NFD */
        rules.cleans = rules.splits_ideographs = false;
    }
    set_map(add_step(normalizer), character_normalize, rules);
}

static bool read_text(const json_t *object, const char *key, Bytes *text, Error *error)
{
    const char *value = json_get_string(object, key);
    if (strlen(value) > LONGEST_PATTERN)
        return error_usage(error, "its normalizer has a %s of more than %d bytes", key,
                           LONGEST_PATTERN);
    bytes_append(text, value, strlen(value));
    return true;
}

static bool read_replacement(Step *step, const json_t *description, Error *error)
{
    const json_t *pattern = json_object_get(description, "pattern");
    const char *regex = json_string_value(json_object_get(pattern, "Regex"));
    step->apply = replace;
    if (regex && !pattern_parse_regex(&step->pattern, (Slice){regex, strlen(regex)}))
        return error_usage(
            error, "its normalizer replaces the regular expression %.80s, which is not supported",
            regex);
    return read_text(pattern, "String", &step->pattern.string, error) &&
           read_text(description, "content", &step->content, error);
}

static bool read_step(Step *step, const char *type, const json_t *description, Error *error)
{
    if (!strcmp(type, "NFD") || !strcmp(type, "NFC") || !strcmp(type, "NFKD") ||
        !strcmp(type, "NFKC")) {
        step->apply = apply_form;
        step->form = (NormalForm){strchr(type, 'K'), strchr(type, 'C')};
    } else if (!strcmp(type, "Precompiled")) {
        step->apply = apply_charsmap;
        if (!base64_decode(json_get_string(description, "precompiled_charsmap"), &step->content) ||
            !charsmap_is_whole(&step->content))
            return error_set(error, "its precompiled_charsmap is damaged");
    } else if (!strcmp(type, "Lowercase")) {
        set_map(step, character_normalize, (WordpieceRules){.lowers = true});
    } else if (!strcmp(type, "StripAccents")) {
        set_map(step, strip_accent, (WordpieceRules){0});
    } else if (!strcmp(type, "Nmt")) {
        set_map(step, clean_as_nmt, (WordpieceRules){0});
    } else if (!strcmp(type, "Strip")) {
        step->apply = strip;
        step->strips_left = json_get_flag(description, "strip_left", false);
        step->strips_right = json_get_flag(description, "strip_right", false);
    } else if (!strcmp(type, "Prepend")) {
        step->apply = prepend;
        return read_text(description, "prepend", &step->content, error);
    } else if (!strcmp(type, "Replace")) {
        return read_replacement(step, description, error);
    } else {
        return error_usage(error, "its normalizer %.40s is not supported", type);
    }
    return true;
}

/* Jansson limits how deep the recursion can go. */
bool normalizer_read(Normalizer *normalizer, const json_t *description, Error *error)
{
    if (!json_is_object(description))
        return true;
    const char *type = json_get_string(description, "type");
    if (!strcmp(type, "Sequence")) {
        const json_t *steps = json_object_get(description, "normalizers");
        for (size_t i = 0; i < json_array_size(steps); i++)
            if (!normalizer_read(normalizer, json_array_get(steps, i), error))
                return false;
        return true;
    }
    if (normalizer->count >= MOST_STEPS)
        return error_usage(error, "its normalizer has more than %d steps", MOST_STEPS);
    if (!strcmp(type, "BertNormalizer")) {
        normalizer_add_bert(normalizer, wordpiece_rules_read(description));
        return true;
    }
    return read_step(add_step(normalizer), type, description, error);
}

void normalizer_free(Normalizer *normalizer)
{
    for (size_t i = 0; i < normalizer->count; i++) {
        bytes_free(&normalizer->steps[i].pattern.string);
        bytes_free(&normalizer->steps[i].content);
    }
    free(normalizer->steps);
    *normalizer = (Normalizer){0};
}

void normalizer_scratch_free(NormalizerScratch *scratch)
{
    bytes_free(&scratch->edits.storage);
    for (size_t i = 0; i < 2; i++) {
        bytes_free(&scratch->texts[i]);
        bytes_free(&scratch->origins[i]);
    }
}

/* Passes one character of the text, and returns its origin. */
static inline Origin take_origin(Normalized old, size_t *at)
{
    size_t start = *at;
    unicode_take(old.text, at);
    return old.origins ? old.origins[start] : (Origin){(uint32_t)start, (uint32_t)*at};
}

static Normalized apply_edits(Normalized old, const Edits *edits, Bytes *text, Bytes *origins)
{
    const Edit *items = edits_items(edits);
    size_t count = 0, size = 0, at = 0;
    for (; count < edits_count(edits) && size + 4 < edits->limit; count++)
        size += items[count].code < 0x80 ? 1 : items[count].code < 0x10000 ? 3 : 4;
    uint8_t *bytes = (uint8_t *)bytes_reserve(text, size + 1);
    Origin *to = (Origin *)bytes_reserve(origins, (size + 1) * sizeof *to), last = {0};
    size = 0;
    for (const Edit *edit = items; edit < items + count; edit++) {
        Origin first = last;
        for (int32_t i = 0; i < edit->consumed && at < old.text.size; i++) {
            last = take_origin(old, &at);
            if (!i)
                first = last;
        }
        if (edit->code == EDIT_REMOVE)
            continue;
        bytes[size] = (uint8_t)edit->code;
        size_t end =
            size + (edit->code < 0x80 ? 1 : (size_t)utf8proc_encode_char(edit->code, bytes + size));
        while (size < end)
            to[size++] = first;
    }
    return (Normalized){{text->data, size}, to};
}

Normalized normalizer_apply(const Normalizer *normalizer, Slice text, size_t limit,
                            NormalizerScratch *scratch)
{
    Normalized result = {text, NULL};
    scratch->edits.limit = MINIMUM(limit, MOST_GROWTH * text.size + 2 * (size_t)LONGEST_PATTERN);
    for (size_t i = 0, side = 0; i < normalizer->count && result.text.size; i++) {
        scratch->edits.storage.size = 0;
        if (!normalizer->steps[i].apply(&normalizer->steps[i], result.text, &scratch->edits))
            continue;
        result =
            apply_edits(result, &scratch->edits, &scratch->texts[side], &scratch->origins[side]);
        side = !side;
    }
    return result;
}
