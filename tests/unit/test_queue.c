/* Random programs of operations give the same bits in the CPU's queue as one by one. The matrices
 * are square, so any of them may be an operation's input, output or weights. */
#include "tests/unit/support.h"

#include "kernels/cpu/cpu.h"
#include "pipeline/base/memory.h"
#include "pipeline/base/random.h"

#include <stdlib.h>
#include <string.h>

enum { SIZE = 64, FLOATS = SIZE * SIZE, MATRICES = 7, PROGRAMS = 300, KINDS = 14 };

/* Any count of weights for which a step of SIZE rows is queued. */
enum { WEIGHTS = 1 << 16 };

typedef struct Memory {
    float matrices[MATRICES][FLOATS], table[FLOATS];
    double moments[3 * SIZE], squares;
    MetricAccumulator accumulator;
} Memory;

/* What no operation writes. Row i of the bags has the ids 2i and 2i + 1. */
typedef struct Inputs {
    uint32_t offsets[SIZE + 1], indices[2 * SIZE], numbers[SIZE];
    uint16_t fields[2 * SIZE];
    float values[2 * SIZE];
    StepDescriptor step;
} Inputs;

static void fill_inputs(Inputs *inputs)
{
    *inputs = (Inputs){.step.rates = {{.rate = 0.1F}}};
    for (uint32_t i = 0; i < 2 * SIZE; i++) {
        inputs->indices[i] = random_below(random_at(1, i), SIZE);
        inputs->values[i] = random_unit(random_at(2, i));
    }
    for (uint32_t i = 0; i < SIZE; i++) {
        inputs->offsets[i + 1] = 2 * (i + 1);
        inputs->numbers[i] = i * 7 % SIZE;
    }
}

static void call_operation(Device *cpu, Memory *memory, const Inputs *inputs, uint64_t seed)
{
    float *m[MATRICES];
    for (uint32_t i = 0; i < MATRICES; i++) {
        uint32_t other = random_below(random_at(seed, i), i + 1);
        m[i] = other < i ? m[other] : NULL;
        m[other] = memory->matrices[i];
    }
    bool flag = seed & 1;
    size_t column = (seed >> 8) % SIZE;
    Linear linear = {SIZE,
                     SIZE,
                     SIZE,
                     flag ? ACTIVATION_RELU : ACTIVATION_NONE,
                     m[0],
                     m[1],
                     m[2],
                     m[3],
                     .is_x_sparse = seed & 2};
    Bags bags = {SIZE,
                 SIZE,
                 2 * (size_t)SIZE,
                 SIZE,
                 1,
                 SIZE,
                 inputs->offsets,
                 inputs->indices,
                 inputs->fields,
                 inputs->values,
                 .vectors = m[0],
                 .y = m[1]};
    Interaction product = {INTERACTION_PRODUCT, SIZE, 1, SIZE, m[0], m[1], m[2]};
    Norm norm = {SIZE,     SIZE, m[0], m[1], {1, 1U << 30, 1.25F, inputs->numbers, &inputs->step},
                 .y = m[2]};
    Rows rows = {memory->table, SIZE, 0, SIZE, SIZE, inputs->numbers, SIZE};
    Update update = {RULE_SGD, inputs->step.rates, .rate_factor = 1};
    switch (random_below(seed, KINDS)) {
    case 0: cpu->linear_forward(cpu, &linear); break;
    case 1:
        linear.bias = NULL;
        cpu->linear_backward(cpu, &linear, &(LinearGradients){m[2], m[4], m[5], m[6], flag, flag});
        break;
    case 2: cpu->bags_forward(cpu, &bags); break;
    case 3: cpu->bags_backward(cpu, &bags, m[2], m[3]); break;
    case 4: cpu->interaction_forward(cpu, &product); break;
    case 5: cpu->interaction_backward(cpu, &product, m[3], m[4], flag); break;
    case 6: cpu->norm_forward(cpu, &norm); break;
    case 7:
        cpu->norm_backward(cpu, &norm, &(NormGradients){m[3], m[4], m[5], .adds_x = flag});
        break;
    case 8:
        cpu->copy_columns(cpu, &(Columns){SIZE, SIZE - column, flag ? SIZE - column : SIZE, SIZE,
                                          m[0], m[1] + column, .accumulate = true});
        break;
    case 9:
        cpu->logistic_loss(cpu, &(Logistic){SIZE, m[0], inputs->values, inputs->values + SIZE, 1,
                                            .gradients = m[1], &memory->accumulator});
        break;
    case 10:
        cpu->standardize(cpu, &(Standardize){SIZE, SIZE, flag, m[0], memory->moments, m[1]});
        break;
    case 11: cpu->update(cpu, &update, FLOATS, m[0], NULL, m[1]); break;
    case 12:
        if (flag)
            cpu->rows_gather(cpu, &rows, m[0]);
        else
            cpu->rows_update(cpu, &update, &rows, m[0]);
        break;
    default:
        if (column % 4)
            cpu->clear(cpu, column * SIZE, m[0]);
        else
            cpu->sum_squares(cpu, FLOATS, m[0], &memory->squares);
    }
}

