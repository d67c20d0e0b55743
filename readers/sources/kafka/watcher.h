/* A thread that asks the brokers for each partition's end once a second, on connections of its
 * own. So the lag and the stream's health stay current while the consumer waits for a slow trainer,
 * or for messages that never come. It logs a problem once, and again at growing intervals. */
#pragma once

#include "readers/sources/kafka/offsets.h"

typedef struct Watcher Watcher;

Watcher *watcher_start(const char *brokers, Sink *sink, Error *error);
void watcher_stop(Watcher *watcher); /* which may be NULL */

/* The partition must outlive the watcher. */
void watcher_add(Watcher *watcher, const TopicPartition *partition);

/* Gives the cause for which the consumer cannot read and which will not mend by itself, or NULL. */
void watcher_set_refusal(Watcher *watcher, const char *cause);

/* False if such a cause has lasted for kafka.connect_timeout. */
bool watcher_check_refusal(Watcher *watcher, Error *error);
