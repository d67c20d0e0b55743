#include "tools/cli/command.h"

#include "pipeline/config/scope.h"
#include "trainer/tasks/training_task.h"

enum { DEFAULT_COUNT = 10 };

static bool inspect(const Config *config, uint64_t count, Error *error)
{
    const TrainingTask *task = training_task_of(config);
    if (!task->inspect)
        return error_usage(error, "`inspect` cannot show the examples of the task %s",
                           config->job.task);
    return task->inspect(config, count, command_print_text, error);
}

static bool run(const Arguments *arguments, Error *error)
{
    Config config = {0};
    uint64_t count = DEFAULT_COUNT;
    bool done = arguments_count(arguments, "-n", &count, error) &&
                arguments_data(arguments, &config, error) && inspect(&config, count, error);
    scope_warn_formats_read(&config, false);
    config_free(&config);
    return done;
}

const Command command_inspect = {"inspect",
                                 "-c FILE [-n N]",
                                 "Prints N decoded training examples as JSON lines. With -n 0, "
                                 "checks them all and prints counts.",
                                 {"-c=", "-n="},
                                 0,
                                 0,
                                 run};
