/* `predict` and `eval`, which differ only in what becomes of the scores. */
#include "tools/cli/command.h"

#include "trainer/model/inference/scorer.h"
#include "trainer/serve/model_source.h"
#include "trainer/tasks/evaluate.h"
#include "trainer/tasks/facts.h"

static bool print_scores(const Arguments *arguments, Model *model, Pass *pass,
                         LoaderOptions loading, Error *error)
{
    const char *output = arguments_flag(arguments, "--parquet");
    if (output)
        return predict_to_parquet(model, pass, loading, output, error);
    return predict_to_text(model, pass, loading, command_print_text, error);
}

static bool print_metrics(const Arguments *arguments, Model *model, Pass *pass,
                          LoaderOptions loading, Error *error)
{
    (void)arguments;
    json_t *result = evaluate_to_answer_folder(model, pass, loading, error);
    return result && command_print_json(result, error);
}

static bool with_model(const char *command, const Arguments *arguments,
                       __typeof__(print_scores) *act, Error *error)
{
    const Strings *operands = &arguments->operands;
    ModelSource source;
    if (!model_source_open(&source, operands->items[0], &arguments->overrides, error))
        return false;
    Strings inputs = {0}, overrides = {0};
    for (size_t i = 0; i < arguments->overrides.count; i++)
        strings_add(&overrides, arguments->overrides.items[i]);
    if (arguments_flag(arguments, "--importance"))
        strings_add(&overrides, "eval.importance=true");
    for (size_t i = 1; i < operands->count; i++)
        strings_add(&inputs, operands->items[i]);
    if (!inputs.count)
        strings_add(&inputs, "-");

    HotReload *reload =
        hot_reload_create(source.folder.text, (LoadOptions){.overrides = &overrides}, false, 0);
    bool done =
        model_source_fetch(&source, &overrides, error) && hot_reload_poll(reload, true, error);
    LoadedModel *loaded = hot_reload_acquire(reload, NULL);
    if (done) {
        Facts facts = facts_of_scoring(command, loaded->model, &inputs);
        scope_warn_overrides(loaded->model->config, &facts);
        Pass pass = {0};
        LoaderOptions loading = loading_once(&loaded->decoding, &inputs);
        tape_init(&pass.tape, loaded->devices.chosen);
        done = act(arguments, loaded->model, &pass, loading, error);
        scope_warn_formats_read(loaded->model->config, true);
        pass_free(&pass);
    }
    hot_reload_release(reload);
    hot_reload_destroy(reload);
    model_source_close(&source);
    strings_free(&inputs);
    strings_free(&overrides);
    return done;
}

static bool run_predict(const Arguments *arguments, Error *error)
{
    return with_model("predict", arguments, print_scores, error);
}

static bool run_eval(const Arguments *arguments, Error *error)
{
    return with_model("eval", arguments, print_metrics, error);
}

const Command command_predict = {"predict",
                                 "MODEL [INPUT ...] [--parquet FILE]",
                                 "Prints a probability, a class, an answer or a translation for "
                                 "each example, in order. The default input is stdin. --parquet "
                                 "writes them to a file, with the ids.",
                                 {"--parquet="},
                                 1,
                                 SIZE_MAX,
                                 run_predict};
const Command command_eval = {"eval",
                              "MODEL INPUT ... [--importance]",
                              "Prints the model's metrics on labelled data, as JSON.",
                              {"--importance"},
                              2,
                              SIZE_MAX,
                              run_eval};
