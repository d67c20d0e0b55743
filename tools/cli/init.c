/* `init`: finds the task that a file is for, has that task guess its settings, and prints them. */
#include "tools/cli/command.h"

#include "readers/sources/sources.h"
#include "trainer/tasks/init/column_sample.h"
#include "trainer/tasks/init/settings.h"
#include "trainer/tasks/training_task.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* The guesses read a sample more than once, on one thread, and never stop at a bad record. */
static bool configure(const Arguments *arguments, Config *config, Error *error)
{
    const char *task = arguments_flag(arguments, "--task");
    if ((task && !config_add(config, "job", "task", task, "--task", error)) ||
        !arguments_config(arguments, config, error))
        return false;
    strings_free(&config->data.test_target); /* or the inputs would be paired with it */
    Inputs inputs = {0};
    bool valid = sources_expand(&arguments->operands, config, false, &inputs, error);
    for (size_t i = 0; valid && i < inputs.count; i++)
        if (inputs.items[i].once)
            valid = error_usage(error, "%s can be read only once; save some of it to a file",
                                inputs.items[i].name);
    inputs_free(&inputs);
    config->data.max_bad = (Amount){.count = UINT64_MAX};
    config->data.readers = 1;
    return valid;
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
        settings_append(out, "output", guess->output, NULL);
    else
        bytes_print(out, "output = out/%s\n", config->job.task);

    bytes_print(out, "\n[data]\n");
    size_t count = guess->train_count ? guess->train_count : request->inputs->count;
    for (size_t i = 0; i < count; i++)
        settings_append(out, "train", request->inputs->items[i], NULL);
    bytes_print(out, "%s%s", guess->data.size ? guess->data.data : "",
                guess->sections.size ? guess->sections.data : "");
}

/* The column that --label names, or else the first field that is given as a label. */
static const char *named_label(const Arguments *arguments, const Config *config)
{
    const char *label = arguments_flag(arguments, "--label");
    for (const Setting *at = config->settings; at < config->settings + config->setting_count; at++)
        if (!label && !strcmp(at->section, "fields") && !strncasecmp(at->value, "label", 5))
            label = at->key;
    return label;
}

static bool print_config(Config *config, const InitRequest *request, Error *error)
{
    if (!request->is_named)
        recognise_task(config, request);
    const TrainingTask *task = training_task_of(config);
    if (!task->guess)
        return error_usage(error, "`init` cannot guess a config for the task %s", config->job.task);

    ConfigGuess guess = {0};
    Bytes guessed = {0}, text = {0};
    bool done = task->guess(request, &guess, error);
    if (done) {
        append_config(&guessed, request, &guess);
        settings_merge(&text, guessed.data, config);
        done = command_print(text.data, text.size, error);
    }
    free(guess.output);
    bytes_free(&guess.data);
    bytes_free(&guess.sections);
    bytes_free(&guessed);
    bytes_free(&text);
    return done;
}

static bool run(const Arguments *arguments, Error *error)
{
    Config config = {0};
    bool done = configure(arguments, &config, error);
    if (done) {
        const char *task = settings_given(&config, "job", "task");
        ColumnSample sample;
        InitRequest request = {.config = &config,
                               .inputs = &arguments->operands,
                               .sample = &sample,
                               .label = named_label(arguments, &config),
                               .is_named = task && *task};
        column_sample_read(&sample, &config, request.inputs);
        done = print_config(&config, &request, error);
        column_sample_free(&sample);
    }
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
