/* `convert` for texts: each recordio record holds the cells of a batch of examples, as JSON
 * Lines. */
#pragma once

#include "trainer/tasks/training_task.h"

bool text_convert(const Config *config, RecordWriter *writer, Error *error);

/* The same for records that hold lists: it keeps all of a field's values. */
bool text_convert_lists(const Config *config, RecordWriter *writer, Error *error);
