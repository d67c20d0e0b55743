/* How the challengers do against the champion: in the log, in metrics.jsonl, in summary.json and at
 * /metrics. The metrics must be up to date. Each function does nothing if `challengers` is NULL. */
#pragma once

#include "trainer/loop/challengers.h"
#include "trainer/telemetry/jsonl_log.h"

/* By Verdict. */
extern const char *const VERDICT_NAMES[];

/* A line and an event for each challenger. */
bool challenger_metrics_log(const Challengers *challengers, JsonlLog *log, Error *error);

/* Sets `challengers`. */
void challenger_metrics_summarise(const Challengers *challengers, json_t *summary);

/* Appends metric families in Prometheus's format. */
void challenger_metrics_expose(const Challengers *challengers, Bytes *page);
