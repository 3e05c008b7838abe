/* A server with a thread for each connection, and no knowledge of leakblame. It reads a byte at a
 * time. A target with leak=1 in it leaks, and the path chooses how the reply is framed. */
#include <arpa/inet.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/uio.h>
#include <unistd.h>

#define DECOY "HTTP/1.1 500 Decoy\r\n\r\n" /* 22 bytes */

void *volatile kept;

static int read_until(int fd, char *text, size_t room, const char *end) {
    for (size_t used = 0; used < room - 1 && read(fd, text + used, 1) == 1;) {
        text[++used] = 0;
        if (used >= strlen(end) && !strcmp(text + used - strlen(end), end))
            return 1;
    }
    return 0;
}

static int say(int fd, const char *text) {
    return send(fd, text, strlen(text), MSG_NOSIGNAL) > 0;
}

static void read_body(int fd, const char *head) {
    char text[4096];
    const char *length = strcasestr(head, "content-length:");
    if (strstr(head, "100-continue"))
        say(fd, "HTTP/1.1 100 Continue\r\n\r\n");
    if (strcasestr(head, "chunked"))
        read_until(fd, text, sizeof text, "\r\n0\r\n\r\n");
    else if (length && atoi(length + 15))
        recv(fd, text, atoi(length + 15), MSG_WAITALL);
}

/* Returns whether the connection stays open. */
static int reply(int fd, const char *head) {
    if (strstr(head, " /endless")) {
        say(fd, "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n");
        while (say(fd, "5\r\nline\n\r\n"))
            usleep(500);
        return 0;
    }
    if (strstr(head, " /close"))
        return !say(fd, "HTTP/1.0 200 OK\r\n\r\n" DECOY);
    if (strstr(head, " /missing"))
        return say(fd, "HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n");
    if (strstr(head, " /chunked")) {
        struct iovec parts[] = {{"HTTP/1.1 200 OK\r\nTransfer-Enc", 29},
                                {"oding: chunked\r\n\r\n16\r\n" DECOY "\r\n0\r\n\r\n", 51}};
        return writev(fd, parts, 2) > 0;
    }
    if (strstr(head, " /file")) {
        int file = memfd_create("body", 0);
        int is_sent = pwrite(file, DECOY, 22, 0) == 22 &&
                      say(fd, "HTTP/1.1 200 OK\r\nContent-Length: 22\r\n\r\n") &&
                      sendfile(fd, file, NULL, 22) == 22;
        return !close(file) && is_sent;
    }
    if (!strncmp(head, "HEAD", 4))
        return say(fd, "HTTP/1.1 200 OK\r\nContent-Length: 22\r\n\r\n");
    return say(fd, "HTTP/1.1 200 OK\r\nContent-Length: 22\r\n\r\n" DECOY);
}

static void *serve(void *argument) {
    int fd = (intptr_t)argument;
    char head[4096];
    while (recv(fd, head, 1, MSG_PEEK) == 1 && read_until(fd, head, sizeof head, "\r\n\r\n")) {
        read_body(fd, head);
        if (strstr(head, "leak=1"))
            kept = malloc(500000); /* planted: http */
        if (!reply(fd, head))
            break;
    }
    close(fd);
    return NULL;
}

int main(int count, char **words) {
    struct sockaddr_in address = {
        AF_INET, htons(atoi(words[count - 1])), {htonl(INADDR_LOOPBACK)}, {0}};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, (void *)&address, sizeof address) || listen(listener, 128))
        return 1;
    for (pthread_t thread;; pthread_detach(thread))
        pthread_create(&thread, NULL, serve, (void *)(intptr_t)accept(listener, NULL, NULL));
}
