/* Chooses the device. CUDA is a plugin, so that the program starts on a machine without it. */
#include "kernels/device.h"

#include "pipeline/base/log.h"
#include "pipeline/base/plugin.h"

static Device *open_plugin(const char *path, uint32_t gpu, const char *precision, Error *error)
{
    DevicePluginOpen *open = (DevicePluginOpen *)plugin_load(path, DEVICE_PLUGIN_ENTRY, error);
    return open ? open(DEVICE_PLUGIN_VERSION, gpu, precision, error) : NULL;
}

static Device *choose_device(const Config *config, uint32_t gpu, Device *host, Error *error)
{
    const char *wanted = config->job.device, *named = config->job.device_plugin;
    Path found = plugin_path("pipeline-cuda.so");
    /* Loading cuBLAS takes a while, so `auto` first looks for a driver: NVIDIA's own, or WSL's. */
    bool has_driver = file_exists("/dev/nvidiactl") || file_exists("/dev/dxg");
    if (config_is(wanted, "cuda") ||
        (!wanted && (named || (has_driver && file_exists(found.text))))) {
        Device *device =
            open_plugin(named ? named : found.text, gpu, config->train.precision, error);
        if (!device && wanted)
            error_hint(error, "To train without a GPU, set job.device = cpu.");
        if (device || wanted)
            return device;

        log_warning("using the cpu: %s", error->message);
    }
    if (!config_is(config->train.precision, "fp32"))
        log_warning("the cpu computes in fp32, not %s", config->train.precision);
    return host;
}

static bool open_host(Devices *devices, int threads, Error *error)
{
    *devices = (Devices){.pool = thread_pool_create(threads, error)};
    if (devices->pool)
        devices->chosen = devices->host = cpu_open(machine_isa(), devices->pool);
    return devices->pool;
}

bool devices_open(Devices *devices, const Config *config, uint32_t gpu, Error *error)
{
    return open_host(devices, config->job.threads ? (int)config->job.threads : machine_cores(),
                     error) &&
           (gpu == NO_GPU || (devices->chosen = choose_device(config, gpu, devices->host, error)));
}

bool devices_open_single(Devices *devices, Error *error)
{
    return open_host(devices, 1, error);
}

void devices_close(Devices *devices)
{
    if (devices->chosen && devices->chosen != devices->host)
        devices->chosen->close(devices->chosen);
    if (devices->host)
        devices->host->close(devices->host);
    thread_pool_destroy(devices->pool);
}
