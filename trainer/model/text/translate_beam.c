#include "trainer/model/text/translate_beam.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "readers/tokenizers/words.h"
#include "trainer/model/text/forward.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>

enum { HOST_ROWS = 192, DEVICE_ROWS = 1024, WIDEST_BEAM = 64, NO_NODE = -1 };

/* The last token of a hypothesis. */
typedef struct Node {
    uint32_t token, sentence;
    int32_t parent;
    float score;
} Node;

typedef struct Sentence {
    SequenceSpan source;
    size_t longest, finished;
    int32_t best;
    double normalized_score;
} Sentence;

/* A model of the ensemble, or the only model. */
typedef struct Member {
    Forward forward;
    KeyValueCache caches[MOST_LAYERS];
    Tape steps[2]; /* used alternately, because each step reads the previous step's cache */
} Member;

typedef struct BeamPredictor {
    TextPredictor base;
    Member *members;
} BeamPredictor;

typedef struct Search {
    TextPredictor *predictor;
    Member *members, *members_end;
    Sentence *sentences;
    size_t most_keys;

    Node *nodes; /* by step, and then by sentence */
    size_t node_count, node_capacity;
    size_t previous, first,
        end; /* the previous step's first node, and this step's range of nodes */

    uint32_t *indices; /* the index arrays of a micro-batch, on the host */
    size_t used, capacity;

    ScoredClass *candidates; /* of this step, by node */
    size_t candidate_capacity;
} Search;

static void begin_indices(Search *search, size_t words)
{
    ARRAY_RESERVE(search->indices, search->capacity, words + 1);
    search->used = 0;
}

static void *take_indices(Search *search, size_t count, size_t size)
{
    uint32_t *start = search->indices + search->used;
    search->used += count * size / sizeof(uint32_t);
    return start;
}

/* Returns the micro-batch with its pointers into the device's copy. */
static MicroBatch send_indices(const Search *search, Tape *tape, MicroBatch batch)
{
    const Tensor *copy = tape_typed_tensor(tape, TENSOR_INDEX, 1, search->used);
    if (tape_is_healthy(tape))
        tape->device->upload(tape->device, copy->indices, search->indices, tensor_bytes(copy));
    return micro_batch_staged(batch,
                              (ptrdiff_t)((uintptr_t)copy->indices - (uintptr_t)search->indices));
}

static void add_node(Search *search, Node node)
{
    ARRAY_RESERVE(search->nodes, search->node_capacity, search->node_count + 1);
    search->nodes[search->node_count++] = node;
}

/* Runs the encoder, and caches the keys and values of each layer's cross-attention. */
static void encode_with(Member *member, Pass *pass, MicroBatch batch)
{
    const TextModel *text = text_model(pass->model);
    Forward *forward = &member->forward;
    *forward = (Forward){&pass->tape, pass, text, .batch = batch};
    Tensor *source = translator_encode(forward);
    for (size_t i = 0; i < text->shape.layers; i++) {
        const AttentionWeights *weights = &text->stacks[1].layers[i].cross;
        member->caches[i] = (KeyValueCache){0};
        member->caches[i].cross[0] = forward_linear(forward, weights->key, source, ACTIVATION_NONE);
        member->caches[i].cross[1] =
            forward_linear(forward, weights->value, source, ACTIVATION_NONE);
    }
    forward->caches = member->caches;
}

