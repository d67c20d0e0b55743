#include "trainer/serve/deadlines.h"

#include "pipeline/base/machine.h"
#include "pipeline/base/memory.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/queue.h>
#include <unistd.h>

enum { PAUSE_MILLISECONDS = 100 };

/* A connection is not closed for a waiting client's sake before it has had this long. */
static const double SHORTEST_TURN = 0.5;

typedef struct Connection {
    TAILQ_ENTRY(Connection) link;
    int socket;
    double since;
    bool is_timed; /* it is in Deadlines.timed */
} Connection;

struct Deadlines {
    int listener, stop;
    size_t most_connections;
    double seconds;
    pthread_t thread;
    _Atomic bool is_crowded;

    pthread_mutex_t lock;
    TAILQ_HEAD(, Connection) timed; /* in order of `since` */
    size_t open;
};

/* These two need the lock. */
static void stop_timing(Deadlines *deadlines, Connection *connection)
{
    if (connection->is_timed)
        TAILQ_REMOVE(&deadlines->timed, connection, link);
    connection->is_timed = false;
}

static void start_timing(Deadlines *deadlines, Connection *connection)
{
    stop_timing(deadlines, connection);
    connection->since = clock_seconds();
    connection->is_timed = true;
    TAILQ_INSERT_TAIL(&deadlines->timed, connection, link);
}

/* libmicrohttpd calls it before it closes the socket, so a socket in the list is always open. */
void deadlines_track(void *context, struct MHD_Connection *handle, void **state,
                     enum MHD_ConnectionNotificationCode code)
{
    Deadlines *deadlines = context;
    bool is_new = code == MHD_CONNECTION_NOTIFY_STARTED;
    Connection *connection = is_new ? calloc(1, sizeof *connection) : *state;
    if (!connection)
        return;
    pthread_mutex_lock(&deadlines->lock);
    if (is_new) {
        connection->socket =
            MHD_get_connection_info(handle, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
        start_timing(deadlines, connection);
        deadlines->open++;
        *state = connection;
    } else {
        stop_timing(deadlines, connection);
        deadlines->open--;
        free(connection);
    }
    pthread_mutex_unlock(&deadlines->lock);
}

static void change(Deadlines *deadlines, struct MHD_Connection *handle,
                   void (*apply)(Deadlines *, Connection *))
{
    Connection *connection =
        MHD_get_connection_info(handle, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
    pthread_mutex_lock(&deadlines->lock);
    if (connection)
        apply(deadlines, connection);
    pthread_mutex_unlock(&deadlines->lock);
}

void deadlines_renew(Deadlines *deadlines, struct MHD_Connection *connection)
{
    change(deadlines, connection, start_timing);
}

void deadlines_suspend(Deadlines *deadlines, struct MHD_Connection *connection)
{
    change(deadlines, connection, stop_timing);
}

bool deadlines_is_crowded(const Deadlines *deadlines)
{
    return deadlines->is_crowded;
}

/* If so, the connection waits for the server, which is busy with others. */
static bool has_unread_bytes(const Connection *connection)
{
    int unread = 0;
    return !ioctl(connection->socket, FIONREAD, &unread) && unread;
}

static void close_overdue(Deadlines *deadlines)
{
    bool is_awaited = await_readable(deadlines->listener, 0);
    pthread_mutex_lock(&deadlines->lock);
    bool is_full = deadlines->open >= deadlines->most_connections;
    deadlines->is_crowded = is_full && is_awaited;
    size_t wanted = deadlines->is_crowded ? divide_up(deadlines->open, 2) : 0;
    double now = clock_seconds();
    for (Connection *connection = TAILQ_FIRST(&deadlines->timed), *next; connection;
         connection = next) {
        next = TAILQ_NEXT(connection, link);
        double age = now - connection->since;
        if (age < deadlines->seconds && (!wanted || age < SHORTEST_TURN))
            break;
        if (has_unread_bytes(connection))
            continue;
        shutdown(connection->socket, SHUT_RDWR);
        stop_timing(deadlines, connection);
        wanted -= wanted > 0;
    }
    pthread_mutex_unlock(&deadlines->lock);
}

static void *enforce(void *argument)
{
    Deadlines *deadlines = argument;
    while (!await_readable(deadlines->stop, PAUSE_MILLISECONDS))
        close_overdue(deadlines);
    return NULL;
}

static void free_deadlines(Deadlines *deadlines)
{
    if (deadlines->listener >= 0)
        close(deadlines->listener);
    if (deadlines->stop >= 0)
        close(deadlines->stop);
    free(deadlines);
}

Deadlines *deadlines_start(int listener, size_t most_connections, double seconds, Error *error)
{
    Deadlines *deadlines = memory_allocate(1, sizeof *deadlines);
    *deadlines = (Deadlines){.listener = fcntl(listener, F_DUPFD_CLOEXEC, 0),
                             .stop = eventfd(0, EFD_CLOEXEC),
                             .most_connections = most_connections,
                             .seconds = seconds,
                             .lock = PTHREAD_MUTEX_INITIALIZER};
    TAILQ_INIT(&deadlines->timed);
    if (deadlines->listener < 0 || deadlines->stop < 0)
        error_system(error, "cannot start the HTTP server");
    else if (thread_start(&deadlines->thread, "deadlines", enforce, deadlines, error))
        return deadlines;
    free_deadlines(deadlines);
    return NULL;
}

void deadlines_stop(Deadlines *deadlines)
{
    if (!deadlines)
        return;
    eventfd_write(deadlines->stop, 1);
    pthread_join(deadlines->thread, NULL);
    free_deadlines(deadlines);
}
