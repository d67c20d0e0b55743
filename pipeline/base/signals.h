/* A request to stop in good order: SIGINT, SIGTERM or SIGHUP. */
#pragma once

/* From now on the first such signal is only noted, and a second one ends the process. */
void signals_catch(void);

/* The signal that was noted, or 0. Any thread. */
int signals_received(void);
