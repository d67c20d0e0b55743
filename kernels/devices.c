/* Chooses the device. CUDA is a plugin, so that the program starts on a machine without it. */
#include "kernels/devices.h"

#include "kernels/optimizations.h"
#include "pipeline/base/log.h"
#include "pipeline/base/plugin.h"

static Device *open_plugin(const char *path, const DeviceOptions *options, Error *error)
{
    DevicePluginOpen *open = (DevicePluginOpen *)plugin_load(path, DEVICE_PLUGIN_ENTRY, error);
    Device *device =
        open ? open(DEVICE_PLUGIN_VERSION, options->gpu, options->precision, error) : NULL;
    if (!device)
        return NULL;
    if (!optimizations_choose(device, options->kernels,
                              options->uses_graphs && !options->times_kernels, error)) {
        device->close(device);
        return NULL;
    }
    device->times_kernels = options->times_kernels;
    return device;
}

/* Loading cuBLAS takes a while, so `auto` first looks for a driver: NVIDIA's own, or WSL's. */
static bool should_try_cuda(DeviceOptions options, const char *installed_plugin)
{
    if (options.device != DEVICE_AUTO)
        return options.device == DEVICE_CUDA;
    if (options.plugin)
        return true;
    bool has_driver = file_exists("/dev/nvidiactl") || file_exists("/dev/dxg");
    return has_driver && file_exists(installed_plugin);
}

static Device *choose_device(DeviceOptions options, Device *host, Error *error)
{
    Path installed = plugin_path("pipeline-cuda.so");
    if (should_try_cuda(options, installed.text)) {
        const char *path = options.plugin ? options.plugin : installed.text;
        Device *device = open_plugin(path, &options, error);
        if (device)
            return device;
        if (options.device == DEVICE_CUDA) {
            if (!*error->hint)
                error_hint(error, "To train without a GPU, set job.device = cpu.");
            return NULL;
        }
        log_warning("using the cpu: %s", error->message);
    }
    return host;
}

static bool open_host(Devices *devices, int threads, Error *error)
{
    *devices = (Devices){.pool = thread_pool_create(threads, error)};
    if (devices->pool)
        devices->chosen = devices->host = cpu_open(machine_isa(), devices->pool);
    return devices->pool;
}

bool devices_open(Devices *devices, DeviceOptions options, Error *error)
{
    if (!open_host(devices, options.threads ? (int)options.threads : machine_cores(), error))
        return false;
    if (options.gpu != NO_GPU)
        devices->chosen = choose_device(options, devices->host, error);
    return devices->chosen;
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
