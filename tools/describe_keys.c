/* Prints the tables at the end of docs/config.md. */
#include "pipeline/config/config.h"

#include "trainer/model/task.h"

#include <stdio.h>

int main(void)
{
    Bytes text = {0};
    task_describe_keys(&text, true);
    fputs(text.data, stdout);
    bytes_free(&text);
    return fflush(stdout) != 0;
}
