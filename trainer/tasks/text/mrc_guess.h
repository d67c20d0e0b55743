/* The task mrc's part of `init`. */
#pragma once

#include "trainer/tasks/training_task.h"

bool mrc_recognises(const InitRequest *request);
bool mrc_guess(const InitRequest *request, ConfigGuess *guess, Error *error);
