/* How a job's live inputs are doing: their health, their lag, and the age of what is trained. */
#pragma once

#include "dist/wire.h"
#include "pipeline/loader/data_loader.h"

typedef struct InputStatus {
    StreamHealth health;
    int64_t newest_time; /* of a trained record, or NO_TIME */
    json_t *lags;        /* by partition; null while the partition's end is unknown */
} InputStatus;

/* The status of the inputs that one trainer reads, which are its `share`. */
InputStatus input_status_of(DataLoader *loader, Partition share, bool is_joined);
void input_status_free(InputStatus *status);

/* Adds the status of the trainer called `name`. The worse health counts. */
void input_status_merge(InputStatus *status, const InputStatus *other, const char *name);

void input_status_put(Bytes *draft, const InputStatus *status);
InputStatus input_status_get(Message *message);

/* Appends the status to a Prometheus page. */
void input_status_expose(const InputStatus *status, Bytes *page);
