/* Lays out a text model's parameters. Their values are not yet set. */
#pragma once

#include "trainer/model/text/text.h"

/* Task.build, Task.fill and Task.destroy of every text task. */
bool text_model_build(Model *model, Error *error);
bool text_model_fill(Model *model, const Devices *devices, Error *error);
void text_model_destroy(Model *model);

/* For TextHead.build. After a failure these add nothing, and the build reports it. */
typedef struct Builder Builder;
Layer builder_add_linear(Builder *builder, ParameterKind kind, size_t inputs, size_t outputs);
Layer builder_add_dense_module(Builder *builder, uint32_t number, size_t inputs, size_t outputs,
                               bool has_bias);
void builder_add_decoder(Builder *builder, TextModel *text);

/* The parameters of forward_pooler, and those of forward_token_features. */
void builder_add_pooler(Builder *builder, TextModel *text);
void builder_add_token_features(Builder *builder, TextModel *text);

/* For Family.build. */
void builder_begin_layer(Builder *builder, uint32_t layer);
Parameter *builder_add_table(Builder *builder, ParameterKind kind, size_t rows, size_t columns);
Parameter *builder_add_angles(Builder *builder, ParameterKind kind);
Layer builder_add_norm(Builder *builder, ParameterKind kind);
