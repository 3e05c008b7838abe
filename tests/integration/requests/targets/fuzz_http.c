/* Mutates a stream of messages and feeds it to the parser whole, then in random pieces. The events
 * must be the same. Each piece has an allocation of its own, so that a read beyond it is caught. */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "http/parser.c"
#include "requests/template.c"

#define COUNT(array) (sizeof(array) / sizeof *(array))

static const char *const requests[] = {
    "GET /v1/models/resnet50:predict?key=secret HTTP/1.1\r\nX-Request-ID: a\r\n\r\n",
    "POST http://host/users/42/embed HTTP/1.1\r\nContent-Length: 5\r\n\r\nGET /",
    "PUT /a HTTP/1.1\r\nTransfer-Encoding: gzip, chunked\r\n\r\n3;x\r\nabc\r\n0\r\nA: b\r\n\r\n",
    "OPTIONS * HTTP/1.0\ntraceparent: 00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01\n\n",
};
static const char *const replies[] = {
    "HTTP/1.1 100 Continue\r\n\r\n",
    "HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\nabc",
    "HTTP/1.1 500\r\ntransfer-encoding: chunked\r\n\r\nA\r\n0123456789\r\n0\r\n\r\n",
    "HTTP/1.1 304 Not Modified\r\nContent-Length: 9\r\n\r\n",
};
static long counts[LB_HTTP_FOREIGN + 1];

static uint64_t add_text(uint64_t sum, const char *text, size_t room) {
    assert(strnlen(text, room) < room);
    for (; *text; text++)
        sum = sum * 31 + *text;
    return sum;
}

static uint64_t digest(const char *stream, size_t size, bool is_reply, size_t longest_piece) {
    struct lb_http_parser parser = {.is_reply = is_reply};
    enum lb_http_event event = LB_HTTP_NOTHING;
    uint64_t sum = 0;
    for (size_t at = 0, length; at < size && !event; at += length) {
        length = longest_piece ? 1 + rand() % longest_piece : size;
        length = length < size - at ? length : size - at;
        char *piece = memcpy(malloc(length), stream + at, length);
        struct lb_http_bytes bytes = {piece, length};
        while (event <= LB_HTTP_END && (event = lb_http_next(&parser, &bytes))) {
            assert(!strpbrk(parser.label, "?#\n"));
            sum = (sum * 31 + event) * 31 + parser.status + (at + length - bytes.size) * 1000;
            sum = add_text(add_text(sum, parser.label, sizeof parser.label), parser.id,
                           sizeof parser.id);
            counts[event]++;
        }
        assert(event || !bytes.size);
        free(piece);
    }
    return sum;
}

static size_t mutate(char *stream, size_t size) {
    size_t at = rand() % size, run = rand() % 2 ? 1 + rand() % 700 : 1;
    char byte = rand() % 2 ? (char)rand() : stream[rand() % size];
    if (rand() % 3 == 0) {
        stream[at] = byte;
        return size;
    }
    if (rand() % 2 && size > 1) {
        memmove(stream + at, stream + at + 1, size - at - 1);
        return size - 1;
    }
    memmove(stream + at + run, stream + at, size - at);
    memset(stream + at, byte, run);
    return size + run;
}

int main(int count, char **words) {
    srand(1);
    for (long round = atol(words[count - 1]); round--;) {
        char stream[8192] = "";
        bool is_reply = rand() % 2;
        for (int messages = 1 + rand() % 5; messages--;)
            strcat(stream, (is_reply ? replies : requests)[rand() % COUNT(requests)]);
        size_t size = strlen(stream);
        for (int changes = rand() % 5; changes--;)
            size = mutate(stream, size);
        assert(digest(stream, size, is_reply, 0) ==
               digest(stream, size, is_reply, 1 + rand() % 40));
    }
    printf("%ld %ld\n", counts[LB_HTTP_END], counts[LB_HTTP_FOREIGN]);
}
