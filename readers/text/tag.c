#include "readers/text/tag.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "readers/formats/labels.h"
#include "readers/text/tag_words.h"
#include "readers/text/windows.h"

#include <stdlib.h>

/* Block.workspace. There is one of `labelled` for each of the sentence's words. */
typedef struct Workspace {
    TagSentence sentence;
    Tokens tokens;
    NotedWord *labelled;
    size_t labelled_capacity;
} Workspace;

/* A note has the id and the text as strings, and then a NoteHeader. Each word is a NoteEntry, and
 * its type as a string. An empty string ends the note. */
typedef struct NoteHeader {
    uint32_t words, has_words;
} NoteHeader;

typedef struct NoteEntry {
    uint32_t start, end;
    int32_t class, position;
} NoteEntry;

static void free_workspace(void *memory)
{
    Workspace *workspace = memory;
    tag_sentence_free(&workspace->sentence);
    tokens_free(&workspace->tokens);
    free(workspace->labelled);
    free(workspace);
}

static Workspace *workspace_of(Block *block)
{
    if (!block->workspace) {
        block->workspace = memory_allocate(1, sizeof(Workspace));
        block->free_workspace = free_workspace;
    }
    return block->workspace;
}

static uint64_t first_token(uint64_t token, size_t word, int32_t class)
{
    return token_make(token_id(token), word, word + (size_t)(class + 2));
}

/* Each word is a text of its own to the tokenizer, as with transformers' is_split_into_words. */
static void tokenize_words(const Tokenizer *tokenizer, const TagSentence *sentence, Tokens *tokens)
{
    for (size_t i = 0; i < sentence->words.count; i++) {
        TaggedRange word = sentence->words.items[i];
        size_t first = tokens->count;
        tokenizer_encode(
            tokenizer, (Slice){sentence->text.text + word.start, word.end - word.start}, 0, tokens);
        for (size_t at = first; at < tokens->count; at++)
            tokens->items[at] = token_id(tokens->items[at]);
        if (first < tokens->count)
            tokens->items[first] = first_token(tokens->items[first], i, -1);
    }
}

static void tokenize_text(const Tokenizer *tokenizer, TagSentence *sentence, Tokens *tokens)
{
    tokenizer_encode(tokenizer, sentence->text, 0, tokens);
    for (size_t i = 0; i < tokens->count; i++) {
        uint64_t token = tokens->items[i];
        if (tag_words_add_token(&sentence->words, tokenizer, sentence->text, token))
            tokens->items[i] = first_token(token, sentence->words.count - 1, -1);
        else
            tokens->items[i] = token_id(token);
    }
}

static Slice name_of(const Strings *labels, size_t class)
{
    return (Slice){labels->items[class], strlen(labels->items[class])};
}

int32_t tag_outside_class(const Strings *labels)
{
    for (size_t i = 0; i < labels->count; i++)
        if (iob_is_outside(name_of(labels, i)))
            return (int32_t)i;
    return -1;
}

/* An evaluation goes on, and counts the entity as one that the model has missed. */
static bool accept_unknown(const TextCodec *codec, const Encoding *encoding, const Field *field,
                           Slice label, Error *error)
{
    if (encoding->decoding->is_scored && label_number(label) < 0) {
        log_once("warning: some tags of the data are not among the model's, so it cannot predict "
                 "them");
        return true;
    }
    encoding->blame->field = field;
    return encoding_refuse_label(codec, field, label, error);
}

static bool label_words(const TextCodec *codec, const Encoding *encoding, Workspace *workspace,
                        Error *error)
{
    const TagSentence *sentence = &workspace->sentence;
    IobScheme scheme = iob_scheme(&codec->labels);
    bool has_numbers = false;
    for (size_t i = 0; i < sentence->words.count; i++) {
        Slice tag = sentence->words.items[i].label;
        if (tag_is_ignored(tag))
            continue;
        int64_t class = label_find(&codec->labels, tag);
        if (class < 0 && !accept_unknown(codec, encoding, sentence->label_field, tag, error))
            return false;
        Slice name = class < 0 ? tag : name_of(&codec->labels, (size_t) class);
        has_numbers |= is_digit(*tag.text) && !is_digit(*name.text);
        workspace->labelled[i].class = (int32_t) class;
        workspace->labelled[i].tag = iob_parse(name, scheme);
    }
    if (has_numbers && !encoding->decoding->config->model.labels)
        log_once("warning: the tags are numbers, and are taken in the order of the model's "
                 "id2label, where 1 is %.40s",
                 codec->labels.items[codec->labels.count > 1]);
    return true;
}

