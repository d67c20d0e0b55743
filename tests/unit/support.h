/* What the unit tests share. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "pipeline/config/schema.h"

/* Fails with the error's message unless the call succeeds. Expects a variable named `error`. */
#define assert_ok(call)                    \
    do {                                   \
        if (!(call))                       \
            fail_msg("%s", error.message); \
    } while (0)

void assert_contains(const char *text, const char *piece);

/* A resolved config from INI text, and its schema unless that is NULL. */
void support_config(const char *text, Config *config, Schema *schema);
