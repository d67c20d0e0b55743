/* pipe:COMMAND is the command's output. It runs again for each pass, and on a resume. */
#include "readers/sources/sources.h"

#include "readers/containers/command.h"
#include "readers/containers/deliver.h"

#include <string.h>

static bool expand_pipe(const char *name, const Config *config, bool training, Inputs *inputs,
                        Error *error)
{
    (void)config, (void)training, (void)error;
    inputs_add_by_name(inputs, &source_pipe, name);
    return true;
}

static bool read_pipe(const Input *input, Sink *sink, Error *error)
{
    CommandSetup setup = {.command = input->name + strlen(source_pipe.prefix),
                          .timeout = sink->config->data.pipe_timeout,
                          .stop = sink->stop};
    Stream *stream = stream_of_command(&setup, error);
    Delivery delivery = {
        .sink = sink, .input = input, .outermost = stream, .name = "", .label = input->name};
    bool delivered =
        stream ? deliver_stream(delivery, stream, error) : error_prefix(error, "%s", input->name);
    stream_close(stream);
    return delivered;
}

const Source source_pipe = {.prefix = "pipe:", .expand = expand_pipe, .read = read_pipe};
