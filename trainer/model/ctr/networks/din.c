/* The Deep Interest Network (Zhou et al., 2018), beside a weight for each id. A small perceptron
 * scores each id of a sequence against the candidate, which is the embedding of the field that the
 * sequence shares. The tower gets the ids' embeddings, weighted by the softmax of those scores. The
 * paper has no softmax; docs/architecture.md says why it is here. */
#include "trainer/model/ctr/network.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum { UNIT_WIDTH = 32, LONGEST_NAME = 48 };

static bool add_unit(Model *model, Tower *tower, size_t index, Error *error)
{
    const Feature *sequence = &model->spec.features[model->spec.attended[index]];
    Width widths[] = {{.size = (size_t)3 * sequence->width}, {.size = UNIT_WIDTH}, {.size = 1}};
    for (unsigned i = 0; i < 2; i++) {
        char name[LONGEST_NAME + 16];
        if (strlen(sequence->name) <= LONGEST_NAME)
            snprintf(name, sizeof name, "attention.%.*s.%u", LONGEST_NAME, sequence->name, i);
        else
            snprintf(name, sizeof name, "attention.%016" PRIx64 ".%u", sequence->seed, i);
        if (!tower_add_layer(model, tower, &tower->attention[index][i], name, widths[i],
                             widths[i + 1], INIT_FAN_IN, error))
            return false;
    }
    tower->attention[index][1].bias->is_constant = true; /* the softmax cancels it */
    return true;
}

static bool build(Model *model, Tower *tower, Error *error)
{
    if (!model->spec.attended_count)
        return error_usage(error, "model.type = din needs a sequence to attend over, such as the "
                                  "field: seen = sequence item_id");
    for (size_t i = 0; i < model->spec.attended_count; i++)
        if (!add_unit(model, tower, i, error))
            return false;
    return tower_add_perceptron(model, tower, width_of_input(model), error);
}

static RowSelection selection(const Pass *pass, size_t count, const uint32_t *numbers,
                              const uint32_t *order)
{
    return (RowSelection){count, staged_at(numbers, pass->device_offset),
                          staged_at(order, pass->device_offset)};
}

/* [rows][width]: the user's interest in the candidate. `keys` and `queries` have a row for each id
 * of the sequence. */
static Tensor *attend(Pass *pass, const Layer unit[2], const SequenceIds *ids, Tensor *embeddings,
                      Tensor *candidate)
{
    Tape *tape = &pass->tape;
    size_t width = candidate->columns;
    Tensor *keys = tape_select_rows(tape, embeddings,
                                    selection(pass, ids->count, ids->indices, ids->index_order));
    Tensor *queries =
        tape_select_rows(tape, candidate, selection(pass, ids->count, ids->rows, ids->row_order));
    Tensor *parts[] = {keys, queries, tape_product(tape, keys, queries)};
    Tensor *hidden = pass_layer(pass, unit[0], tape_concatenate(tape, parts, 3), ACTIVATION_RELU);
    Tensor *scores = pass_layer(pass, unit[1], hidden, ACTIVATION_NONE);
    WeightedSum sum = {.rows = candidate->rows,
                       .width = width,
                       .offsets = staged_at(ids->offsets, pass->device_offset),
                       .values = staged_at(ids->values, pass->device_offset)};
    return tape_weighted_sum(tape, sum, keys, scores);
}

static Tensor *forward(const Tower *tower, Pass *pass)
{
    const FeatureSpec *spec = &pass->model->spec;
    Tensor *input = pass_input(pass);
    for (size_t i = 0; i < spec->attended_count; i++) {
        const Feature *sequence = &spec->features[spec->attended[i]];
        const Feature *shared = &spec->features[sequence->shared];
        Tensor *candidate = tape_columns(&pass->tape, input, shared->column, shared->width);
        Tensor *interest = attend(pass, tower->attention[i], &pass->features->sequences[i],
                                  pass_embeddings(pass, sequence->group), candidate);
        input = tape_add_into(&pass->tape, input, interest, sequence->column);
    }
    return pass_add(pass, pass_wide_sum(pass), pass_perceptron(pass, tower, input));
}

const Network network_din = {"din",
                             {.wide = true, .embeddings = true, .attention = true},
                             {{0}, {.radius = 0.01F}},
                             build,
                             forward};
