/* The task classify's part of `init`. */
#pragma once

#include "trainer/tasks/training_task.h"

bool classify_recognises(const InitRequest *request);
bool classify_guess(const InitRequest *request, ConfigGuess *guess, Error *error);
