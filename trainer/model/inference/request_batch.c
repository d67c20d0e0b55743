#include "trainer/model/inference/request_batch.h"

#include "pipeline/base/memory.h"

#include <stdlib.h>
#include <string.h>

void request_batch_begin(RequestBatch *batch, const Model *model)
{
    if (!batch->examples.offsets)
        examples_init(&batch->examples, &model->schema);
    batch->examples.count = 0;
    predictions_reset(&batch->predictions, model);
}

void request_batch_free(RequestBatch *batch)
{
    examples_free(&batch->examples);
    free(batch->positions);
    predictions_free(&batch->predictions);
    *batch = (RequestBatch){0};
}

void request_batch_add(RequestBatch *batch, const Examples *records, uint64_t position)
{
    size_t first = batch->examples.count;
    ARRAY_RESERVE(batch->positions, batch->position_capacity, first + records->count);
    for (size_t i = 0; i < records->count; i++)
        batch->positions[first + i] = position + i;
    examples_append(&batch->examples, records, 0, records->count);
}

/* Moves the first of the lines to the end of `all`. */
static void move_line(Slice *lines, Predictions *all)
{
    const char *newline = memchr(lines->text, '\n', lines->size);
    size_t size = (size_t)(newline + 1 - lines->text);
    bytes_append(&all->lines, lines->text, size);
    all->count++;
    *lines = (Slice){lines->text + size, lines->size - size};
}

bool request_batch_predict(RequestBatch *batch, const Model *model, Predictor *predictor,
                           BatchedRequest *requests, size_t count, Predictions *all, Error *error)
{
    predictor->positions = batch->positions;
    bool is_predicted =
        !batch->examples.count ||
        predictor->predict(predictor, &batch->examples, NULL, &batch->predictions, error);
    predictor->positions = NULL;
    if (!is_predicted)
        return false;

    predictions_reset(all, model);
    Slice lines = {batch->predictions.lines.data, batch->predictions.lines.size};
    size_t example = 0;
    for (BatchedRequest *request = requests; request < requests + count; request++) {
        if (!request->is_scored)
            continue;
        size_t end = example + request->good_records;
        request->first_byte = all->lines.size;
        for (size_t record = 0; record < request->records; record++) {
            if (example < end && batch->positions[example] == record) {
                move_line(&lines, all);
                example++;
            } else {
                predictions_add_missing(all, model);
            }
        }
        request->size = all->lines.size - request->first_byte;
    }
    return true;
}
