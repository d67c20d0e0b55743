/* `init`: finds the task that a file is for, has that task guess its settings, and prints them. */
#include "tools/cli/command.h"

#include "readers/sources/sources.h"
#include "trainer/tasks/training_task.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* The guesses read a sample more than once, on one thread, and never stop at a bad record. */
static bool configure(const Arguments *arguments, Config *config, Error *error)
{
    const char *task = arguments_flag(arguments, "--task");
    Inputs inputs = {0};
    bool valid = (!task || config_add(config, "job", "task", task, "--task", error)) &&
                 arguments_config(arguments, config, error) &&
                 sources_expand(&arguments->operands, config, false, &inputs, error);
    for (size_t i = 0; valid && i < inputs.count; i++)
        if (inputs.items[i].once)
            valid = error_usage(error, "%s can be read only once; save some of it to a file",
                                inputs.items[i].name);
    inputs_free(&inputs);
    config->data.max_bad = (Amount){.count = UINT64_MAX};
    config->data.readers = 1;
    return valid;
}

static bool names_task(const Config *config)
{
    for (const Setting *at = config->settings; at < config->settings + config->setting_count; at++)
        if (!strcmp(at->section, "job") && !strcmp(at->key, "task") && *at->value)
            return true;
    return false;
}

static void switch_task(Config *config, size_t index)
{
    config->job.task = TASKS[index]->name;
    config->nested_records = TASKS[index]->nested_records;
}

/* Leaves the config with the last task that recognises the data, or else with the first task. */
static void recognise_task(Config *config, const InitRequest *request)
{
    size_t count = 0;
    while (TASKS[count])
        count++;
    for (size_t index = count; index-- > 0;) {
        switch_task(config, index);
        if (TRAINING_TASKS[index]->recognises && TRAINING_TASKS[index]->recognises(request))
            return;
    }
}

static void append_config(Bytes *out, const InitRequest *request, const ConfigGuess *guess)
{
    const Config *config = request->config;
    if (guess->records)
        bytes_print(out,
                    "# Written by `pipeline init` from %" PRIu64
                    " records. Every role is a guess, so read them over.\n",
                    guess->records);
    else
        bytes_print(out, "# Written by `pipeline init`.\n");

    bytes_print(out, "\n[job]\ntask = %s\n", config->job.task);
    if (guess->output)
        guess_append_setting(out, "output", guess->output, NULL);
    else
        bytes_print(out, "output = out/%s\n", config->job.task);

    bytes_print(out, "\n[data]\n");
    for (size_t i = 0; i < request->inputs->count; i++)
        guess_append_setting(out, "train", request->inputs->items[i], NULL);
    for (const Setting *at = config->settings; at < config->settings + config->setting_count; at++)
        if (!strcmp(at->section, "data"))
            guess_append_setting(out, at->key, at->value, NULL);
    bytes_print(out, "%s%s", guess->data.size ? guess->data.data : "",
                guess->sections.size ? guess->sections.data : "");
}

static bool print_config(const Arguments *arguments, Config *config, Error *error)
{
    InitRequest request = {config, &arguments->operands, arguments_flag(arguments, "--label"),
                           names_task(config)};
    if (!request.is_named)
        recognise_task(config, &request);
    const TrainingTask *task = training_task_of(config);
    if (!task->guess)
        return error_usage(error, "`init` cannot guess a config for the task %s", config->job.task);

    ConfigGuess guess = {0};
    Bytes text = {0};
    bool done = task->guess(&request, &guess, error);
    if (done) {
        append_config(&text, &request, &guess);
        done = command_print(text.data, text.size, error);
    }
    free(guess.output);
    bytes_free(&guess.data);
    bytes_free(&guess.sections);
    bytes_free(&text);
    return done;
}

static bool run(const Arguments *arguments, Error *error)
{
    Config config = {0};
    bool done = configure(arguments, &config, error) && print_config(arguments, &config, error);
    config_free(&config);
    return done;
}

const Command command_init = {"init",
                              "DATA [--label NAME] [--task TASK]",
                              "Looks at a file, and prints a commented config that trains on it.",
                              {"--label=", "--task="},
                              1,
                              SIZE_MAX,
                              run};
