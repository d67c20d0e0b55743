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
void builder_add_decoder(Builder *builder, TextModel *text);
