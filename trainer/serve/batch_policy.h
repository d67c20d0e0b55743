/* Decides how many waiting requests for a text model make one batch, and counts the batches.
 *
 * No request waits for others to arrive: a free thread takes what is in the queue already. A
 * request's time is estimated from its size and from the speed of recent batches, and a batch ends
 * before its estimate would pass serve.batch_budget. Any thread may call. */
#pragma once

#include "pipeline/base/bytes.h"

#include <stdatomic.h>

/* The sizes of batches are counted up to each power of two. */
enum { BATCH_SIZE_BUCKETS = 7, MOST_BATCHED_REQUESTS = 1 << (BATCH_SIZE_BUCKETS - 1) };

/* Start from a zeroed one, and set its budget. */
typedef struct BatchPolicy {
    double budget;
    _Atomic double seconds_per_byte; /* 0 until a model that can batch has answered */
    _Atomic uint64_t batches[BATCH_SIZE_BUCKETS], requests;
} BatchPolicy;

bool batch_policy_is_active(const BatchPolicy *policy);

/* The share of a batch that a body of this size takes. Above 1, the request is scored alone. */
double batch_policy_share(const BatchPolicy *policy, size_t bytes);

/* Notes a batch that has been scored, even one of a single request. */
void batch_policy_learn(BatchPolicy *policy, size_t requests, size_t bytes, double seconds);

/* Stops batching until the next batch_policy_learn. */
void batch_policy_forget(BatchPolicy *policy);

/* Appends the histogram of the batches' sizes, in Prometheus's format. */
void batch_policy_write_metrics(const BatchPolicy *policy, Bytes *page);
