/* `init` for the task tag: TrainingTask.recognises and TrainingTask.guess. */
#pragma once

#include "trainer/tasks/training_task.h"

bool tag_recognises(const InitRequest *request);
bool tag_guess(const InitRequest *request, ConfigGuess *guess, Error *error);
