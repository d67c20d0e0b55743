#include "tests/unit/support.h"

#include "trainer/model/task.h"

#include <string.h>

void assert_contains(const char *text, const char *piece)
{
    if (!strstr(text, piece))
        fail_msg("\"%s\" is not in \"%s\"", piece, text);
}

void support_config(const char *text, Config *config, Schema *schema)
{
    Error error;
    *config = (Config){0};
    assert_ok(config_read_text(config, "test.conf", text, strlen(text), &error));
    assert_ok(task_resolve_config(config, &error));
    assert_ok(!schema || schema_build(schema, config, &error));
}
