#include "trainer/model/text/tag_decode.h"

#include "pipeline/base/memory.h"
#include "readers/tokenizers/unicode.h"

#include <math.h>
#include <stdlib.h>

/* A word that has no token, such as a zero-width space, keeps the class O. */
static void list_words(TagPredictor *self, const Examples *records)
{
    int32_t outside = MAXIMUM(tag_outside_class(&self->base.codec.labels), 0);
    ARRAY_RESERVE(self->firsts, self->first_capacity, records->count + 1);
    self->firsts[0] = 0;
    for (size_t i = 0; i < records->count; i++) {
        TagNote note;
        size_t end = self->firsts[i + 1] = self->firsts[i] + tag_note_read(records, i, &note);
        ARRAY_RESERVE(self->words, self->word_capacity, end + 1);
        ARRAY_RESERVE(self->tags, self->tag_capacity, end + 1);
        for (size_t word = self->firsts[i]; word < end; word++)
            self->words[word] = (PredictedWord){tag_note_take_word(&note), outside, 0};
    }
}

static void choose_class(PredictedWord *word, const float *logits, size_t classes)
{
    size_t best = 0;
    for (size_t i = 1; i < classes; i++)
        best = logits[i] > logits[best] ? i : best;
    double total = 0;
    for (size_t i = 0; i < classes; i++)
        total += exp((double)logits[i] - logits[best]);
    word->class = (int32_t)best;
    word->probability = (float)(1 / total);
}

static void add_window(void *context, const TextPredictor *predictor, size_t window, size_t record)
{
    TagPredictor *self = context;
    const TextColumns *text = &predictor->windows.text;
    PredictedWord *words = self->words + self->firsts[record];
    size_t classes = predictor->codec.labels.count;
    for (size_t at = text->offsets[window]; at < text->offsets[window + 1]; at++)
        if (tag_token_is_first(text->tokens[at]))
            choose_class(&words[tag_token_word(text->tokens[at])], predictor->logits + at * classes,
                         classes);
}

/* An entity's score is the mean of its words' probabilities, as in transformers' pipeline. */
static void append_entities(Bytes *line, Slice text, const PredictedWord *words, const IobTag *tags,
                            size_t count)
{
    size_t counted = 0, characters = 0; /* the text's first bytes, and the characters in them */
    IobEntity entity;
    bytes_print(line, "\"entities\": [");
    for (size_t from = 0; iob_find_entity(tags, count, from, &entity); from = entity.last + 1) {
        size_t start = words[entity.first].actual.start, end = words[entity.last].actual.end;
        characters += unicode_count(text.text + counted, start - counted);
        counted = start;
        double sum = 0;
        for (size_t i = entity.first; i <= entity.last; i++)
            sum += words[i].probability;
        bytes_print(line, "%s{\"label\": ", from ? ", " : "");
        bytes_append_json(line, tags[entity.first].type.text, tags[entity.first].type.size);
        bytes_print(line, ", \"text\": ");
        bytes_append_json(line, text.text + start, end - start);
        bytes_print(line, ", \"start\": %zu, \"end\": %zu", characters,
                    characters + unicode_count(text.text + start, end - start));
        bytes_print(line, isnan(sum) ? ", \"score\": null}" : ", \"score\": %.7g}",
                    sum / (double)(entity.last + 1 - entity.first));
    }
    bytes_print(line, "]");
}

static void append_tags(Bytes *line, const Strings *labels, const PredictedWord *words,
                        size_t count)
{
    bytes_print(line, ", \"tags\": [");
    for (size_t i = 0; i < count; i++) {
        const char *name = labels->items[words[i].class];
        bytes_print(line, "%s", i ? ", " : "");
        bytes_append_json(line, name, strlen(name));
    }
    bytes_print(line, "]");
}

static void append_line(TagPredictor *self, const Examples *records, size_t record, Bytes *line)
{
    TagNote note;
    size_t count = tag_note_read(records, record, &note);
    const PredictedWord *words = self->words + self->firsts[record];
    IobTag *tags = self->tags + self->firsts[record];
    for (size_t i = 0; i < count; i++)
        tags[i] = self->class_tags[words[i].class];
    note_begin_line(records, record, line);
    append_entities(line, note.text, words, tags, count);
    if (note.has_words)
        append_tags(line, &self->base.codec.labels, words, count);
    bytes_print(line, "}\n");
}

static bool predict(Predictor *base, const Examples *records, Features *collated,
                    Predictions *predictions, Error *error)
{
    (void)collated;
    TagPredictor *self = (TagPredictor *)base;
    list_words(self, records);
    if (!text_predictor_run(&self->base, records, add_window, self, error))
        return false;
    for (size_t i = 0; i < records->count; i++)
        append_line(self, records, i, &predictions->lines);
    predictions->count += records->count;
    return true;
}

static void close_predictor(Predictor *base)
{
    TagPredictor *self = (TagPredictor *)base;
    free(self->class_tags);
    free(self->words);
    free(self->tags);
    free(self->firsts);
    text_predictor_close(base);
}

Predictor *tag_predictor_open(Model *model, Pass *pass, Error *error)
{
    Predictor base = {.predict = predict, .close = close_predictor};
    TagPredictor *self =
        (TagPredictor *)text_predictor_open(sizeof *self, base, model, pass->tape.device, error);
    if (!self)
        return NULL;
    const Strings *labels = &self->base.codec.labels;
    IobScheme scheme = iob_scheme(labels);
    self->class_tags = memory_allocate(labels->count, sizeof *self->class_tags);
    for (size_t i = 0; i < labels->count; i++)
        self->class_tags[i] =
            iob_parse((Slice){labels->items[i], strlen(labels->items[i])}, scheme);
    return &self->base.base;
}
