#include "trainer/model/text/paddle_weights.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "readers/formats/lod_tensor.h"

#include <stdlib.h>
#include <string.h>

/* How many bytes a variable's file may hold besides the expected floats. */
enum { LARGEST_SURPLUS = 1 << 26 };
static const size_t LARGEST_PICKLE = (size_t)8 << 30;

static const char *const LINEAR[] = {".w_0", ".b_0"}, *const NORM[] = {"_scale", "_bias"},
                         *const HEAD[] = {"_w", "_b"}, *const BARE[] = {"", ""},
                         *const LAYER[] = {".weight", ".bias"};

static const struct {
    const char *original, *const *endings, *in_paddlenlp;
} NAMES[PARAMETER_KINDS] = {
    [PARAMETER_WORDS] = {"word_embedding", BARE, "^embeddings.word_emb"},
    [PARAMETER_POSITIONS] = {"pos_embedding", BARE, "^embeddings.pos_emb"},
    [PARAMETER_EMBEDDING_NORM] = {"pre_encoder_emb_layer_norm", NORM, "^embeddings.norms.0"},
    [PARAMETER_POSITION_NORM] = {"pre_encoder_r_pos_layer_norm", NORM, "^embeddings.norms.1"},
    [PARAMETER_QUERY] = {"encoder_layer_#_multi_head_att_query_fc", LINEAR,
                         "^encoder.layers.#.attn.q_proj"},
    [PARAMETER_KEY] = {"encoder_layer_#_multi_head_att_key_fc", LINEAR,
                       "^encoder.layers.#.attn.k_proj"},
    [PARAMETER_VALUE] = {"encoder_layer_#_multi_head_att_value_fc", LINEAR,
                         "^encoder.layers.#.attn.v_proj"},
    [PARAMETER_OUTPUT_PROJECTION] = {"encoder_layer_#_multi_head_att_output_fc", LINEAR,
                                     "^encoder.layers.#.attn.out_proj"},
    [PARAMETER_ATTENTION_NORM] = {"encoder_layer_#_post_att_layer_norm", NORM,
                                  "^encoder.layers.#.norm1"},
    [PARAMETER_RELATIVE_POSITION] = {"encoder_layer_#_multi_head_att_pos_fc", LINEAR,
                                     "^encoder.layers.#.attn.r_proj"},
    [PARAMETER_CONTENT_BIAS] = {"encoder_layer_#_multi_head_att_r_w_bias", BARE,
                                "^encoder.layers.#.attn.r_w_bias"},
    [PARAMETER_POSITION_BIAS] = {"encoder_layer_#_multi_head_att_r_r_bias", BARE,
                                 "^encoder.layers.#.attn.r_r_bias"},
    [PARAMETER_INNER] = {"encoder_layer_#_ffn_fc_0", LINEAR, "^encoder.layers.#.ffn.linear1"},
    [PARAMETER_OUTER] = {"encoder_layer_#_ffn_fc_1", LINEAR, "^encoder.layers.#.ffn.linear2"},
    [PARAMETER_LAYER_NORM] = {"encoder_layer_#_post_ffn_layer_norm", NORM,
                              "^encoder.layers.#.norm2"},
    [PARAMETER_POOLER] = {"pooled_fc", LINEAR, "^pooler.dense"},
    [PARAMETER_CLASSES] = {"cls_out", HEAD, "linear"},
    [PARAMETER_SPANS] = {"cls_mrc_out", HEAD, "linear"}};

/* A model with a head has this before its encoder's names. */
static const char PREFIX[] = "ernie_doc.";

static bool is_attention_bias(ParameterId id)
{
    return id.kind == PARAMETER_CONTENT_BIAS || id.kind == PARAMETER_POSITION_BIAS;
}

static ParameterName name_in_paddlenlp(ParameterId id, const char *prefix)
{
    return param_name_spell(NAMES[id.kind].in_paddlenlp, prefix, id,
                            is_attention_bias(id) ? "" : LAYER[id.is_bias]);
}

bool paddle_weights_has_names(const TensorFile *file)
{
    ParameterId words = {.kind = PARAMETER_WORDS};
    return tensors_has(file, name_in_paddlenlp(words, PREFIX).text) ||
           tensors_has(file, name_in_paddlenlp(words, "").text);
}

bool paddle_weights_check(const json_t *settings, Error *error)
{
    const json_t *pooled = json_object_get(settings, "cls_token_idx");
    if (json_is_true(json_object_get(settings, "normalize_before")))
        return error_usage(error, "config.json: normalize_before is not supported for ERNIE-Doc");
    if (pooled && json_integer_value(pooled) != -1)
        return error_usage(error, "config.json: cls_token_idx must be -1, the last token");
    if (json_number_value(json_object_get(settings, "relu_dropout")) > 0)
        log_warning("config.json: relu_dropout is not supported, and counts as 0");
    return true;
}

static bool read_plain_file(const char *path, size_t limit, Bytes *bytes, Error *error)
{
    return file_check_plain(path, error) && file_read(path, limit, bytes, error);
}

bool paddle_weights_open(PaddleWeights *weights, const char *folder, const TensorFile *file,
                         Error *error)
{
    *weights = (PaddleWeights){path_join(folder, "model_state.pdparams"), .file = file};
    if (file)
        return true;
    if (!file_exists(weights->path.text)) {
        weights->path = path_join(folder, "params");
        if (!file_exists(weights->path.text))
            weights->path = path_join(folder, "");
        return true;
    }
    return read_plain_file(weights->path.text, LARGEST_PICKLE, &weights->pickle, error) &&
           (pickled_arrays_parse(&weights->pickle, &weights->arrays, error) ||
            error_prefix(error, "%s", weights->path.text));
}

