/* Parses the command line, runs one command, and turns its result into an exit status. */
#include "tools/cli/command.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "pipeline/base/signals.h"
#include "readers/arrow/load.h"
#include "trainer/model/task.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A command is one file, and one word here. */
#define COMMANDS(X) \
    X(train)        \
    X(init) X(inspect) X(predict) X(eval) X(serve) X(convert) X(tokenize) X(synth) X(version)

#define DECLARE(name) extern const Command command_##name;
#define ADDRESS(name) &command_##name,
COMMANDS(DECLARE)
static const Command *const TABLE[] = {COMMANDS(ADDRESS)};

/* The first command, training, has no name and is the default. */
static const Command *find_command(const char *word)
{
    for (size_t i = 1; word && i < COUNT_OF(TABLE); i++)
        if (!strcmp(TABLE[i]->name, word))
            return TABLE[i];
    return TABLE[0];
}

static bool print_help(const Command *chosen, Error *error)
{
    Bytes text = {0};
    for (size_t i = 0; i < COUNT_OF(TABLE); i++)
        if (TABLE[i] == chosen || chosen == TABLE[0])
            bytes_print(&text, "pipeline %s%s%s\n    %s\n", TABLE[i]->name,
                        i && *TABLE[i]->synopsis ? " " : "", TABLE[i]->synopsis, TABLE[i]->summary);
    bytes_print(&text, "\nEvery command takes section.key=value.%s\n",
                chosen == TABLE[0] ? " The keys:" : " `pipeline --help` lists the keys.");
    if (chosen == TABLE[0])
        task_describe_keys(&text, false);
    bool printed = command_print(text.data, text.size, error);
    bytes_free(&text);
    return printed;
}

static bool run(char **words, Error *error)
{
    const Command *command = find_command(*words);
    words += command != TABLE[0];
    for (char **word = words; *word; word++)
        if (!strcmp(*word, "--help") || !strcmp(*word, "-h"))
            return print_help(command, error);

    Arguments arguments = {0};
    bool done = arguments_parse(&arguments, command, words, error) &&
                command->run(&arguments, error) && command_flush(error);
    arguments_free(&arguments);
    return done;
}

static void out_of_memory(size_t bytes)
{
    dprintf(STDERR_FILENO, "pipeline: out of memory, asking for %zu bytes\n", bytes);
    _exit(ERROR_FAILED);
}

/* If an allocation failed, Jansson would silently drop a value, and a checkpoint could lack it. */
static void *allocate_for_json(size_t bytes)
{
    return memory_resize(NULL, bytes, 1);
}

int main(int count, char **words)
{
    memory_on_exhaustion(out_of_memory);
    json_set_alloc_funcs(allocate_for_json, free);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);

    Error error = {0};
    bool done = run(words + (count > 0), &error);
    arrow_shut_down();
    log_status(NULL);
    if (!done && error.message[0]) {
        log_error(&error);
        return (int)error.kind;
    }
    if (signals_received())
        return 128 + signals_received();
    return done ? 0 : ERROR_FAILED;
}
