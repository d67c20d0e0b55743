/* The task translate's part of `init`. */
#pragma once

#include "trainer/tasks/training_task.h"

bool translate_recognises(const InitRequest *request);
bool translate_guess(const InitRequest *request, ConfigGuess *guess, Error *error);
