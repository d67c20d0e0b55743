/* Graceful shutdown on SIGINT, SIGTERM or SIGHUP; and SIGUSR1, which is for the guard. */
#pragma once

#include <stdbool.h>

/* Installs the handlers. The first such signal is only recorded, and a second one ends the
 * process. */
void signals_catch(void);

/* The signal that was recorded, or 0. Any thread may call. */
int signals_received(void);

/* Records a signal that another process of the job has received, unless the number is 0. */
void signals_adopt(int number);

/* Whether SIGUSR1 has come since the last call. */
bool signals_take_acceptance(void);