static bool encode(Search *search, const Examples *records, size_t first, size_t count,
                   Error *error)
{
    const TextModel *text = search->predictor->text;
    size_t limit = text->shape.positions - text->shape.first_position;
    size_t room = records->text.offsets[first + count] - records->text.offsets[first] + 2 * count;
    begin_indices(search, 2 * room + count * sizeof(SequenceSpan));
    uint32_t *words = take_indices(search, room, sizeof *words),
             *positions = take_indices(search, room, sizeof *positions), tokens = 0;
    SequenceSpan *spans = take_indices(search, count, sizeof *spans);
    for (uint32_t i = 0; i < count; tokens += spans[i++].keys) {
        const uint32_t *offsets = records->text.offsets + first + i;
        uint32_t size = 2;
        while (offsets[0] + size - 2 < offsets[1] &&
               !records->text.segments[offsets[0] + size - 2] && size <= limit)
            size++;
        if (size > limit)
            log_once("warning: of a longer sentence, only the first %zu tokens are translated",
                     --size - (size_t)2);
        for (uint32_t j = 0; j < size; j++) {
            if (j == 0)
                words[tokens + j] = WORD_OPENING;
            else if (j + 1 == size)
                words[tokens + j] = WORD_CLOSING;
            else
                words[tokens + j] = token_id(records->text.tokens[offsets[0] + j - 1]);
            positions[tokens + j] = j + (uint32_t)text->shape.first_position;
        }
        spans[i] = (SequenceSpan){tokens, size, tokens, size, 0};
        search->sentences[i] =
            (Sentence){spans[i], MINIMUM(2 * (size_t)size + 10, limit), 0, NO_NODE, -INFINITY};
        search->most_keys = MAXIMUM(search->most_keys, size);
        if (size > 2)
            add_node(search, (Node){WORD_OPENING, i, NO_NODE, 0});
    }
    PackedSequences sequences = {{tokens, words, NULL},
                                 {tokens, positions, NULL},
                                 .layout = {search->most_keys, search->most_keys, spans, NULL}};
    Pass *pass = &search->predictor->pass;
    pass_open(pass, false);
    MicroBatch batch =
        send_indices(search, &pass->tape, (MicroBatch){count, .sequences = {sequences}});
    for (Member *member = search->members; pass; pass = pass->next_member, member++) {
        if (member != search->members)
            pass_open(pass, false);
        encode_with(member, pass, batch);
        if (!pass_is_healthy(pass, error))
            return false;
    }
    return true;
}

static MicroBatch describe_step(Search *search, uint32_t step)
{
    size_t rows = search->end - search->first, keys = rows * (step + 1);
    begin_indices(search, 2 * (rows + keys + rows * sizeof(SequenceSpan)));
    uint32_t *words = take_indices(search, rows, sizeof *words),
             *positions = take_indices(search, rows, sizeof *positions);
    uint32_t *cached_rows = take_indices(search, keys, sizeof *cached_rows),
             *current_rows = take_indices(search, keys, sizeof *current_rows);
    SequenceSpan *self = take_indices(search, rows, sizeof *self),
                 *cross = take_indices(search, rows, sizeof *cross);
    for (uint32_t row = 0, at = 0; row < rows; row++) {
        Node node = search->nodes[search->first + row];
        SequenceSpan source = search->sentences[node.sentence].source;
        words[row] = node.token;
        positions[row] = step + (uint32_t)search->predictor->text->shape.first_position;
        self[row] = (SequenceSpan){row, 1, at, step + 1, 0};
        cross[row] = (SequenceSpan){row, 1, source.key, source.keys, 0};
        for (uint32_t position = 0; position <= step; position++, at++) {
            cached_rows[at] =
                position < step
                    ? (uint32_t)((size_t)node.parent - search->previous) * step + position
                    : NO_ROW;
            current_rows[at] = position < step ? NO_ROW : row;
        }
    }
    return (MicroBatch){rows,
                        .sequences[1] = {{rows, words, NULL},
                                         {rows, positions, NULL},
                                         .layout = {1, step + 1, self, NULL}},
                        .cross = {1, search->most_keys, cross, NULL},
                        .keys = {{keys, cached_rows, NULL}, {keys, current_rows, NULL}}};
}

