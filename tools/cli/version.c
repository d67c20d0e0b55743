#include "tools/cli/command.h"

#include "dist/collectives.h"
#include "dist/transport.h"
#include "pipeline/base/plugin.h"
#include "pipeline/base/version.h"
#include "readers/arrow/load.h"
#include "trainer/model/io/model_dir.h"
#include "trainer/model/model.h"

static void describe_devices(Bytes *text, Config *config)
{
    Devices devices;
    Error error = {0};
    config->job.device = DEVICE_CUDA;
    bool has_cuda = devices_open(&devices, model_device_options(config, 0), &error);
    if (devices.host)
        bytes_print(text, "device   %s\n", devices.host->description);
    if (has_cuda)
        bytes_print(text, "device   %s\n", devices.chosen->description);
    else
        bytes_print(text, "no cuda: %s\n", error.message);
    devices_close(&devices);
}

static void describe_backend(Bytes *text, const char *name, const char *file, const char *entry)
{
    Error error;
    if (plugin_load(plugin_path(file).text, entry, &error))
        bytes_print(text, "backend  %s\n", name);
    else
        bytes_print(text, "no %s: %s\n", name, error.message);
}

static void describe_arrow(Bytes *text)
{
    Error error;
    const ArrowPlugin *plugin = arrow_load("reading columnar files or S3", &error);
    if (plugin)
        bytes_print(text, "arrow    %s\n", plugin->arrow_version);
    else
        bytes_print(text, "no arrow: %s\n", error.message);
}

static bool run(const Arguments *arguments, Error *error)
{
    Config config = {0};
    Bytes text = {0};
    bool done = arguments_config(arguments, &config, error);
    if (done) {
        bytes_print(&text, "pipeline %s, with files up to version %d\n", PIPELINE_VERSION,
                    MODEL_DIR_QUANTIZED_VERSION);
        describe_devices(&text, &config);
        bytes_print(&text, "backend  local\nbackend  zmq\nbackend  ps\n");
        describe_backend(&text, "mpi", "pipeline-mpi.so", MPI_PLUGIN_ENTRY);
        describe_backend(&text, "nccl", "pipeline-nccl.so", NCCL_PLUGIN_ENTRY);
        describe_arrow(&text);
        done = command_print(text.data, text.size, error);
    }
    bytes_free(&text);
    config_free(&config);
    return done;
}

const Command command_version = {
    "--version", "", "Prints the release, and the devices and backends that it finds.", {NULL}, 0,
    0,           run};
