/* Graceful shutdown on SIGINT, SIGTERM or SIGHUP. */
#pragma once

/* Installs the handlers. The first such signal is only recorded, and a second one ends the
 * process. */
void signals_catch(void);

/* The signal that was recorded, or 0. Any thread may call. */
int signals_received(void);
