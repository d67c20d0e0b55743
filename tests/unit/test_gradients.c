/* Every network's gradients, dense and sparse, against finite differences of its loss. */
#include "tests/unit/support.h"

#include "pipeline/base/memory.h"
#include "pipeline/base/random.h"
#include "readers/formats/formats.h"
#include "trainer/model/pass.h"

#include <math.h>
#include <stdlib.h>

static const char FIELDS[] =
    "[fields]\ny = label\nw = weight\na = category\nb = categories\nc = category\n";
static const char ROWS[BYTES_PADDING + 256] =
    "y,w,a,b,c,n,s,t\n1,1,x,p q,k,3,y x,0.5\n0,2,x,q q r,l,,,-1\n0,0.5,y,,k,-70,z z u,\n"
    "1,1,,p,m,0.2,x,2\n0.3,1,z,r,k,9,y,0\n";

/* A target's gradient is that of half its squared error. */
static double loss_of(Pass *pass, bool learning)
{
    MetricAccumulator *accumulator = memory_allocate(pass->model->outputs, sizeof *accumulator);
    pass->model->task->loss(pass,
                            &(LossOptions){.is_learning = learning, .accumulator = accumulator});
    double value = 0;
    for (size_t i = 0; i < pass->model->outputs; i++)
        value += accumulator[i].loss / (schema_is_target(&pass->model->schema, i) ? 2 : 1);
    free(accumulator);
    return value;
}

/* The dense tensors are numbered first, then each table's. NULL past a tensor's end. */
static float *weight_at(Pass *pass, size_t tensor, size_t index, const float **gradient)
{
    Model *model = pass->model;
    if (tensor < model->parameter_count) {
        const Parameter *parameter = &model->parameters[tensor];
        if (parameter->is_constant || index >= parameter->rows * parameter->columns)
            return NULL;
        *gradient = pass->parameters[tensor].gradient + index;
        return parameter->value + index;
    }
    size_t group = (tensor - model->parameter_count) / SPARSE_KINDS,
           kind = (tensor - model->parameter_count) % SPARSE_KINDS;
    const Segment *segment = &model->embeddings[group].segments[kind];
    const Ids *ids = &pass->features->groups[group];
    if (index >= ids->bags.distinct * segment->width)
        return NULL;
    *gradient = pass->vectors[group][kind]->gradient + index;
    return table_floats(model->embeddings[group].table, ids->rows[index / segment->width]) +
           segment->offset + index % segment->width;
}

/* A finite difference that crosses ReLU's kink is wrong, so the smaller error of two step sizes is
 * used. */
static double error_of(Pass *pass, float *weight, double analytic)
{
    float before = *weight;
    double least = INFINITY;
    for (int i = 0; i < 2; i++) {
        float step = i ? 0x1p-11F : 0x1p-7F;
        *weight = before + step;
        double above = loss_of(pass, false);
        *weight = before - step;
        least = fmin(least, fabs((above - loss_of(pass, false)) / (2 * step) - analytic));
    }
    *weight = before;
    return least;
}

static size_t check_gradients(Pass *pass)
{
    size_t tensors = pass->model->parameter_count + (size_t)GROUPS * SPARSE_KINDS, moving = 0;
    const float *gradient;
    float *weight;
    loss_of(pass, true);
    for (size_t tensor = 0; tensor < tensors; tensor++)
        for (size_t i = 0; (weight = weight_at(pass, tensor, i, &gradient)); i++)
            *weight = random_unit(random_at(tensor, i)) - 0.35F;
    for (size_t tensor = 0; tensor < tensors; tensor++)
        for (size_t i = 0; loss_of(pass, true), (weight = weight_at(pass, tensor, i, &gradient));
             i++) {
            double analytic = *gradient, error = error_of(pass, weight, analytic);
            if (!(error <= 2e-4 + 2e-3 * fabs(analytic)))
                fail_msg("tensor %zu, weight %zu: the gradient %g is off by %g", tensor, i,
                         analytic, error);
            moving += fabs(analytic) > 0.01;
        }
    return moving;
}

