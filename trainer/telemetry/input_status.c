#include "trainer/telemetry/input_status.h"

#include "pipeline/base/json.h"
#include "pipeline/base/memory.h"
#include "pipeline/base/timestamp.h"
#include "trainer/serve/http.h"

#include <math.h>
#include <stdio.h>

static json_t *measure_lags(Position *position, Partition share, bool is_joined)
{
    json_t *lags = json_object();
    pthread_mutex_lock(&position->lock);
    for (size_t i = 0; i < position->input_count; i++)
        for (size_t j = 0; j < position->input_states[i]->partition_count; j++) {
            const PartitionState *partition = position->input_states[i]->partitions[j];
            uint64_t available = partition->available, trained = partition->cursors[TRAINED].anchor;
            if (available == NOTHING_AVAILABLE || !part_is_own(share, partition->name, is_joined))
                continue;
            json_object_set_new(lags, partition->name,
                                available == END_UNKNOWN
                                    ? json_null()
                                    : json_count(available - MINIMUM(trained, available)));
        }
    pthread_mutex_unlock(&position->lock);
    return lags;
}

InputStatus input_status_of(DataLoader *loader, Partition share, bool is_joined)
{
    return (InputStatus){loader_health(loader), loader_newest_time(loader),
                         measure_lags(loader_position(loader), share, is_joined)};
}

void input_status_free(InputStatus *status)
{
    json_decref(status->lags);
    status->lags = NULL;
}

void input_status_merge(InputStatus *status, const InputStatus *other, const char *name)
{
    if (other->health.state > status->health.state) {
        status->health.state = other->health.state;
        snprintf(status->health.cause, sizeof status->health.cause, "%.90s: %.500s", name,
                 other->health.cause);
    }
    status->newest_time = MAXIMUM(status->newest_time, other->newest_time);
    json_object_update(status->lags, other->lags);
}

void input_status_put(Bytes *draft, const InputStatus *status)
{
    wire_put(draft, &status->health, 1, sizeof status->health);
    wire_put(draft, &status->newest_time, 1, sizeof status->newest_time);
    wire_put_json(draft, status->lags);
}

InputStatus input_status_get(Message *message)
{
    InputStatus status;
    wire_get(message, &status.health, 1, sizeof status.health);
    wire_get(message, &status.newest_time, 1, sizeof status.newest_time);
    status.lags = wire_get_json(message);
    return status;
}

void input_status_expose(const InputStatus *status, Bytes *page)
{
    prometheus_describe(page, "kafka_lag",
                        "Offsets between the end of a partition and what is trained, or NaN while "
                        "the end is unknown.");
    const char *partition;
    json_t *lag;
    json_object_foreach (status->lags, partition, lag)
        prometheus_sample(page, "kafka_lag", "partition", partition,
                          json_is_number(lag) ? json_number_value(lag) : NAN);
    double age = NAN;
    if (status->newest_time != NO_TIME)
        age = (double)MAXIMUM(timestamp_now() - status->newest_time, 0) / 1000;
    prometheus_single(page, "newest_record_age_seconds",
                      "Time since the event time of the newest trained record.", age);
    if (status->health.state == STREAM_NONE)
        return;
    prometheus_single(page, "kafka_connected", "1 while every partition can be read.",
                      status->health.state == STREAM_CONNECTED);
    prometheus_single(page, "kafka_failed",
                      "1 while reading fails for a cause that will not mend by itself.",
                      status->health.state == STREAM_FAILED);
}
