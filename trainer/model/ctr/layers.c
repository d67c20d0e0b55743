/* The building blocks of the networks' forward passes. */
#include "trainer/model/ctr/network.h"

/* `site` is as in Dropout. */
static Tensor *drop(Pass *pass, Tensor *x, double chance, uint32_t site, const uint32_t *row_keys)
{
    if (!pass->tape.is_learning || !(chance > 0))
        return x;
    Dropout dropout = {.site = site,
                       .threshold = (uint32_t)(chance * 0x1p32),
                       .scale = (float)(1 / (1 - chance)),
                       .row_keys = staged_at(row_keys, pass->device_offset)};
    return tape_norm(&pass->tape, x, dropout, NULL, NULL, NULL, 0);
}

Tensor *pass_hidden_layer(Pass *pass, Layer layer, Tensor *x)
{
    return drop(pass, pass_layer(pass, layer, x, ACTIVATION_RELU),
                pass->model->config->model.dropout, (uint32_t)layer.weight->layer,
                pass->features->row_keys);
}

Tensor *pass_hidden(Pass *pass, const Tower *tower, Tensor *x)
{
    for (size_t i = 0; i < tower->depth; i++)
        x = pass_hidden_layer(pass, tower->deep[i], x);
    return x;
}

Tensor *pass_perceptron(Pass *pass, const Tower *tower, Tensor *x)
{
    return pass_layer(pass, tower->head, pass_hidden(pass, tower, x), ACTIVATION_NONE);
}

Tensor *pass_zeros(Pass *pass, size_t columns)
{
    Tape *tape = &pass->tape;
    Tensor *zeros = tape_tensor(tape, pass->features->rows, columns, NULL, false);
    if (zeros->data)
        tape->device->clear(tape->device, zeros->rows * columns, zeros->data);
    return zeros;
}

Tensor *pass_concatenate(Pass *pass, Tensor *left, Tensor *right)
{
    return tape_add_into(&pass->tape,
                         pass_add(pass, pass_zeros(pass, left->columns + right->columns), left),
                         right, left->columns);
}

Tensor *pass_add(Pass *pass, Tensor *y, Tensor *x)
{
    return tape_add_into(&pass->tape, y, x, 0);
}

Tensor *pass_embeddings(Pass *pass, Group group)
{
    return drop(pass, pass->vectors[group][KIND_EMBEDDING],
                pass->model->config->model.embedding_dropout, UINT32_MAX,
                pass->features->groups[group].short_keys);
}

static const BagSlot *slots_for(const Pass *pass, Pooling pooling)
{
    return ctr_model(pass->model)->slots + pooling * pass->model->spec.count;
}

/* Pools the batch's first `rows` rows. With `squared` it pools -(value * |vector|)^2 / 2 for each
 * id, in place of value * vector. Returns NULL if no table has that kind of weights. */
static Tensor *pool_rows(Pass *pass, Kind kind, const BagSlot *slots, size_t rows, size_t columns,
                         bool squared)
{
    Tensor *sum = NULL;
    for (Group group = 0; group < GROUPS; group++) {
        const Embeddings *embeddings = &pass->model->embeddings[group];
        const Ids *ids = &pass->features->groups[group];
        if (!embeddings->table || !embeddings->segments[kind].width)
            continue;
        Tensor *vectors =
            kind == KIND_EMBEDDING ? pass_embeddings(pass, group) : pass->vectors[group][kind];
        Bags bags = bags_staged(ids, pass->device_offset);
        if (squared)
            bags.values = staged_at(ids->minus_squares, pass->device_offset);
        bags.slots = slots;
        bags.rows = rows;
        bags.columns = columns;
        Tensor *pooled = tape_bags(&pass->tape, bags,
                                   squared ? tape_half_squares(&pass->tape, vectors) : vectors);
        sum = sum ? pass_add(pass, sum, pooled) : pooled;
    }
    return sum;
}

/* As pool_rows for all rows, each of which also gets the ids of any context. */
static Tensor *pool_groups(Pass *pass, Kind kind, const BagSlot *slots, size_t columns,
                           bool squared)
{
    Tensor *sum = pool_rows(pass, kind, slots, pass->features->rows, columns, squared);
    if (sum && pass->features->context)
        tape_add_first_row(&pass->tape, sum);
    return sum ? sum : pass_zeros(pass, columns);
}

Tensor *pass_wide_sum(Pass *pass)
{
    size_t labels = pass->model->schema.labels;
    const BagSlot *slots = pass->model->spec.shares_rows ? slots_for(pass, POOLING_WIDE) : NULL;
    Tensor *all = pool_groups(pass, KIND_WIDE, slots, labels, false);
    return labels > 1 ? tape_columns(&pass->tape, all, pass->output, 1) : all;
}

/* The sum over pairs is half the square of the sum, minus half the sum of the squares. */
Tensor *pass_pair_sum(Pass *pass)
{
    const FeatureSpec *spec = &pass->model->spec;
    Tensor *sum =
        pool_groups(pass, KIND_EMBEDDING,
                    spec->group_count > GROUP_SIZED ? slots_for(pass, POOLING_SUMMED) : NULL,
                    spec->widest, false);
    return pass_add(pass, tape_half_squares(&pass->tape, sum),
                    pool_groups(pass, KIND_EMBEDDING, NULL, 1, true));
}

Tensor *pass_embedding_bags(Pass *pass, size_t spare)
{
    return pool_groups(pass, KIND_EMBEDDING, slots_for(pass, POOLING_CONCATENATED),
                       pass->model->spec.deep_columns + spare, false);
}

Tensor *pass_numbers(Pass *pass)
{
    const Features *features = pass->features;
    Tensor *x = tape_tensor(&pass->tape, features->rows, pass->model->spec.numbers,
                            staged_at(features->numbers, pass->device_offset), false);
    return tape_standardize(&pass->tape, x, pass->model->moments, pass->learns_moments);
}

Tensor *pass_input(Pass *pass)
{
    const FeatureSpec *spec = &pass->model->spec;
    Tensor *fields = pass_embedding_bags(pass, spec->numbers);
    if (spec->numbers)
        fields = tape_add_into(&pass->tape, fields, pass_numbers(pass), spec->deep_columns);
    if (pass->features->context)
        fields->varying = &pass->features->context->input;
    return fields;
}

Tensor *pass_input_for_layers(Pass *pass)
{
    Tape *tape = &pass->tape;
    const SharedContext *context = pass->features->context;
    size_t rows = pass->features->rows, columns = width_of_input(pass->model).size,
           deep_columns = pass->model->spec.deep_columns;
    if (!context || !deep_columns || !tape_gains_by_split(tape, rows, columns, &context->input))
        return pass_input(pass);
    Tensor *numbers = pass_numbers(pass), first_numbers = *numbers;
    first_numbers.rows = 1;
    Tensor *first =
        pool_rows(pass, KIND_EMBEDDING, slots_for(pass, POOLING_CONCATENATED), 1, columns, false);
    first = tape_add_into(tape, first, &first_numbers, deep_columns);

    Tensor *input =
        pool_rows(pass, KIND_EMBEDDING, context->slots, rows, context->input.columns, false);
    tape_copy_varying(tape, input, numbers, deep_columns, &context->input);
    input->varying = &context->input;
    input->common = tape_common_row(tape, first, &context->input);
    return input;
}