void paddle_weights_close(PaddleWeights *weights)
{
    bytes_free(&weights->pickle);
    free(weights->arrays.items);
}

/* Paddle stores a linear layer's weights as [inputs][outputs]. */
static bool is_transposed(ParameterId id)
{
    return id.kind > PARAMETER_SEGMENTS;
}

static size_t stored_rows(ParameterId id, const Parameter *parameter)
{
    return is_transposed(id) ? parameter->columns : parameter->rows;
}

static bool has_shape(ParameterId id, const Parameter *parameter, size_t rows, size_t columns)
{
    return rows * columns == parameter->rows * parameter->columns &&
           (parameter->is_bias || rows == stored_rows(id, parameter));
}

static void copy_stored(const char *stored, ParameterId id, const Parameter *parameter,
                        float *values)
{
    size_t rows = parameter->rows, columns = parameter->columns;
    for (size_t i = 0; i < rows * columns; i++)
        memcpy(values + (is_transposed(id) ? i % rows * columns + i / rows : i),
               stored + i * sizeof *values, sizeof *values);
}

/* Where all layers share one pair of attention biases, those have other names. */
static Path variable_path(const PaddleWeights *weights, ParameterId id)
{
    const char *name = id.kind == PARAMETER_CONTENT_BIAS ? "encoder_r_w_bias" : "encoder_r_r_bias";
    Path shared = path_join(weights->path.text, name);
    if (is_attention_bias(id) && file_exists(shared.text))
        return shared;
    return path_join(
        weights->path.text,
        param_name_spell(NAMES[id.kind].original, "", id, NAMES[id.kind].endings[id.is_bias]).text);
}

static LoadResult read_variable(const PaddleWeights *weights, ParameterId id,
                                const Parameter *parameter, float *values, Error *error)
{
    Path path = variable_path(weights, id);
    if (!file_exists(path.text)) {
        error_system(error, "cannot open %s", path.text);
        return LOAD_MISSING;
    }
    Bytes bytes = {0};
    size_t limit = parameter->rows * parameter->columns * sizeof *values + LARGEST_SURPLUS;
    bool is_read = read_plain_file(path.text, limit, &bytes, error);
    LodTensor tensor = {0};
    const char *problem =
        is_read ? lod_tensor_take(&(Slice){bytes.data, bytes.size}, &tensor) : NULL;
    if (is_read && !problem &&
        (tensor.type != LOD_FLOAT32 || !has_shape(id, parameter, tensor.rows, tensor.width)))
        problem = "it has another type or shape than the model's";
    if (problem)
        is_read = error_set(error, "%s: %s", path.text, problem);
    if (is_read)
        copy_stored(tensor.data, id, parameter, values);
    bytes_free(&bytes);
    return is_read ? LOAD_DONE : LOAD_FAILED;
}

static LoadResult read_pickled(const PaddleWeights *weights, const char *name, ParameterId id,
                               const Parameter *parameter, float *values, Error *error)
{
    const PickledArray *array = pickled_arrays_find(&weights->arrays, name);
    if (!array)
        return LOAD_MISSING;
    if (!array->is_float32 || !has_shape(id, parameter, array->rows, array->columns) ||
        array->size != parameter->rows * parameter->columns * sizeof *values) {
        error_set(error, "%s: %s is not float32, or has another shape than the model's",
                  weights->path.text, name);
        return LOAD_FAILED;
    }
    copy_stored(array->data, id, parameter, values);
    return LOAD_DONE;
}

static LoadResult read_tensor(const TensorFile *file, const char *name, ParameterId id,
                              const Parameter *parameter, float *values, Error *error)
{
    if (!tensors_has(file, name))
        return LOAD_MISSING;
    size_t count = parameter->rows * parameter->columns,
           rows = parameter->is_bias ? count : stored_rows(id, parameter);
    float *stored = memory_resize(NULL, count, sizeof *stored);
    bool is_read = tensors_read_floats(file, name, rows, parameter->is_bias ? FLAT : count / rows,
                                       stored, error);
    if (is_read)
        copy_stored((const char *)stored, id, parameter, values);
    free(stored);
    return is_read ? LOAD_DONE : LOAD_FAILED;
}

static LoadResult read_named(const PaddleWeights *weights, const char *prefix, ParameterId id,
                             const Parameter *parameter, float *values, Error *error)
{
    ParameterName name = name_in_paddlenlp(id, prefix);
    if (weights->file)
        return read_tensor(weights->file, name.text, id, parameter, values, error);
    return read_pickled(weights, name.text, id, parameter, values, error);
}

LoadResult paddle_weights_read(const PaddleWeights *weights, ParameterId id,
                               const Parameter *parameter, bool has_same_task, float *values,
                               Error *error)
{
    const char *path = weights->file ? weights->file->path : weights->path.text;
    bool is_head = id.kind == PARAMETER_CLASSES || id.kind == PARAMETER_SPANS;
    bool has_variables = !weights->file && !weights->pickle.data;
    if (!NAMES[id.kind].original || (is_head && !has_same_task && !has_variables)) {
        error_set(error, "%s has no weights for %s", path, parameter->name);
        return LOAD_MISSING;
    }
    if (has_variables)
        return read_variable(weights, id, parameter, values, error);
    LoadResult result = read_named(weights, PREFIX, id, parameter, values, error);
    if (result == LOAD_MISSING)
        result = read_named(weights, "", id, parameter, values, error);
    if (result == LOAD_MISSING)
        error_set(error, "%s has no tensor %s", path, name_in_paddlenlp(id, PREFIX).text);
    return result;
}
