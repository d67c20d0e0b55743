/* Lines for the user, on stderr. Any thread may call. Control characters in a line are shown as
 * escapes, so text from the data cannot drive the terminal. */
#pragma once

#include "pipeline/base/error.h"

void log_info(const char *format, ...) PRINTF_LIKE(1, 2);
void log_warning(const char *format, ...) PRINTF_LIKE(1, 2);
void log_error(const Error *error);

/* As log_info, but a line that was logged this way before is left out. */
void log_once(const char *format, ...) PRINTF_LIKE(1, 2);

/* From now on this process is one of many: its lines start with this name, and if it `is_quiet`
 * only warnings and errors are shown. Before any other thread logs. */
void log_speak_as(const char *name, bool is_quiet);

/* From now on errors are not shown, since another process will show them. */
void log_leave_errors(void);

/* The width of stderr in columns, or 0 if it is not a terminal. */
int log_terminal_width(void);

/* Redraws the terminal's last line, which other lines then scroll above. NULL removes it. */
void log_status(const char *line);