/* Returns the device's copy of the arrays that choose the step's candidates. */
static TopK describe_choice(Search *search, Tape *tape, uint32_t step)
{
    const TextPredictor *predictor = search->predictor;
    size_t rows = search->end - search->first;
    begin_indices(search, 2 * rows);
    for (size_t row = 0; row < rows; row++) {
        Node node = search->nodes[search->first + row];
        bool must_close = step + 1 >= search->sentences[node.sentence].longest;
        search->indices[row] =
            must_close ? WORD_CLOSING + 1
                       : (uint32_t)predictor->text->codec.tokenizers[1]->spellings.count;
        memcpy(&search->indices[rows + row], &node.score, sizeof node.score);
    }
    const Tensor *copy = tape_typed_tensor(tape, TENSOR_INDEX, 2, rows);
    if (!tape_is_healthy(tape))
        return (TopK){0};
    tape->device->upload(tape->device, copy->indices, search->indices, tensor_bytes(copy));
    return (TopK){.rows = rows,
                  .classes = predictor->text->shape.words[1],
                  .first = WORD_CLOSING,
                  .k = 2 * predictor->config->answer.beam,
                  .ends = copy->indices,
                  .priors = copy->data + rows};
}

/* Runs each member's decoder for one step. Returns the mean of their logits, or NULL. */
static Tensor *step_logits(Search *search, MicroBatch batch, Error *error)
{
    Tensor *mean = NULL;
    for (Member *member = search->members; member < search->members_end; member++) {
        Forward *forward = &member->forward;
        forward->batch = batch;
        mean = forward_mean_logits(forward, translator_decode(forward), mean,
                                   search->predictor->members);
        if (!tape_is_healthy(forward->tape)) {
            *error = forward->tape->error;
            return NULL;
        }
    }
    return mean;
}

/* Runs one decoder step, which leaves the best extensions of each hypothesis in search->candidates.
 * The logits stay on the device. */
static bool decode(Search *search, uint32_t step, Error *error)
{
    for (Member *member = search->members; member < search->members_end; member++)
        tape_begin(member->forward.tape = &member->steps[step % 2], false);
    Tape *tape = search->members->forward.tape;
    Device *device = tape->device;
    TopK choice = describe_choice(search, tape, step);
    MicroBatch batch = send_indices(search, tape, describe_step(search, step));
    Tensor *logits = step_logits(search, batch, error);
    if (!logits)
        return false;
    float *log_sums = tape_allocate(tape, choice.rows);
    size_t count = choice.rows * choice.k;
    choice.candidates =
        (ScoredClass *)tape_allocate(tape, count * sizeof(ScoredClass) / sizeof(float));
    tape_softmax_loss(tape, logits, (Softmax){.rows = logits->rows, .log_sums = log_sums});
    if (tape->error.kind) {
        *error = tape->error;
        return false;
    }
    choice.logits = logits->data;
    choice.log_sums = log_sums;
    device->top_k(device, &choice);
    ARRAY_RESERVE(search->candidates, search->candidate_capacity, count);
    device->download(device, search->candidates, choice.candidates, count * sizeof(ScoredClass));
    return device->is_healthy(device, error);
}

/* Finds the `most` best extensions of the nodes from `first` to before `end`, by descending score.
 * Each node has that many candidates. */
static size_t find_best(const Search *search, size_t first, size_t end, Node *best, size_t most)
{
    size_t count = 0;
    float threshold = -INFINITY;
    assert(most > 0);
    for (size_t parent = first; parent < end; parent++) {
        const ScoredClass *own = search->candidates + (parent - search->first) * most;
        for (size_t i = 0; i < most && own[i].score > threshold; i++) {
            size_t at = (count += count < most) - 1;
            for (; at && own[i].score > best[at - 1].score; at--)
                best[at] = best[at - 1];
            best[at] =
                (Node){own[i].index, search->nodes[parent].sentence, (int32_t)parent, own[i].score};
            threshold = count == most ? best[most - 1].score : threshold;
        }
    }
    return count;
}

/* Extends one sentence's hypotheses. A hypothesis finishes if its end token is among the step's
 * `beam` best candidates. The sentence is done once `beam` hypotheses have finished. */
