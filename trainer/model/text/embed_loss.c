#include "trainer/model/text/embed_loss.h"

#include "trainer/model/text/embed_collate.h"
#include "trainer/model/text/embed_modules.h"
#include "trainer/model/text/forward.h"

typedef struct EmbedStep {
    Exchange exchange;
    Pass *pass;
    const LossOptions *options;
    const EmbedBatch *batch;
    const SentenceModel *model;
    void (*backward_hook)(void *context);
    bool exchanges; /* the other trainers send their embeddings */

    /* [texts][dimension], on the device: the embeddings, and after the loss their gradients. */
    float *table;

    size_t first, end; /* the micro-batches that the loss compares */
    size_t current;    /* the micro-batch that is on the tape */
    Forward forward;   /* of that one; the backward pass may run its layers again */
    Tensor *embeddings;
} EmbedStep;

static float *table_at(const EmbedStep *step, size_t micro_batch)
{
    return step->table + step->batch->starts[micro_batch].text * step->model->dimension;
}

/* Copies as many rows as these micro-batches have texts. */
static void copy_rows(const EmbedStep *step, size_t first, size_t end, const float *from, float *to)
{
    Device *device = step->pass->tape.device;
    size_t width = step->model->dimension;
    size_t rows = step->batch->starts[end].text - step->batch->starts[first].text;
    device->copy_columns(device, &(Columns){rows, width, width, width, from, .to = to});
}

/* Without `is_learning` no activations are kept. Only the last of this trainer's micro-batches
 * completes the gradients, so the tape's hook is called only for that one. */
static void run_forward(EmbedStep *step, size_t micro_batch, bool is_learning)
{
    Pass *pass = step->pass;
    const TextModel *text = text_model(pass->model);
    pass->tape.is_learning = is_learning;
    pass_reopen(pass);
    pass->tape.backward_hook = micro_batch + 1 == step->batch->end_own ? step->backward_hook : NULL;
    step->current = micro_batch;
    step->forward = (Forward){
        &pass->tape, pass, text,
        micro_batch_staged(pass->features->micro_batches[micro_batch], pass->device_offset),
        .is_rehearsal = step->options->is_learning && !is_learning};
    step->embeddings = text->task->run(&step->forward, (Softmax){0});
}

static void store_embeddings(const EmbedStep *step)
{
    if (tape_is_healthy(&step->pass->tape))
        copy_rows(step, step->current, step->current + 1, step->embeddings->data,
                  table_at(step, step->current));
}

/* The rows that only fill a bucket get zeros. `gradients` may be NULL. */
static void load_gradients(const EmbedStep *step, float *gradients)
{
    Device *device = step->pass->tape.device;
    if (!gradients || !tape_is_healthy(&step->pass->tape))
        return;
    device->clear(device, tensor_floats(step->embeddings), gradients);
    copy_rows(step, step->current, step->current + 1, table_at(step, step->current), gradients);
}

/* Joins the micro-batch on the tape with the others that the loss compares. A trainer's table has
 * zeros for the other trainers' texts, so the sum of the tables is exact. */
static void move_embeddings(const Exchange *exchange, float *from, float *to, size_t width,
                            bool is_backward)
{
    const EmbedStep *step = (const EmbedStep *)exchange;
    if (is_backward) {
        copy_rows(step, step->first, step->end, from, table_at(step, step->first));
        load_gradients(step, to);
        return;
    }
    store_embeddings(step);
    if (step->exchanges)
        step->pass->remote->sum(step->pass->remote, step->table, step->batch->texts * width);
    copy_rows(step, step->first, step->end, table_at(step, step->first), to);
}

static void rank_candidates(const EmbedStep *step, Tensor *all, float scale)
{
    const EmbedBatch *batch = step->batch;
    Tape *tape = &step->pass->tape;
    ptrdiff_t offset = step->pass->device_offset;
    Tensor *anchors = tape_select_rows(
        tape, all, (RowSelection){batch->records, staged_at(batch->anchors, offset), NULL});
    Tensor *candidates = tape_select_rows(
        tape, all,
        (RowSelection){batch->texts - batch->records, staged_at(batch->candidates, offset), NULL});
    anchors = tape_norm(tape, anchors, (Dropout){.scale = scale}, NULL, NULL, NULL, 0);
    tape_softmax_loss(tape, tape_logits(tape, anchors, candidates, NULL),
                      (Softmax){.rows = batch->records,
                                .labels = staged_at(batch->positives, offset),
                                .weights = staged_at(batch->weights, offset),
                                .smoothing = (float)step->pass->model->config->train.smoothing,
                                .scale = 1,
                                .loss_scale = step->options->loss_scale,
                                .accumulator = step->options->accumulator});
}

