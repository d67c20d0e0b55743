/* Opens the devices that a job or a command asks for. */
#pragma once

#include "kernels/device.h"

/* The device that a job runs on, and the CPU with its thread pool. They may be the same device. */
typedef struct Devices {
    Device *chosen, *host;
    ThreadPool *pool;
} Devices;

#define NO_GPU UINT32_MAX
typedef struct DeviceOptions {
    DeviceChoice device; /* only DEVICE_AUTO falls back to the CPU */
    const char *plugin;  /* the path of the CUDA plugin, or NULL for the installed one */
    Precision precision;
    CudaKernels kernels;
    bool uses_graphs, times_kernels;
    uint64_t threads; /* 0 for every core that the process may use */
    uint32_t gpu;     /* modulo the number of GPUs; NO_GPU keeps the process on the CPU */
} DeviceOptions;

/* Close the devices even if this fails. */
bool devices_open(Devices *devices, DeviceOptions options, Error *error);

/* Opens only the CPU, with no worker threads. */
bool devices_open_single(Devices *devices, Error *error);
void devices_close(Devices *devices);
