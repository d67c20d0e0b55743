#include "trainer/tasks/text/tag_labels.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "readers/formats/labels.h"
#include "readers/text/tag.h"
#include "readers/tokenizers/settings.h"
#include "readers/tokenizers/words.h"
#include "trainer/model/text/model_config.h"
#include "trainer/tasks/text/label_lists.h"

#include <stdlib.h>

/* Spans are trained as BIO. */
static void add_span_tags(Vocabulary *labels, const TaggedRanges *spans)
{
    Bytes name = {0};
    for (size_t i = 0; i < spans->count; i++)
        for (const char *position = "BI"; *position; position++) {
            name.size = 0;
            bytes_print(&name, "%c-", *position);
            bytes_append(&name, spans->items[i].label.text, spans->items[i].label.size);
            *vocabulary_add(labels, (Slice){name.data, name.size}) = 0;
        }
    name.size = 0;
    bytes_print(&name, "O");
    *vocabulary_add(labels, (Slice){name.data, name.size}) = 0;
    bytes_free(&name);
}

bool tag_scan_record(DataScan *scan, Vocabulary *labels, const Encoding *encoding, Error *error)
{
    TagSentence sentence = {0};
    bool is_read = tag_sentence_read(&sentence, encoding, error);
    if (is_read && scan->wants_words)
        words_count(&scan->words[0], sentence.text, 1);
    if (is_read && scan->wants_labels && labels->count <= MOST_TAGS) {
        for (size_t i = 0; i < sentence.words.count; i++)
            if (!tag_is_ignored(sentence.words.items[i].label))
                *vocabulary_add(labels, sentence.words.items[i].label) = 0;
        if (!sentence.has_words)
            add_span_tags(labels, &sentence.spans);
    }
    tag_sentence_free(&sentence);
    return is_read;
}

/* O comes first, and then each type's tags. */
static int compare_tags(const void *one, const void *other, void *scheme)
{
    const char *names[] = {*(char *const *)one, *(char *const *)other};
    Slice a = iob_parse((Slice){names[0], strlen(names[0])}, *(IobScheme *)scheme).type;
    Slice b = iob_parse((Slice){names[1], strlen(names[1])}, *(IobScheme *)scheme).type;
    int order = memcmp(a.text, b.text, MINIMUM(a.size, b.size));
    if (!order)
        order = (a.size > b.size) - (a.size < b.size);
    return order ? order : strcmp(names[0], names[1]);
}

static bool are_numbers(const Strings *labels)
{
    for (size_t i = 0; i < labels->count; i++)
        if (label_number((Slice){labels->items[i], strlen(labels->items[i])}) < 0)
            return false;
    return true;
}

static void take_found(const Strings *found, Strings *labels)
{
    for (size_t i = 0; i < found->count; i++)
        strings_add(labels, found->items[i]);
    IobScheme scheme = iob_scheme(labels);
    if (scheme != IOB_WORDS && labels->count)
        qsort_r((void *)labels->items, labels->count, sizeof *labels->items, compare_tags, &scheme);
}

/* Such a tag is usually a typing error, as 0 is for O. */
static void warn_of_plain_tag(const Strings *found)
{
    IobScheme scheme = iob_scheme(found);
    for (size_t i = 0; (scheme == IOB_PREFIXED || scheme == IOB_SUFFIXED) && i < found->count;
         i++) {
        Slice tag = {found->items[i], strlen(found->items[i])};
        if (!iob_is_outside(tag) && iob_parse(tag, scheme).type.text == tag.text &&
            !iob_is_typed(tag)) {
            log_warning("the tag \"%.40s\" has no B- or I-, unlike the others, so it is trained as "
                        "a type of entity",
                        found->items[i]);
            return;
        }
    }
}

static bool choose_labels(ModelDraft *draft, Error *error)
{
    Strings *labels = &draft->labels;
    if (!label_list_start(draft, &task_tag, error))
        return false;
    if (!labels->count)
        take_found(&draft->scan.labels, labels);
    if (labels->count > MOST_TAGS) {
        error_usage(error, "the training data have more than %d different tags", MOST_TAGS);
        return error_hint(error, "Is data.tag_column or [fields] right about the tags?");
    }
    if (labels->count < 2) {
        error_usage(error, "the training data have %s",
                    labels->count ? "only one tag, and so no entities" : "no tags");
        return error_hint(error, "Is data.tag_column or [fields] right about the tags? "
                                 "`pipeline init --task tag` shows what the data hold.");
    }
    label_list_log(labels, "tags");
    warn_of_plain_tag(&draft->scan.labels);
    if (are_numbers(labels))
        log_warning("the tags are numbers, so each word counts as an entity; to measure entities, "
                    "give their names in order, as in model.labels = O,B-PER,I-PER");
    return true;
}

/* Byte-level BPE must put a space before each word that it gets alone, or the words would have
 * other tokens than in running text. The setting is saved, so transformers then does the same. */
static bool add_prefix_space(json_t *files, Error *error)
{
    json_t *whole = tokenizer_file_parse(files, "tokenizer.json", error);
    json_t *options = whole ? tokenizer_file_parse(files, "tokenizer_config.json", error) : NULL;
    json_t *splitter = json_object_get(whole, "pre_tokenizer");
    bool is_read = options != NULL;
    bool is_byte_level = splitter ? !strcmp(json_get_string(splitter, "type"), "ByteLevel")
                                  : json_object_get(files, "merges.txt") != NULL;
    if (is_read && is_byte_level) {
        json_object_set_new(options, "add_prefix_space", json_true());
        hf_files_set_json(files, "tokenizer_config.json", options, true);
    }
    if (is_read && is_byte_level && splitter) {
        json_object_set_new(splitter, "add_prefix_space", json_true());
        hf_files_set_json(files, "tokenizer.json", whole, false);
    }
    json_decref(whole);
    json_decref(options);
    return is_read;
}

/* A model that tags already keeps the tokenizer that it was trained with. */
bool tag_adjust_draft(ModelDraft *draft, Error *error)
{
    if (!model_config_has_head(draft->settings, &task_tag) &&
        !add_prefix_space(draft->files, error))
        return false;
    return choose_labels(draft, error);
}
