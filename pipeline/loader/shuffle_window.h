/* A window of records that the batcher fills, and then emits in another order: shuffled, or for a
 * text task as its codec arranges them.
 *
 * A checkpoint does not hold the records. While a window is emitted, the saved cursors stay at its
 * start, and `state` says how to read it again and how many of its items were trained. */
#pragma once

#include "pipeline/loader/batch.h"
#include "pipeline/loader/input_scheduler.h"

typedef struct ShuffleWindow {
    const Codec *codec; /* or NULL */
    Examples records;
    Bytes rejects; /* of the bad records among them, as in Batch.rejects */
    Window state;
    Items items; /* the order in which to emit */
} ShuffleWindow;

void shuffle_window_init(ShuffleWindow *window, const Decoding *decoding);
void shuffle_window_free(ShuffleWindow *window);

/* Whether it is being filled or emitted. */
static inline bool shuffle_window_is_open(const ShuffleWindow *window)
{
    return window->state.run_count > 0;
}

/* Records which input a take came from, so that a resumed job can repeat it. */
void shuffle_window_record_take(ShuffleWindow *window, const Scheduled *scheduled, Take take);

bool shuffle_window_is_full(const ShuffleWindow *window, size_t most_records);

/* Ends the filling. The order will depend on the job's seed and the count of records read so far.
 */
void shuffle_window_seal(ShuffleWindow *window, uint64_t job_seed, uint64_t records_read);

/* Fails if the records that were read again differ from those that were sealed. */
bool shuffle_window_verify(ShuffleWindow *window, Error *error);

/* Orders the items, and stores the window's state in the batch that gets the next item. */
void shuffle_window_arrange(ShuffleWindow *window, bool shuffles, Batch *batch);

/* The next item to emit, or NULL. */
const Item *shuffle_window_peek(const ShuffleWindow *window);
void shuffle_window_emit(ShuffleWindow *window, Batch *batch);

/* Empties the window. The batch, which has its last item, gets its rejects. */
void shuffle_window_close(ShuffleWindow *window, Batch *batch);
