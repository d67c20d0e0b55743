/* Chooses which of a GPU's optimizations a job uses. Few of them have run on every GPU and library
 * version, so each first has to give the plain kernels' results on a small input. */
#pragma once

#include "kernels/device.h"

/* As summary.json and the log name them. */
extern const char *const OPTIMIZATION_NAMES[OPTIMIZATIONS];

/* Leaves on those of device->uses that the arguments allow and that pass their check. It warns of
 * each that fails, and returns false only if the device has failed. */
bool optimizations_choose(Device *device, CudaKernels kernels, bool uses_graphs, Error *error);
