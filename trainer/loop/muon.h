/* Muon (Jordan et al., 2024): a hidden layer's matrix moves along its orthogonalized momentum. The
 * momentum is Adam's first moment, so Muon's state is Adam's, and a job may change between them. */
#pragma once

#include "trainer/model/model.h"

/* How many floats of device memory muon_update needs for any parameter of the model. */
size_t muon_scratch_floats(const Model *model);

/* `adam` is the update that Adam would apply to the parameter. */
void muon_update(Device *device, const Update *adam, const Parameter *parameter,
                 const float *gradients, float *scratch);
