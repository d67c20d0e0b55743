/* Fuzzes what a parameter server is sent. The first byte picks frames for the mesh, or the body of
 * a pull or a push in one of the modes. */
#include "tests/fuzz/fuzz.h"

#include "pipeline/base/memory.h"
#include "tests/unit/scripted.h"
#include "trainer/distributed/pserver.h"
#include "trainer/distributed/startup.h"

#include <math.h>
#include <stdlib.h>

static const char CONFIG[] = "[fields]\ny = label\nc = category\n[model]\nembedding_dim = 1\n"
                             "hidden = 1\n[table]\nmax_memory = 4M\n";

typedef struct Server {
    Config config;
    JobSettings settings;
    TrainState state;
    ProcessGroup processes;
    Learner learner;
    Pserver *server;
} Server;

static void open_server(Server *self, DistMode mode)
{
    Learner *learner = &self->learner;
    Error error;
    self->processes = (ProcessGroup){.launch = {.servers = 1, .trainers = 1},
                                     .messenger = scripted_messenger("", 0),
                                     .mode = mode,
                                     .leader = 1,
                                     .holders = {0, 1}};
    messenger_fail(self->processes.messenger, &(Error){ERROR_FAILED, "nobody is listening", ""});
    if (!config_read_text(&self->config, "fuzz", CONFIG, sizeof CONFIG - 1, &error) ||
        !config_override(&self->config, "job.threads=1", &error) ||
        !task_resolve_config(&self->config, &error))
        abort();
    self->settings = job_settings(&self->config, (JobFlags){0});
    *learner = (Learner){.settings = &self->settings, .state = &self->state};
    if (!learner_open(learner, NO_GPU, &error))
        abort();
    ModelOptions options = {.policy.max_memory = 4 << 20};
    startup_divide_model(&self->processes, &learner->optimizer, &options);
    if (!learner_create_model(learner, NULL, &options, &error) ||
        !startup_prepare_model(&self->processes, learner->model, &error))
        abort();
    self->server = pserver_create(learner, &self->processes, &error);
}

static void feed_frames(const uint8_t *data, size_t size)
{
    Messenger *messenger = scripted_messenger(data, size);
    for (Message message; messenger_take(messenger, ANYONE, UINT32_MAX, INFINITY, &message);) {
        json_decref(wire_get_json(&message));
        wire_close(&message);
    }
    messenger_close(messenger);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const DistMode MODES[] = {MODE_ASYNC, MODE_GEO, MODE_DOWNPOUR};
    static Server servers[COUNT_OF(MODES)];
    if (!size || !*data)
        return size ? feed_frames(data + 1, size - 1), 0 : 0;
    Server *self = &servers[*data / 2 % COUNT_OF(MODES)];
    if (!self->server)
        open_server(self, MODES[self - servers]);
    Bytes frame = wire_begin();
    *(Envelope *)frame.data = (Envelope){.kind = *data % 2 ? KIND_PUSH : KIND_PULL, .from = 1};
    bytes_append(&frame, data + 1, size - 1);
    Message message = wire_open(frame);
    Error ignored;
    uint64_t updates;
    pserver_answer(self->server, &message, &updates, &ignored);
    self->state.step += updates;
    return 0;
}
