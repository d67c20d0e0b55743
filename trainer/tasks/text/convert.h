/* `convert` for texts: each record of the file holds some records' cells, as JSON Lines. */
#pragma once

#include "trainer/tasks/training_task.h"

bool text_convert(const Config *config, RecordWriter *writer, Error *error);
