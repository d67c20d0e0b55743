/* The answer to a question: the best spans of all its windows, as slices of the context. */
#include "trainer/model/text/predictor.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "readers/tokenizers/unicode.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

/* One that is empty says that there is no answer. */
typedef struct Candidate {
    size_t start, end; /* in bytes */
    float logits[2];
} Candidate;

typedef struct Question {
    Candidate *best; /* by falling score, and each with another text */
    size_t count;
    Candidate none;
    bool has_windows;
    Slice id, context, answers;
} Question;

static float score_of(Candidate candidate)
{
    return candidate.logits[0] + candidate.logits[1];
}

static Slice text_of(const Question *question, Candidate candidate)
{
    return (Slice){question->context.text + candidate.start, candidate.end - candidate.start};
}

static void consider(Question *question, Candidate candidate, size_t most)
{
    if (question->count == most && score_of(candidate) <= score_of(question->best[most - 1]))
        return;
    Slice text = text_of(question, candidate);
    size_t at = 0;
    for (Slice other; at < question->count; at++)
        if ((other = text_of(question, question->best[at])).size == text.size &&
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

/* The places of the highest of every other logit, among the tokens that have at least this mark. */
static size_t find_highest(const float *logits, const float *marks, size_t size, TokenMark least,
                           size_t *positions, size_t most)
{
    size_t count = 0;
    for (size_t place = 0; place < size; place++) {
        if (marks[place] < (float)least ||
            (count == most && logits[2 * place] <= logits[2 * positions[most - 1]]))
            continue;
        size_t at = (count += count < most) - 1;
        for (; at && logits[2 * place] > logits[2 * positions[at - 1]]; at--)
            positions[at] = positions[at - 1];
        positions[at] = place;
    }
    return count;
}

static void add_window(void *questions, const Answerer *answerer, size_t window, size_t record,
                       const float *logits)
{
    Question *question = (Question *)questions + record;
    const Examples *windows = &answerer->windows;
    size_t first = windows->offsets[window], size = windows->offsets[window + 1] - first,
           most = answerer->config->answer.n_best;
    size_t *starts = memory_resize(NULL, 2 * most, sizeof *starts), *ends = starts + most;
    size_t start_count =
        find_highest(logits, windows->values + first, size, MARK_OWN, starts, most);
    size_t end_count =
        find_highest(logits + 1, windows->values + first, size, MARK_CONTEXT, ends, most);
    for (const size_t *start = starts; start < starts + start_count; start++)
        for (const size_t *end = ends; end < ends + end_count; end++) {
            Candidate candidate = {token_start(windows->keys[first + *start]),
                                   token_end(windows->keys[first + *end]),
                                   {logits[2 * *start], logits[2 * *end + 1]}};
            if (*end >= *start && *end - *start < answerer->config->answer.max_length &&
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

static void append_span(Bytes *out, const Question *question, Candidate candidate,
                        const char *probability_name)
{
    Slice text = text_of(question, candidate);
    size_t start = unicode_count(question->context.text, candidate.start);
    bytes_print(out, "\"text\": ");
    bytes_append_json(out, text.text, text.size);
    bytes_print(out, ", \"%s\": %.7g, \"start\": %zu, \"end\": %zu", probability_name,
                probability_among(question, candidate), start,
                start + unicode_count(text.text, text.size));
}

/* A question without an id is known by its number. */
static void append_id(Bytes *out, const Question *question, uint64_t number)
{
    if (question->id.size)
        bytes_append_json(out, question->id.text, question->id.size);
    else
        bytes_print(out, "\"%" PRIu64 "\"", number);
}

static void list_answers(Answerer *answerer, const Question *question, Slice answer,
                         uint64_t number)
{
    Bytes *outs[] = {&answerer->predictions, &answerer->n_best};
    for (size_t i = 0; i < COUNT_OF(outs); i++) {
        bytes_print(outs[i], "%s\n  ", number ? "," : "");
        append_id(outs[i], question, number);
        bytes_print(outs[i], ": ");
    }
    bytes_append_json(&answerer->predictions, answer.text, answer.size);
    for (size_t i = 0; i < question->count; i++) {
        bytes_print(&answerer->n_best, "%s\n    {", i ? "," : "[");
        append_span(&answerer->n_best, question, question->best[i], "probability");
        bytes_print(&answerer->n_best, ", \"start_logit\": %.9g, \"end_logit\": %.9g}",
                    question->best[i].logits[0], question->best[i].logits[1]);
    }
    bytes_print(&answerer->n_best, "]");
}

static void conclude(Answerer *answerer, Question *question, uint64_t number)
{
    const __typeof__(answerer->config->answer) *settings = &answerer->config->answer;
    bool abstains = !question->count || score_of(question->none) - score_of(question->best[0]) >
                                            settings->null_threshold;
    Candidate chosen = abstains ? question->none : question->best[0];
    if (abstains || !isnan(settings->null_threshold))
        consider(question, question->none, settings->n_best + 1);
    bytes_print(&answerer->lines, "{\"id\": ");
    append_id(&answerer->lines, question, number);
    bytes_print(&answerer->lines, ", ");
    append_span(&answerer->lines, question, chosen, "score");
    bytes_print(&answerer->lines, "}\n");
    if (answerer->lists)
        list_answers(answerer, question, text_of(question, chosen), number);
    if (!answerer->measures)
        return;
    if (!question->answers.size && isnan(settings->null_threshold))
        log_once("warning: some questions have no answer; to let the model say so, set "
                 "answer.null_threshold = 0");
    Overlap overlap = overlap_measure(text_of(question, chosen), question->answers,
                                      settings->language ? settings->language == LANGUAGE_ZH
                                                         : text_is_chinese(question->context));
    answerer->overlap.exact += overlap.exact;
    answerer->overlap.f1 += overlap.f1;
}

bool spans_answer(Answerer *answerer, const Examples *records, Error *error)
{
    size_t room = answerer->config->answer.n_best + 1;
    Question *questions = memory_allocate(records->count, sizeof *questions);
    Candidate *candidates = memory_resize(NULL, records->count * room, sizeof *candidates);
    for (size_t i = 0; i < records->count; i++) {
        Question *question = &questions[i];
        question->best = candidates + i * room;
        question->answers.size = examples_note(records, i, &question->answers.text);
        note_take(&question->answers, &question->id);
        note_take(&question->answers, &question->context);
    }
    bool answered = answerer_run(answerer, records, add_window, questions, error);
    for (size_t i = 0; answered && i < records->count; i++)
        conclude(answerer, &questions[i], answerer->count + i);
    free(candidates);
    free(questions);
    return answered;
}

void spans_measure(const Answerer *answerer, json_t *metrics)
{
    json_object_set_new(metrics, "exact_match",
                        json_measure(100 * answerer->overlap.exact / (double)answerer->count));
    json_object_set_new(metrics, "f1",
                        json_measure(100 * answerer->overlap.f1 / (double)answerer->count));
}
