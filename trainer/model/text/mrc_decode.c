#include "trainer/model/text/mrc_decode.h"

#include "pipeline/base/memory.h"
#include "readers/text/mrc.h"
#include "readers/tokenizers/unicode.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

static float score_of(Candidate candidate)
{
    return candidate.logits[0] + candidate.logits[1];
}

Slice question_text(const Question *question, Candidate candidate)
{
    return (Slice){question->context.text + candidate.start, candidate.end - candidate.start};
}

static void consider(Question *question, Candidate candidate, size_t most)
{
    if (question->count == most && score_of(candidate) <= score_of(question->best[most - 1]))
        return;
    Slice text = question_text(question, candidate);
    size_t at = 0;
    for (Slice other; at < question->count; at++)
        if ((other = question_text(question, question->best[at])).size == text.size &&
            !memcmp(other.text, text.text, text.size))
            break;
    if (at < question->count && score_of(candidate) <= score_of(question->best[at]))
        return;
    question->count += at == question->count && at < most;
    for (at = MINIMUM(at, most - 1); at && score_of(candidate) > score_of(question->best[at - 1]);
         at--)
        question->best[at] = question->best[at - 1];
    question->best[at] = candidate;
}

/* Finds the positions of the `most` highest logits, among the tokens whose mark is at least
 * `least`. The logits have a stride of 2. */
static size_t find_highest(const float *logits, const uint8_t *marks, size_t size, TokenMark least,
                           size_t *positions, size_t most)
{
    size_t count = 0;
    for (size_t position = 0; position < size; position++) {
        if (marks[position] < least ||
            (count == most && logits[2 * position] <= logits[2 * positions[most - 1]]))
            continue;
        size_t at = (count += count < most) - 1;
        for (; at && logits[2 * position] > logits[2 * positions[at - 1]]; at--)
            positions[at] = positions[at - 1];
        positions[at] = position;
    }
    return count;
}

static void add_window(void *questions, const TextPredictor *predictor, size_t window,
                       size_t record)
{
    Question *question = (Question *)questions + record;
    const TextColumns *windows = &predictor->windows.text;
    size_t first = windows->offsets[window], size = windows->offsets[window + 1] - first,
           most = predictor->config->answer.n_best;
    const float *logits = predictor->logits + 2 * first;
    size_t *starts = memory_resize(NULL, 2 * most, sizeof *starts), *ends = starts + most;
    size_t start_count = find_highest(logits, windows->marks + first, size, MARK_OWN, starts, most);
    size_t end_count =
        find_highest(logits + 1, windows->marks + first, size, MARK_CONTEXT, ends, most);
    for (const size_t *start = starts; start < starts + start_count; start++)
        for (const size_t *end = ends; end < ends + end_count; end++) {
            Candidate candidate = {token_start(windows->tokens[first + *start]),
                                   token_end(windows->tokens[first + *end]),
                                   {logits[2 * *start], logits[2 * *end + 1]}};
            if (*end >= *start && *end - *start < predictor->config->answer.max_length &&
                candidate.end > candidate.start)
                consider(question, candidate, most);
        }
    free(starts);
    Candidate none = {0, 0, {logits[0], logits[1]}};
    if (!question->has_windows || score_of(none) < score_of(question->none))
        question->none = none;
    question->has_windows = true;
}

static double probability_among(const Question *question, Candidate candidate)
{
    double total = 0;
    for (size_t i = 0; i < question->count; i++)
        total += exp((double)score_of(question->best[i]) - score_of(candidate));
    return isfinite(total) ? 1 / total : 0;
}

void question_append_span(Bytes *out, const Question *question, Candidate candidate,
                          const char *probability_name)
{
    Slice text = question_text(question, candidate);
    size_t start = unicode_count(question->context.text, candidate.start);
    bytes_print(out, "\"text\": ");
    bytes_append_json(out, text.text, text.size);
    bytes_print(out, ", \"%s\": %.7g, \"start\": %zu, \"end\": %zu", probability_name,
                probability_among(question, candidate), start,
                start + unicode_count(text.text, text.size));
}

void question_append_id(Bytes *out, const Question *question)
{
    if (question->id.size)
        bytes_append_json(out, question->id.text, question->id.size);
    else
        bytes_print(out, "\"%" PRIu64 "\"", question->number);
}

static void choose_answer(Question *question, const Config *config)
{
    double threshold = config->answer.null_threshold;
    bool abstains =
        !question->count || score_of(question->none) - score_of(question->best[0]) > threshold;
    question->chosen = abstains ? question->none : question->best[0];
    if (abstains || !isnan(threshold))
        consider(question, question->none, config->answer.n_best + 1);
}

static bool predict(Predictor *base, const Examples *records, Features *collated,
                    Predictions *predictions, Error *error)
{
    (void)collated;
    SpanPredictor *self = (SpanPredictor *)base;
    size_t room = self->base.config->answer.n_best + 1;
    ARRAY_RESERVE(self->questions, self->question_capacity, records->count);
    ARRAY_RESERVE(self->candidates, self->candidate_capacity, records->count * room);
    for (size_t i = 0; i < records->count; i++) {
        Question *question = &self->questions[i];
        *question =
            (Question){.best = self->candidates + i * room, .number = predictor_position(base, i)};
        question->answers.size = examples_note(records, i, &question->answers.text);
        note_take(&question->answers, &question->id);
        note_take(&question->answers, &question->context);
    }
    if (!text_predictor_run(&self->base, records, add_window, self->questions, error))
        return false;

    Bytes *lines = &predictions->lines;
    for (Question *question = self->questions; question < self->questions + records->count;
         question++) {
        choose_answer(question, self->base.config);
        bytes_print(lines, "{\"id\": ");
        question_append_id(lines, question);
        bytes_print(lines, ", ");
        question_append_span(lines, question, question->chosen, "score");
        bytes_print(lines, "}\n");
    }
    predictions->count += records->count;
    return true;
}

static void close_predictor(Predictor *base)
{
    SpanPredictor *self = (SpanPredictor *)base;
    free(self->questions);
    free(self->candidates);
    text_predictor_close(base);
}

Predictor *mrc_predictor_open(Model *model, Pass *pass, Error *error)
{
    Predictor base = {.predict = predict, .close = close_predictor};
    return text_predictor_open(sizeof(SpanPredictor), base, model, pass->tape.device, error);
}
