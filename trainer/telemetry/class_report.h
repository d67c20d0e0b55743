/* The report's confusion matrix. */
#pragma once

#include "pipeline/base/json.h"

/* Appends nothing unless the results, which are those of `data`, have one. */
void class_report_write_confusion(Bytes *page, const json_t *results, const char *data);
