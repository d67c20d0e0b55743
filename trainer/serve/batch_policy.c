#include "trainer/serve/batch_policy.h"

#include "pipeline/base/memory.h"
#include "trainer/serve/http.h"

#include <math.h>
#include <stdio.h>

/* This bounds a batch's memory, and its time if the estimate is far too low. */
enum { MOST_BATCHED_BYTES = 256 << 10 };

/* The estimate rises at once, and falls by this part of the difference with each batch. A text that
 * is mostly cut off is cheap for its size, and must not make the next batch too long. */
static const double FALL = 0.25;

bool batch_policy_is_active(const BatchPolicy *policy)
{
    return policy->budget > 0 && policy->seconds_per_byte > 0;
}

double batch_policy_share(const BatchPolicy *policy, size_t bytes)
{
    double seconds_per_byte = policy->seconds_per_byte;
    if (!batch_policy_is_active(policy))
        return INFINITY;
    return (double)bytes * MAXIMUM(seconds_per_byte / policy->budget, 1.0 / MOST_BATCHED_BYTES);
}

/* Of two threads that update the estimate at once, one may be lost, which does no harm. */
void batch_policy_learn(BatchPolicy *policy, size_t requests, size_t bytes, double seconds)
{
    double known = policy->seconds_per_byte, seen = seconds / (double)MAXIMUM(bytes, 1);
    policy->seconds_per_byte = MAXIMUM(seen, known + (seen - known) * FALL);
    size_t bucket = 0;
    while (requests > (size_t)1 << bucket)
        bucket++;
    policy->batches[bucket]++;
    policy->requests += requests;
}

void batch_policy_forget(BatchPolicy *policy)
{
    if (policy->seconds_per_byte != 0)
        policy->seconds_per_byte = 0;
}

void batch_policy_write_metrics(const BatchPolicy *policy, Bytes *page)
{
    prometheus_describe_histogram(page, "batch_requests",
                                  "Requests to a text model that were scored as one batch.");
    double batches = 0;
    for (size_t bucket = 0; bucket < BATCH_SIZE_BUCKETS; bucket++) {
        char most[12];
        snprintf(most, sizeof most, "%u", 1U << bucket);
        batches += (double)policy->batches[bucket];
        prometheus_sample(page, "batch_requests_bucket", "le", most, batches);
    }
    prometheus_sample(page, "batch_requests_bucket", "le", "+Inf", batches);
    prometheus_sample(page, "batch_requests_sum", NULL, NULL, (double)policy->requests);
    prometheus_sample(page, "batch_requests_count", NULL, NULL, batches);
}
