/* delay HOSTS MILLISECONDS: a router with a delay, for kernels without netem. It creates the TUN
 * devices wire1 to wireHOSTS, prints a line, and then passes each IPv4 packet to the device that
 * has the last byte of its destination as its number. It ends when its standard input does.
 *
 * vde's wirefilter has the same job, but takes frames of 1,500 bytes through two processes. On a
 * small machine that would take more CPU time than the job that is being measured. */
#include "pipeline/base/machine.h"
#include "pipeline/base/memory.h"

#include <fcntl.h>
#include <linux/if.h>
#include <linux/if_tun.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <unistd.h>

enum { MOST_HOSTS = 64, LARGEST_PACKET = 1 << 16, DESTINATION_BYTE = 19 };

typedef struct Packet {
    struct Packet *next;
    double due;
    size_t size;
    unsigned char bytes[LARGEST_PACKET];
} Packet;

typedef struct Router {
    struct pollfd files[1 + MOST_HOSTS]; /* the standard input, and then the devices */
    size_t hosts;
    double delay;
    Packet *first, *last, *unused;
} Router;

static int open_device(size_t number)
{
    struct ifreq request = {.ifr_flags = IFF_TUN | IFF_NO_PI};
    snprintf(request.ifr_name, sizeof request.ifr_name, "wire%u", (unsigned char)number);
    int file = open("/dev/net/tun", O_RDWR | O_NONBLOCK);
    return file >= 0 && ioctl(file, TUNSETIFF, &request) == 0 ? file : -1;
}

static void receive(Router *router, int file)
{
    for (;;) {
        if (!router->unused)
            router->unused = memory_allocate(1, sizeof(Packet));
        Packet *packet = router->unused;
        ssize_t size = read(file, packet->bytes, sizeof packet->bytes);
        if (size <= DESTINATION_BYTE)
            return;
        router->unused = packet->next;
        packet->next = NULL;
        packet->size = (size_t)size;
        packet->due = clock_seconds() + router->delay;
        *(router->first ? &router->last->next : &router->first) = packet;
        router->last = packet;
    }
}

/* A packet for no host, or for a device that is down, is dropped. */
static void deliver_due(Router *router)
{
    while (router->first && router->first->due <= clock_seconds()) {
        Packet *packet = router->first;
        size_t host = packet->bytes[DESTINATION_BYTE];
        bool has_host = packet->bytes[0] >> 4 == 4 && host >= 1 && host <= router->hosts;
        if (has_host && write(router->files[host].fd, packet->bytes, packet->size) < 0)
            perror("a packet is lost");
        router->first = packet->next;
        packet->next = router->unused;
        router->unused = packet;
    }
}

int main(int count, char **arguments)
{
    static Router router;
    router.hosts = count == 3 ? strtoul(arguments[1], NULL, 10) : 0;
    if (router.hosts < 1 || router.hosts > MOST_HOSTS)
        return fputs("usage: delay HOSTS MILLISECONDS\n", stderr), 2;
    router.delay = strtod(arguments[2], NULL) / 1e3;
    for (size_t i = 0; i <= router.hosts; i++) {
        router.files[i] = (struct pollfd){i ? open_device(i) : STDIN_FILENO, POLLIN, 0};
        if (router.files[i].fd < 0)
            return perror("cannot create a TUN device"), 1;
    }
    prctl(PR_SET_TIMERSLACK, 1);
    puts("ready");
    fflush(stdout);
    while (!router.files[0].revents) {
        double wait = router.first ? router.first->due - clock_seconds() : 1;
        struct timespec timeout = {.tv_nsec = (long)(MINIMUM(MAXIMUM(wait, 0), 0.5) * 1e9)};
        ppoll(router.files, 1 + router.hosts, &timeout, NULL);
        for (size_t i = 1; i <= router.hosts; i++)
            if (router.files[i].revents & POLLIN)
                receive(&router, router.files[i].fd);
        deliver_due(&router);
    }
    return 0;
}