static void fit_scores(const EmbedStep *step, Tensor *all, float scale)
{
    const EmbedBatch *batch = step->batch;
    ptrdiff_t offset = step->pass->device_offset;
    size_t first = batch->starts[step->first].record;
    tape_pair_loss(
        &step->pass->tape, all,
        (PairLoss){.is_cosent = step->pass->model->config->embed.loss != SENTENCE_LOSS_MSE,
                   .scores = staged_at(batch->scores + first, offset),
                   .weights = staged_at(batch->weights + first, offset),
                   .scale = scale,
                   .loss_scale = step->options->loss_scale,
                   .accumulator = step->options->accumulator});
}

/* Runs the micro-batch on the tape backward, from the gradients in the table. */
static void run_backward(const EmbedStep *step)
{
    load_gradients(step, tape_gradient(&step->pass->tape, step->embeddings));
    tape_backward(&step->pass->tape);
}

/* Runs the loss, and backward from it through the micro-batch on the tape. A trainer without
 * records still runs backward, which gives it gradients of zero. */
static void run_loss(EmbedStep *step)
{
    Tape *tape = &step->pass->tape;
    size_t texts = step->batch->starts[step->end].text - step->batch->starts[step->first].text;
    if (!texts) {
        run_backward(step);
        return;
    }
    Tensor *all = tape_exchange(tape, step->embeddings, texts, &step->exchange);
    if (step->model->similarity == SIMILARITY_COSINE)
        all = tape_unit_rows(tape, all);
    float scale = embed_loss_scale(step->model, step->pass->model->config);
    if (step->batch->scored)
        fit_scores(step, all, scale);
    else
        rank_candidates(step, all, scale);
}

static void compare_all(EmbedStep *step)
{
    const EmbedBatch *batch = step->batch;
    step->end = step->pass->features->micro_batch_count;
    for (size_t i = 0; i < step->end; i++) {
        bool is_own = i >= batch->first_own && i < batch->end_own;
        if (i == batch->first_own || (!is_own && step->exchanges))
            continue;
        run_forward(step, i, false);
        store_embeddings(step);
    }
    run_forward(step, batch->first_own, step->options->is_learning);
    run_loss(step);
    for (size_t i = batch->first_own + 1; step->options->is_learning && i < batch->end_own; i++) {
        run_forward(step, i, true);
        run_backward(step);
    }
}

/* A squared error depends on one record alone, so each micro-batch runs only once. */
static void fit_each(EmbedStep *step)
{
    for (step->first = 0; step->first < step->batch->end_own; step->first++) {
        step->end = step->first + 1;
        run_forward(step, step->first, step->options->is_learning);
        run_loss(step);
    }
}

void embed_loss(Pass *pass, const LossOptions *options)
{
    Tape *tape = &pass->tape;
    const Config *config = pass->model->config;
    EmbedStep step = {{move_embeddings},
                      pass,
                      options,
                      pass->features->head_inputs,
                      sentence_model(text_model(pass->model)),
                      .backward_hook = tape->backward_hook};
    step.exchanges = step.batch->is_shared && pass->remote && pass->remote->sum;
    tape->recomputes = config->train.recompute;
    pass_open(pass, options->is_learning);

    size_t floats = step.batch->texts * step.model->dimension;
    arena_renew(&pass->lasting, tape->device);
    step.table = arena_take(&pass->lasting, tape->device, floats * sizeof(float), &tape->error);
    if (!tape_is_healthy(tape))
        return;
    if (step.exchanges)
        tape->device->clear(tape->device, floats, step.table);
    if (config->embed.loss == SENTENCE_LOSS_MSE)
        fit_each(&step);
    else
        compare_all(&step);
    tape->backward_hook = step.backward_hook;
}
