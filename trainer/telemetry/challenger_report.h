/* The challengers' section of report.html. */
#pragma once

#include "trainer/loop/challengers.h"

/* Does nothing if `challengers` is NULL. The metrics must be up to date. */
void challenger_report_write(Bytes *page, const Challengers *challengers);
