#include "trainer/model/text/predictor.h"

#include "pipeline/base/memory.h"

#include <stdlib.h>

enum { HOST_TOKENS = 1536, DEVICE_TOKENS = 16384, LANES = 8 };

static const struct {
    bool (*answer)(Answerer *answerer, const Examples *records, Error *error);
    void (*measure)(const Answerer *answerer, json_t *metrics);
    const char *merit, *gap;
} TASKS[] = {[TEXT_CLASSIFY] = {classes_answer, classes_measure, "accuracy", "null\n"},
             [TEXT_MRC] = {spans_answer, spans_measure, "f1", "null\n"},
             [TEXT_TRANSLATE] = {beam_answer, beam_measure, "bleu", "\n"}};

Answerer *answerer_create(Model *model, Device *device, Error *error)
{
    Answerer *answerer = memory_allocate(1, sizeof *answerer);
    const TextModel *text = answerer->text = model->text;
    TextCodec *codec = memcpy(&answerer->codec, &text->codec, sizeof *codec);
    codec->answerless_share = 1;
    codec->counts_both_readings = model->config->train.eval_all;
    codec->counts = NULL;
    codec->lanes = codec->is_original ? codec->lanes : MINIMUM(codec->lanes, LANES);
    answerer->config = model->config;
    answerer->pass.model = model;
    answerer->collator = (Collator){.device = device, .text = text, .pieces = 1};
    tape_init(&answerer->pass.tape, device);
    tape_init(&answerer->steps[0], device);
    tape_init(&answerer->steps[1], device);
    examples_init(&answerer->windows, &model->schema);
    if ((answerer->accumulator = device->allocate(device, sizeof(MetricAccumulator), error)) &&
        (answerer->memory = device->allocate(
             device, codec->lanes * text_lane_floats(text) * sizeof(float), error)))
        return answerer;
    answerer_destroy(answerer);
    return NULL;
}

void answerer_destroy(Answerer *answerer)
{
    if (!answerer)
        return;
    Device *device = answerer->collator.device;
    device->release(device, answerer->accumulator);
    device->release(device, answerer->memory);
    pass_free(&answerer->pass);
    tape_free(&answerer->steps[0]);
    tape_free(&answerer->steps[1]);
    features_free(&answerer->collator, &answerer->features);
    examples_free(&answerer->windows);
    bytes_free(&answerer->lines);
    bytes_free(&answerer->predictions);
    bytes_free(&answerer->n_best);
    free(answerer->items.items);
    free(answerer->logits);
    free(answerer->classes);
    free(answerer);
}

/* The download also shows that the device is done with the parcel. */
static bool score_windows(Answerer *answerer, Error *error)
{
    Pass *pass = &answerer->pass;
    Device *device = pass->tape.device;
    features_prepare(&answerer->collator, &answerer->windows, pass->features = &answerer->features);
    if (!features_are_whole(pass->features, error))
        return false;
    pass_send(pass);
    const Tensor *logits = text_run(
        pass, (TextRun){.loss.accumulator = answerer->accumulator, .memory = answerer->memory});
    size_t count = logits ? logits->rows * logits->columns : 1;
    ARRAY_RESERVE(answerer->logits, answerer->logit_capacity, count);
    if (pass_is_healthy(pass, error))
        device->download(device, answerer->logits,
                         logits ? logits->data : (float *)answerer->accumulator,
                         count * sizeof(float));
    return pass_is_healthy(pass, error);
}

bool answerer_run(Answerer *answerer, const Examples *records, WindowReader *read, void *context,
                  Error *error)
{
    const TextCodec *codec = &answerer->codec;
    Examples *windows = &answerer->windows;
    size_t most = answerer->collator.device->is_host ? HOST_TOKENS : DEVICE_TOKENS;
    windows_arrange(&codec->codec, records, 0, false, &answerer->items);
    for (const Item *first = answerer->items.items, *end = first + answerer->items.count;
         first < end; first += windows->count) {
        windows->count = 0;
        do
            windows_emit(&codec->codec, records, first[windows->count], windows);
        while (first + windows->count < end && !first[windows->count - 1].ends_batch &&
               examples_id_count(windows) < most);
        if (!score_windows(answerer, error))
            return false;
        for (size_t i = 0; read && i < windows->count; i++)
            if (!first[i].is_idle)
                read(context, answerer, i, first[i].record,
                     answerer->logits + (codec->kind == TEXT_MRC ? 2 * (size_t)windows->offsets[i]
                                                                 : i * codec->labels.count));
    }
    return true;
}

bool answerer_take(Answerer *answerer, const Examples *records, Error *error)
{
    answerer->lines.size = 0;
    bool answered = TASKS[answerer->codec.kind].answer(answerer, records, error);
    answerer->count += records->count;
    return answered;
}

json_t *answerer_metrics(Answerer *answerer)
{
    Device *device = answerer->collator.device;
    double sums[2] = {0}; /* the tally's weight and loss */
    device->download(device, sums, answerer->accumulator, sizeof sums);
    json_t *metrics = json_pack("{so}", "loss", json_measure(sums[1] / sums[0]));
    TASKS[answerer->codec.kind].measure(answerer, metrics);
    return metrics;
}

const char *answerer_merit(const TextModel *text)
{
    return TASKS[text->codec.kind].merit;
}

const char *answerer_gap(const TextModel *text)
{
    return TASKS[text->codec.kind].gap;
}