static void extend(Search *search, size_t first, size_t end, uint32_t step)
{
    const __typeof__(search->predictor->config->answer) *settings =
        &search->predictor->config->answer;
    Sentence *sentence = &search->sentences[search->nodes[first].sentence];
    Node best[2 * WIDEST_BEAM];
    size_t count = find_best(search, first, end, best, 2 * settings->beam);
    for (size_t i = 0; i < MINIMUM(count, settings->beam); i++) {
        double normalized_score = best[i].score / pow(step + 1, settings->length_penalty);
        sentence->finished += best[i].token == WORD_CLOSING;
        if (best[i].token == WORD_CLOSING && normalized_score > sentence->normalized_score)
            sentence->normalized_score = normalized_score, sentence->best = best[i].parent;
    }
    for (size_t i = 0, kept = 0;
         i < count && kept < settings->beam && sentence->finished < settings->beam; i++)
        if (best[i].token != WORD_CLOSING)
            add_node(search, best[i]), kept++;
}

static void append_translation(const Search *search, const Sentence *sentence, Bytes *lines)
{
    uint32_t *ids = memory_resize(NULL, sentence->longest, sizeof *ids),
             *end = ids + sentence->longest, *first = end;
    for (int32_t at = sentence->best; at != NO_NODE && search->nodes[at].parent != NO_NODE;
         at = search->nodes[at].parent)
        *--first = search->nodes[at].token;
    words_decode(search->predictor->text->codec.tokenizers[1], first, (size_t)(end - first), lines);
    bytes_append(lines, "\n", 1);
    free(ids);
}

static bool translate(TextPredictor *predictor, const Examples *records, size_t first, size_t count,
                      Bytes *lines, Error *error)
{
    Member *members = ((BeamPredictor *)predictor)->members;
    Search search = {predictor, members, members + predictor->members,
                     .sentences = memory_allocate(count, sizeof(Sentence))};
    bool is_healthy = encode(&search, records, first, count, error);
    for (uint32_t step = 0; is_healthy && search.end < search.node_count; step++) {
        search.previous = search.first;
        search.first = search.end;
        search.end = search.node_count;
        is_healthy = predictor_may_go_on(&predictor->base, error) && decode(&search, step, error);
        for (size_t from = search.first, to = from; is_healthy && from < search.end; from = to) {
            while (to < search.end && search.nodes[to].sentence == search.nodes[from].sentence)
                to++;
            extend(&search, from, to, step);
        }
    }
    for (size_t i = 0; is_healthy && i < count; i++)
        append_translation(&search, &search.sentences[i], lines);
    free(search.sentences);
    free(search.nodes);
    free(search.indices);
    free(search.candidates);
    return is_healthy;
}

static bool predict(Predictor *base, const Examples *records, Features *collated,
                    Predictions *predictions, Error *error)
{
    (void)collated;
    TextPredictor *self = (TextPredictor *)base;
    size_t most =
        (self->collator.device->is_host ? HOST_ROWS : DEVICE_ROWS) / self->config->answer.beam;
    for (size_t first = 0; first < records->count; first += most)
        if (!translate(self, records, first, MINIMUM(most, records->count - first),
                       &predictions->lines, error))
            return false;
    predictions->count += records->count;
    return true;
}

static void close_predictor(Predictor *base)
{
    BeamPredictor *self = (BeamPredictor *)base;
    for (size_t i = 0; i < self->base.members; i++) {
        tape_free(&self->members[i].steps[0]);
        tape_free(&self->members[i].steps[1]);
    }
    free(self->members);
    text_predictor_close(base);
}

Predictor *beam_predictor_open(Model *model, Pass *pass, Error *error)
{
    Device *device = pass->tape.device;
    Predictor base = {.predict = predict, .close = close_predictor};
    BeamPredictor *self =
        (BeamPredictor *)text_predictor_open(sizeof *self, base, model, device, error);
    if (!self)
        return NULL;
    self->members = memory_allocate(self->base.members, sizeof *self->members);
    for (size_t i = 0; i < self->base.members; i++) {
        tape_init(&self->members[i].steps[0], device);
        tape_init(&self->members[i].steps[1], device);
    }
    return &self->base.base;
}