/* The class for a word at this position in an entity, in the scheme that the labels have. */
static int32_t find_class(const Strings *labels, IobScheme scheme, IobTag wanted)
{
    const char *positions = "I";
    if (wanted.position == IOB_SINGLE)
        positions = "SBI";
    else if (wanted.position == IOB_BEGIN)
        positions = "BI";
    else if (wanted.position == IOB_END)
        positions = "EI";
    for (; *positions; positions++)
        for (size_t i = 0; i < labels->count; i++) {
            IobTag tag = iob_parse(name_of(labels, i), scheme);
            if ((char)tag.position == *positions && iob_same_type(tag, wanted))
                return (int32_t)i;
        }
    return -1;
}

/* How many of the words end, or else start, before this byte. */
static size_t count_words_before(const TaggedRanges *words, uint32_t byte, bool by_end)
{
    size_t low = 0, high = words->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if ((by_end ? words->items[middle].end : words->items[middle].start) < byte)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static int compare_spans(const void *one, const void *other)
{
    const TaggedRange *a = one, *b = other;
    if (a->end - a->start != b->end - b->start)
        return a->end - a->start > b->end - b->start ? -1 : 1;
    if (a->start != b->start)
        return a->start < b->start ? -1 : 1;
    return (a->label.text > b->label.text) - (a->label.text < b->label.text);
}

static void note_repair(const Encoding *encoding, const char *what)
{
    encoding_example(encoding)->status = RECORD_REPAIRED;
    log_once("warning: some spans %s", what);
}

/* Longer spans come first, so a span that overlaps an earlier one shares its first or last word. */
static bool label_span(const TextCodec *codec, const Encoding *encoding, Workspace *workspace,
                       TaggedRange span, Error *error)
{
    const TagSentence *sentence = &workspace->sentence;
    NotedWord *words = workspace->labelled;
    size_t first = count_words_before(&sentence->words, span.start + 1, true);
    size_t end = count_words_before(&sentence->words, span.end, false);
    if (first >= end || span.start == span.end) {
        note_repair(encoding, "hold no word, and are left out");
        return true;
    }
    if (words[first].tag.position != IOB_OUTSIDE || words[end - 1].tag.position != IOB_OUTSIDE) {
        note_repair(encoding, "overlap; of those, only the longest is kept");
        return true;
    }
    if (words[first].start < span.start || words[end - 1].end > span.end)
        note_repair(encoding, "start or end within a word, and are widened to whole words");
    IobScheme scheme = iob_scheme(&codec->labels);
    for (size_t i = first; i < end; i++) {
        static const IobPosition POSITIONS[2][2] = {{IOB_INSIDE, IOB_END}, {IOB_BEGIN, IOB_SINGLE}};
        words[i].tag = (IobTag){POSITIONS[i == first][i + 1 == end], span.label};
        words[i].class = find_class(&codec->labels, scheme, words[i].tag);
        if (words[i].class < 0 &&
            !accept_unknown(codec, encoding, sentence->label_field, span.label, error))
            return false;
    }
    return true;
}

static bool label_spans(const TextCodec *codec, const Encoding *encoding, Workspace *workspace,
                        Error *error)
{
    TagSentence *sentence = &workspace->sentence;
    int32_t outside = tag_outside_class(&codec->labels);
    if (outside < 0)
        return error_set(error, "it is a text with spans or with no tags, and the model has no tag "
                                "O for the words outside spans");
    for (size_t i = 0; i < sentence->words.count; i++) {
        workspace->labelled[i].class = outside;
        workspace->labelled[i].tag.position = IOB_OUTSIDE;
    }
    TaggedRanges *spans = &sentence->spans;
    if (spans->count)
        qsort(spans->items, spans->count, sizeof *spans->items, compare_spans);
    for (size_t i = 0; i < spans->count; i++)
        if (!label_span(codec, encoding, workspace, spans->items[i], error))
            return false;
    return true;
}

static void note_add_bytes(const Encoding *encoding, const void *bytes, size_t size)
{
    memcpy(examples_extend_note(&encoding->block->examples, size), bytes, size);
}

static void write_note(const Encoding *encoding, const Workspace *workspace)
{
    const TagSentence *sentence = &workspace->sentence;
    note_add_id(encoding);
    note_add(encoding, sentence->text);
    note_add_bytes(encoding, &(NoteHeader){(uint32_t)sentence->words.count, sentence->has_words},
                   sizeof(NoteHeader));
    for (size_t i = 0; i < sentence->words.count; i++) {
        NotedWord word = workspace->labelled[i];
        note_add_bytes(encoding,
                       &(NoteEntry){word.start, word.end, word.class, (int32_t)word.tag.position},
                       sizeof(NoteEntry));
        note_add(encoding, word.tag.type);
    }
    note_add(encoding, (Slice){"", 0});
}

static void note_take_bytes(Slice *note, void *bytes, size_t size)
{
    memcpy(bytes, note->text, size);
    *note = (Slice){note->text + size, note->size - size};
}

size_t tag_note_read(const Examples *records, size_t record, TagNote *note)
{
    Slice id;
    NoteHeader header;
    note->words.size = examples_note(records, record, &note->words.text);
    note_take(&note->words, &id);
    note_take(&note->words, &note->text);
    note_take_bytes(&note->words, &header, sizeof header);
    note->has_words = header.has_words;
    return header.words;
}

NotedWord tag_note_take_word(TagNote *note)
{
    NoteEntry entry;
    note_take_bytes(&note->words, &entry, sizeof entry);
    NotedWord word = {entry.start, entry.end, entry.class, {(IobPosition)entry.position, {0}}};
    note_take(&note->words, &word.tag.type);
    return word;
}

static bool encode(const TextCodec *codec, const Encoding *encoding, const Slice texts[2],
                   size_t count, Error *error)
{
    (void)texts, (void)count;
    Workspace *workspace = workspace_of(encoding->block);
    TagSentence *sentence = &workspace->sentence;
    Tokens *tokens = &workspace->tokens;
    if (!tag_sentence_read(sentence, encoding, error))
        return false;
    tokens->count = 0;
    if (sentence->has_words)
        tokenize_words(codec->tokenizers[0], sentence, tokens);
    else
        tokenize_text(codec->tokenizers[0], sentence, tokens);

    const TaggedRanges *words = &sentence->words;
    ARRAY_RESERVE(workspace->labelled, workspace->labelled_capacity, words->count);
    for (size_t i = 0; i < words->count; i++)
        workspace->labelled[i] =
            (NotedWord){words->items[i].start, words->items[i].end, -1, {0, {"", 0}}};
    if (!encoding->decoding->labels_optional &&
        !(sentence->has_words ? label_words : label_spans)(codec, encoding, workspace, error))
        return false;
    for (size_t i = 0; i < tokens->count; i++) {
        size_t word = tag_token_word(tokens->items[i]);
        if (tag_token_is_first(tokens->items[i]))
            tokens->items[i] = first_token(tokens->items[i], word, workspace->labelled[word].class);
    }
    examples_add_tokens(&encoding->block->examples, tokens->items, tokens->count, 0);
    if (encoding->decoding->is_scored)
        write_note(encoding, workspace);
    else if (!tokens->count)
        encoding_example(encoding)->status = RECORD_DROPPED;
    return true;
}

static void cut_record(const TextCodec *codec, Cut *cut)
{
    cut->specials = windows_specials(codec, false);
    cut_sliding(codec, cut, 0);
}

static void emit(const TextCodec *codec, const Cut *cut, size_t window, Examples *batch)
{
    window_add_special(batch, codec->tokenizers[0]->opening, 0);
    size_t start = window_add_texts(codec, cut, window, batch);
    uint64_t *tokens = batch->text.tokens + start;
    if (codec->class_weights)
        memset(batch->text.marks + start, TAG_WEIGHTED, cut_span(cut, window));
    for (size_t i = 0; cut->windows > 1 && i < cut_span(cut, window); i++)
        if (tag_token_is_first(tokens[i]) && cut_owner(cut, window * cut->step + i) != window)
            tokens[i] = token_id(tokens[i]);
}

const TextRecords TAG_RECORDS = {.encode = encode, .cut = cut_record, .emit = emit};