static void start_memory(Memory *memory, uint64_t seed)
{
    memset(memory, 0, sizeof *memory);
    for (size_t i = 0; i < FLOATS; i++) {
        for (size_t j = 0; j < MATRICES; j++)
            memory->matrices[j][i] = 0.2F * random_unit(random_at(seed + j, i)) - 0.1F;
        memory->table[i] = random_unit(random_at(~seed, i));
    }
}

static void run_program(Device *cpu, Memory *memory, const Inputs *inputs, uint64_t seed)
{
    start_memory(memory, seed);
    for (size_t i = 0; i < 12; i++)
        call_operation(cpu, memory, inputs, random_at(seed, i));
}

static void test_the_queue_changes_no_result(void **state)
{
    (void)state;
    Error error;
    ThreadPool *pool;
    assert_ok(pool = thread_pool_create(3, &error));
    Device *cpu = cpu_open(machine_isa(), pool);
    Memory *direct = memory_allocate(2, sizeof *direct), *queued = direct + 1;
    Inputs inputs;
    fill_inputs(&inputs);
    for (uint64_t seed = 0; seed < PROGRAMS; seed++) {
        run_program(cpu, direct, &inputs, random_mix(seed));
        cpu_begin_step(cpu, SIZE, WEIGHTS);
        assert_true(queue_is_open(((Cpu *)cpu)->queue) || machine_isa() == ISA_PORTABLE);
        run_program(cpu, queued, &inputs, random_mix(seed));
        cpu_end_step(cpu);
        assert_memory_equal(direct, queued, sizeof *direct);
    }
    free(direct);
    cpu->close(cpu);
    thread_pool_destroy(pool);
}

static void test_a_step_may_have_more_operations_than_the_queue_holds(void **state)
{
    (void)state;
    Error error;
    ThreadPool *pool;
    assert_ok(pool = thread_pool_create(2, &error));
    Device *cpu = cpu_open(machine_isa(), pool);
    float ones[SIZE], sums[SIZE] = {0};
    for (size_t i = 0; i < SIZE; i++)
        ones[i] = 1;
    cpu_begin_step(cpu, SIZE, WEIGHTS);
    for (int i = 0; i < 1000; i++)
        cpu->copy_columns(cpu, &(Columns){SIZE, 1, 1, 1, ones, sums, .accumulate = true});
    cpu_end_step(cpu);
    for (size_t i = 0; i < SIZE; i++)
        assert_float_equal(sums[i], 1000, 0);
    cpu->close(cpu);
    thread_pool_destroy(pool);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_queue_changes_no_result),
        cmocka_unit_test(test_a_step_may_have_more_operations_than_the_queue_holds)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
