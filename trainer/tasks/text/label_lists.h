/* The list of classes of a new model's head, for the tasks that have one. */
#pragma once

#include "trainer/model/task.h"
#include "trainer/tasks/text/model_init.h"

/* Sets the draft's labels to model.labels; or else to those of model.init, in their order, if it
 * has this task's head and knows all the labels that were scanned. Otherwise it leaves them empty.
 */
bool label_list_start(ModelDraft *draft, const Task *task, Error *error);

/* Whether every label found in the data is in `labels`. The data may give named classes by number
 * only if it has a number for each class. */
bool label_list_knows_all(const Strings *labels, const Strings *found);

/* `noun` is their name in the plural. */
void label_list_log(const Strings *labels, const char *noun);
