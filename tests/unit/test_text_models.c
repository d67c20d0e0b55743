/* Each text network's gradient against finite differences, with dropout on; and the scorers against
 * figures that are known. */
#include "tests/unit/support.h"

#include "pipeline/base/memory.h"
#include "readers/formats/formats.h"
#include "trainer/model/io/hf_files.h"
#include "trainer/model/text/forward.h"
#include "trainer/tasks/text/scores.h"

#include <math.h>
#include <stdlib.h>

static const char VOCABULARY[] = "[PAD]\n[UNK]\n[CLS]\n[SEP]\na\nb\nc\nd\n",
                  DICTIONARY[] = "<s>\n<e>\n<unk>\na\nb\nc\nd\n";
static const char TOKENIZER[] = "{\"tokenizer_class\": \"BertTokenizer\"}";
static const char RECORDS[512] =
    "{\"text\": \"a b c d a b b a c d\", \"label\": 1, \"source\": \"a b c\", \"target\": \"d a\", "
    "\"question\": \"d\", \"ner_tags\": [0, 1, 2, 0, 1, 1, 2, 0, 2, 1], "
    "\"context\": \"a b c d a b c c\", \"answer\": \"c d\"}\n"
    "{\"text\": \"d\", \"ner_tags\": [2], \"label\": 0, \"source\": \"c\", \"target\": \"b b c "
    "d\", \"question\": \"a "
    "b\", \"context\": \"c a d\", \"answer\": \"a\"}\n";

static json_t *make_files(const Config *config)
{
    bool translates = task_of(config) == &task_translate;
    json_t *files = json_object(), *settings = model_config_describe(config, (size_t[]){8, 8});
    ModelConfig shape;
    Error error;
    Bytes text = {0};
    if (json_object_get(settings, "local_attention")) /* a window, and heads of an even width */
        json_object_update_new(settings,
                               json_pack("{si si}", "local_attention", 4, "hidden_size", 8));
    assert_ok(model_config_read(settings, &shape, &error));
    model_config_set_head(settings, shape.family, task_of(config),
                          &(Strings){(char *[]){"0", "1", "2"}, 3, 3});
    json_append(&text, settings, false);
    hf_files_set(files, "config.json", text.data, text.size);
    hf_files_set(files, translates ? "source.dict" : "vocab.txt",
                 translates ? DICTIONARY : VOCABULARY,
                 strlen(translates ? DICTIONARY : VOCABULARY));
    hf_files_set(files, "tokenizer_config.json", TOKENIZER, strlen(TOKENIZER));
    json_decref(settings);
    bytes_free(&text);
    return files;
}

/* The last window of each record, so that those with a memory use it. */
static void make_windows(const Model *model, Examples *windows)
{
    Error error;
    Block block;
    Items items = {0};
    const Codec *codec = model->codec;
    Decoding decoding = model_decoding(model);
    Decoder *decoder = formats_open(
        &decoding, &(Sample){"records", RECORDS, strlen(RECORDS), true, false, NULL, NULL}, &error);
    assert_ok(decoder);
    block_init(&block, &model->schema);
    block_reset(&block, RECORDS);
    decoder->format->decode(decoder, RECORDS, strlen(RECORDS), &block);
    codec->arrange(codec, &block.examples, 0, false, &items);
    examples_init(windows, &model->schema);
    for (size_t i = items.count; i-- > 0;)
        if (items.items[i].record == windows->count)
            codec->emit(codec, &block.examples, items.items[i], windows), i = items.count;
    assert_int_equal(windows->count, 2);
    decoder->format->close(decoder);
    block_free(&block);
    free(items.items);
}

static double loss_of(Pass *pass)
{
    static MetricAccumulator accumulator;
    const TextModel *text = text_model(pass->model);
    for (size_t i = 0; i < text->lanes * text_lane_floats(text); i++)
        text->memory[i] = random_unit(random_at(5, i));
    accumulator.loss = 0;
    static const StepDescriptor STEP = {.dropout_seed = 3, .weight_factor = 1};
    pass->tape.step = &STEP;
    if (text->task->loss)
        text->task->loss(pass, &(LossOptions){true, .accumulator = &accumulator});
    else
        text_run(pass, (TextRun){{.smoothing = 0.1F, .scale = 1, .accumulator = &accumulator},
                                 true,
                                 text->memory});
    return accumulator.loss;
}

/* Checks the derivative along a random direction. A finite difference that crosses ReLU's kink is
 * wrong, so the smallest error of several step sizes is used. */
static bool check_parameter(Pass *pass, size_t index)
{
    const Parameter *parameter = &pass->model->parameters[index];
    size_t count = parameter->rows * parameter->columns;
    float *before =
        memcpy(memory_allocate(count, sizeof(float)), parameter->value, count * sizeof(float));
    double analytic = 0, least = INFINITY;
    loss_of(pass);
    for (size_t i = 0; i < count; i++)
        analytic += pass->parameters[index].gradient[i] * (random_unit(random_at(index, i)) - 0.5);
    for (int halvings = 5; halvings < 11; halvings++) {
        double losses[2];
        for (int side = 0; side < 2; side++) {
            for (size_t i = 0; i < count; i++)
                parameter->value[i] = before[i] + ldexpf(side ? -1 : 1, -halvings) *
                                                      (random_unit(random_at(index, i)) - 0.5F);
            losses[side] = loss_of(pass);
        }
        least = fmin(least, fabs(ldexp(losses[0] - losses[1], halvings - 1) - analytic));
    }
    memcpy(parameter->value, before, count * sizeof(float));
    free(before);
    if (!(least <= 3e-4 + 3e-3 * fabs(analytic)))
        fail_msg("%s: the derivative %g is off by %g", parameter->name, analytic, least);
    return fabs(analytic) > 0.003;
}

