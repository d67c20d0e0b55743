#include "trainer/model/text/predictor.h"

#include "pipeline/base/memory.h"
#include "trainer/model/text/forward.h"

#include <stdlib.h>

enum { HOST_TOKENS = 1536, DEVICE_TOKENS = 16384, LANES = 8 };

/* An ensemble's loss holds all the logits of a batch in memory, so its batches are smaller. */
enum { HOST_ENSEMBLE_TOKENS = 512, DEVICE_ENSEMBLE_TOKENS = 4096 };

Predictor *text_predictor_open(size_t size, Predictor base, Model *model, Device *device,
                               Error *error)
{
    TextPredictor *predictor = memory_allocate(1, size);
    predictor->base = base;
    const TextModel *text = predictor->text = text_model(model);
    TextCodec *codec = memcpy(&predictor->codec, &text->codec, sizeof *codec);
    codec->answerless_share = 1;
    codec->counts_both_readings = model->config->train.eval_all;
    codec->counts = NULL;
    codec->class_weights = NULL;
    codec->smoothing = 0;
    codec->lanes = codec->is_original ? codec->lanes : MINIMUM(codec->lanes, LANES);

    /* Paddle's own models pad their batches, or keep a memory from one record to the next. */
    predictor->base.can_batch_requests = !codec->is_original && !text->shape.is_original;
    predictor->config = model->config;
    predictor->pass.model = model;
    predictor->collator =
        (Collator){.collate = text_collate, .model = model, .device = device, .micro_batches = 1};
    tape_init(&predictor->pass.tape, device);
    predictor->members = pass_add_members(&predictor->pass);
    examples_init(&predictor->windows, &model->schema);
    size_t memory_bytes = codec->lanes * text_lane_floats(text) * sizeof(float);
    predictor->accumulator = device->allocate(device, sizeof(MetricAccumulator), error);
    if (predictor->accumulator)
        predictor->memory = device->allocate(device, memory_bytes, error);
    if (predictor->memory)
        return &predictor->base;
    text_predictor_close(&predictor->base);
    return NULL;
}

void text_predictor_close(Predictor *base)
{
    TextPredictor *predictor = (TextPredictor *)base;
    Device *device = predictor->collator.device;
    device->release(device, predictor->accumulator);
    device->release(device, predictor->memory);
    pass_free(&predictor->pass);
    features_free(&predictor->collator, &predictor->features);
    examples_free(&predictor->windows);
    free(predictor->items.items);
    free(predictor->logits);
    free(predictor);
}

/* The download also waits until the device has finished with the staging buffer. */
static bool score_windows(TextPredictor *predictor, Error *error)
{
    Pass *pass = &predictor->pass;
    Device *device = pass->tape.device;
    features_collate(&predictor->collator, &predictor->windows,
                     pass->features = &predictor->features);
    if (!features_check(pass->features, error))
        return false;
    pass_send(pass);
    const Tensor *logits = text_run(
        pass, (TextRun){.loss.accumulator = predictor->accumulator, .memory = predictor->memory});
    size_t count = logits ? logits->rows * logits->columns : 1;
    ARRAY_RESERVE(predictor->logits, predictor->logit_capacity, count);
    if (pass_is_healthy(pass, error))
        device->download(device, predictor->logits,
                         logits ? logits->data : (float *)predictor->accumulator,
                         count * sizeof(float));
    return pass_is_healthy(pass, error);
}

/* Weights in int8 are packed already, so small batches cost them nothing. Their size then follows
 * the threads, and so must not matter to the results. */
static size_t batch_tokens(const TextPredictor *predictor)
{
    const Device *device = predictor->collator.device;
    if (predictor->members > 1)
        return device->is_host ? HOST_ENSEMBLE_TOKENS : DEVICE_ENSEMBLE_TOKENS;
    if (!device->is_host)
        return DEVICE_TOKENS;
    if (predictor->pass.model->is_int8 && predictor->base.can_batch_requests)
        return cpu_int8_best_rows(device);
    return HOST_TOKENS;
}

bool text_predictor_run(TextPredictor *predictor, const Examples *records, WindowReader *read,
                        void *context, Error *error)
{
    const TextCodec *codec = &predictor->codec;
    Examples *windows = &predictor->windows;
    size_t most = batch_tokens(predictor);
    codec->codec.arrange(&codec->codec, records, 0, false, &predictor->items);
    for (const Item *first = predictor->items.items, *end = first + predictor->items.count;
         first < end; first += windows->count) {
        windows->count = 0;
        do
            codec->codec.emit(&codec->codec, records, first[windows->count], windows);
        while (first + windows->count < end && !first[windows->count - 1].ends_batch &&
               examples_token_count(windows) < most);
        if (!predictor_may_go_on(&predictor->base, error) || !score_windows(predictor, error))
            return false;
        for (size_t i = 0; read && i < windows->count; i++)
            if (!first[i].is_idle)
                read(context, predictor, i, first[i].record);
    }
    return true;
}

double text_predictor_loss(const TextPredictor *predictor)
{
    Device *device = predictor->collator.device;
    double sums[2] = {0}; /* the accumulator's weight and loss */
    device->download(device, sums, predictor->accumulator, sizeof sums);
    return sums[1] / sums[0];
}