static void check_network(const char *settings)
{
    Config config;
    Devices devices;
    Error error;
    char *text = string_format("%s%s", FIELDS, settings);
    support_config(text, &config, NULL);
    assert_ok(devices_open_single(&devices, &error));
    Model *model = model_create(&config, NULL, &(ModelOptions){0}, &devices, &error);
    assert_ok(model);

    Block block;
    Decoding decoding = {.config = &config, .schema = &model->schema};
    Decoder *decoder = formats_open(
        &decoding, &(Sample){"rows", ROWS, strlen(ROWS), true, false, NULL, NULL}, &error);
    assert_ok(decoder);
    block_init(&block, &model->schema);
    block_reset(&block, ROWS);
    decoder->format->decode(decoder, ROWS, strlen(ROWS), &block);
    assert_int_equal(block.examples.count, 5);

    Features features = {0};
    Pass pass = {0};
    features_collate(&model->collator, &block.examples, &features);
    tape_init(&pass.tape, devices.chosen);
    assert_ok(pass_begin(&pass, model, &features, true, 1, &error));
    pass_send_step(&pass, &(StepDescriptor){.example_factor = 1});
    assert_true(check_gradients(&pass) >= 15);

    pass_free(&pass);
    features_free(&model->collator, &features);
    block_free(&block);
    decoder->format->close(decoder);
    model_destroy(model);
    devices_close(&devices);
    config_free(&config);
    free(text);
}

static void test_networks(void **state)
{
    (void)state;
    check_network("n = number\n[model]\ntype = linear\ncross = a*b\ncross = c*n\n");
    check_network("n = number\n[model]\ntype = wide_deep\nembedding_dim = 3\nhidden = 5,4\n");
    check_network("n = number\n[model]\nembedding_dim = 2\nhidden = 4\nwide_only = a\ndeep_only = "
                  "b\ncross = a*c\n");
    check_network("[model]\ntype = paddle_ctr\nembedding_dim = 4\nhidden = 4,3,1\ndeep_only = "
                  "a,b\nwide_only = c\n");
    check_network(
        "n = number\n[model]\ntype = fm\nembedding_dim = 3\nfield_dim = c: 2\nmean_pooled = b\n");
    check_network("n = number\n[model]\ntype = deepfm\nembedding_dim = 3\nhidden = 4\n");
    check_network(
        "n = number\n[model]\ntype = dcn2\nembedding_dim = 1\nhidden = 3\nfield_dim = a: 2\n");
    check_network(
        "n = number\n[model]\ntype = dcn2\nembedding_dim = 2\nhidden = 3\ncross_rank = 2\n");
    check_network("n = number\n[model]\ntype = dlrm\nembedding_dim = 2\nhidden = 4\n");
    check_network("s = sequence a\n[model]\ntype = deepfm\nembedding_dim = 2\nhidden = 4\n"
                  "mean_pooled = s\n");
    check_network("s = sequence a\nt = target\n[model]\ntype = din\nembedding_dim = 2\nhidden = 3\n"
                  "field_dim = a: 3\n");
    check_network("n = number\nt = target\n[model]\ntype = mmoe\nembedding_dim = 2\nhidden = 3,2\n"
                  "experts = 3\n");
}

static void count_call(void *calls)
{
    ++*(int *)calls;
}

/* A backward hook sends gradients to other processes, and after a failure there may be none. */
static void test_a_tape_that_has_failed_calls_no_hook(void **state)
{
    (void)state;
    Devices devices;
    Error error;
    assert_ok(devices_open_single(&devices, &error));
    for (int fails = 0; fails < 2; fails++) {
        Tape tape;
        int calls = 0;
        tape_init(&tape, devices.chosen);
        tape.backward_hook = count_call;
        tape.hook_context = &calls;
        tape_begin(&tape, true);
        tape_half_squares(&tape, tape_tensor(&tape, 1, 2, (float[]){1, 2}, true));
        if (fails)
            error_set(&tape.error, "out of memory");
        tape_backward(&tape);
        assert_int_equal(calls, !fails);
        tape_free(&tape);
    }
    devices_close(&devices);
}

static void test_an_operation_refuses_a_tensor_of_another_type(void **state)
{
    (void)state;
    static const size_t SIZES[] = {4, 2, 2, 1, 4};
    Devices devices;
    Error error;
    assert_ok(devices_open_single(&devices, &error));
    for (TensorType type = TENSOR_FP32; type <= TENSOR_INDEX; type++) {
        Tape tape;
        tape_init(&tape, devices.chosen);
        tape_begin(&tape, true);
        Tensor *weight = tape_typed_tensor(&tape, type, 64, 2);
        assert_int_equal(tape.kept.used, 128 * SIZES[type]);
        memset(weight->memory, 0, tensor_bytes(weight));
        tape_linear(&tape, tape_tensor(&tape, 1, 2, (float[]){1, 2}, true), weight, NULL,
                    ACTIVATION_NONE);
        assert_int_equal(tape_is_healthy(&tape), type == TENSOR_FP32);
        if (type == TENSOR_BF16)
            assert_string_equal(tape.error.message,
                                "tape_linear takes fp32 tensors, and was given one of type bf16");
        tape_free(&tape);
    }
    devices_close(&devices);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_networks),
        cmocka_unit_test(test_an_operation_refuses_a_tensor_of_another_type),
        cmocka_unit_test(test_a_tape_that_has_failed_calls_no_hook)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