static void check_network(const char *task, const char *settings)
{
    Config config;
    Devices devices;
    Error error;
    char *text = string_format(
        "[job]\ntask = %s\n[data]\nmax_seq_len = 9\ndoc_stride = 3\nmax_query_length = "
        "2\n[train]\nbatch_size = 2\n"
        "[model]\nwidth = 6\nheads = 2\nfeed_forward = 5\nvocabulary = 7\ndropout = 0.2\n%s",
        task, settings);
    support_config(text, &config, NULL);
    assert_ok(devices_open_single(&devices, &error));
    json_t *files = make_files(&config);
    Model *model = model_create(&config, files, &(ModelOptions){.lanes = {0, 1}}, &devices, &error);
    assert_ok(model);
    for (size_t i = 0; i < model->parameter_count; i++)
        for (size_t j = 0; j < model->parameters[i].rows * model->parameters[i].columns; j++)
            model->parameters[i].value[j] = 1.6F * random_unit(random_at(i + 1000, j)) - 0.7F;

    Examples windows;
    Features features = {0};
    Pass pass = {.model = model, .features = &features};
    make_windows(model, &windows);
    features_collate(&model->collator, &windows, &features);
    tape_init(&pass.tape, devices.chosen);
    size_t moving = 0;
    for (size_t i = 0; i < model->parameter_count; i++)
        moving += parameter_is_learned(&model->parameters[i]) && check_parameter(&pass, i);
    assert_true(2 * moving > model->parameter_count);

    pass_free(&pass);
    features_free(&model->collator, &features);
    examples_free(&windows);
    model_destroy(model);
    json_decref(files);
    devices_close(&devices);
    config_free(&config);
    free(text);
}

#define SCORED_PAIRS "[fields]\nsource = text\ntarget = text\nlabel = label\n"

static void test_gradients(void **state)
{
    (void)state;
    check_network("classify", "");
    check_network("mrc", "[train]\nrecompute = true\naccumulate = 2\n");
    check_network("mrc", "type = ernie_doc\nmemory = 4\n[train]\nrecompute = true\n");
    check_network("classify", "type = ernie_doc\nmemory = 12\n");
    check_network("classify", "type = mpnet\n[train]\naccumulate = 2\n");
    check_network("mrc", "type = mpnet\n[train]\nrecompute = true\n");
    check_network("classify", "type = modernbert\n");
    check_network("mrc", "type = modernbert\n[train]\nrecompute = true\naccumulate = 2\n");
    check_network("tag", "[train]\naccumulate = 2\n");
    check_network("tag", "type = ernie_doc\nmemory = 4\n");
    check_network("embed",
                  "pooling = mean,weightedmean\n[embed]\nscale = 3\n[train]\naccumulate = 2\n"
                  "smoothing = 0.1\n[fields]\nsource = text\ntarget = text\ncontext = text\n");
    check_network("embed",
                  "pooling = cls,max\n[train]\nrecompute = true\naccumulate = 2\n" SCORED_PAIRS);
    check_network("embed",
                  "normalize = true\n[embed]\nloss = mse\nsimilarity = dot\n" SCORED_PAIRS);
    check_network("translate", "norm = pre\n[train]\naccumulate = 2\n");
    check_network("translate",
                  "tied = false\nparity = true\n[train]\nrecompute = true\nfreeze = *.key.*\n");
}

#define TEXT(literal) ((Slice){literal, sizeof(literal) - 1})
#define ANSWERS(literal) ((Slice){literal, sizeof(literal)})

static void check_overlap(Slice given, Slice answers, bool is_chinese, double exact, double f1)
{
    Overlap found = overlap_measure(given, answers, is_chinese);
    assert_true(found.exact == exact && fabs(found.f1 - f1) < 1e-12);
}

static void test_overlap(void **state)
{
    (void)state;
    check_overlap(TEXT("The  ÉCOLE, an inn!"), ANSWERS("no\0école inn"), false, 1, 1);
    check_overlap(TEXT("b b theory"), ANSWERS("b ory"), false, 0, 0.4);
    check_overlap(TEXT(""), ANSWERS("."), false, 1, 1);
    check_overlap(TEXT("x"), (Slice){0}, false, 0, 0);
    check_overlap(TEXT(" 《北京》。"), ANSWERS("北京"), true, 1, 1);
    check_overlap(TEXT("北京1,000年大学"), ANSWERS("大学北京1,000"), true, 0, 6.0 / 11);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_gradients),
                                       cmocka_unit_test(test_overlap)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
