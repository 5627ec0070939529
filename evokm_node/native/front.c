/* Stands in front of predict:io, on a thread that never waits for Python. It answers a well-formed
   request for one row itself, and passes everything else on, refusals included. */
#define _POSIX_C_SOURCE 200809L
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "evokm-open.h"
#include "library.h"
#include "packing.h"

enum { DONTWAIT = 1, SNDMORE = 2, ENVELOPE = 4, SENDERS = 4096, LONGEST_REQUEST = 16384 };

typedef union { unsigned char bytes[64]; void *alignment; } frame; /* zmq_msg_t */

/* The libzmq that pyzmq has loaded. */
typedef struct {
    int (*init)(frame *), (*close)(frame *), (*more)(const frame *);
    int (*receive)(frame *, void *, int), (*pass)(frame *, void *, int);
    void *(*data)(frame *);
    size_t (*size)(const frame *);
    int (*send)(void *, const void *, size_t, int);
} zmq;

typedef struct { double value; int32_t output, size; const uint8_t *packed; } label;

/* What to answer with. Python owns all that it points to. */
typedef struct {
    const evokm_plan *from, *to;
    double since, seconds; /* of the blend */
    int64_t version, revision, jacobians, labelled;
    const label *labels;
    double *work;
    uint8_t *reply;
} serving;

typedef struct {
    uint64_t answered, unsent; /* first, since Python reads them */
    zmq z;
    void *outside, *inside;
    pthread_mutex_t lock;
    serving now;
    /* Requests that Python has yet to answer, by a hash of their sender, to keep its order. */
    uint32_t waiting[SENDERS];
} front;

typedef struct { double x[EVOKM_CHANNELS]; bytes id, t; int jacobian, probe; } request;

static int parse(bytes in, int32_t inputs, request *r) {
    const bytes none = {NULL, NULL};
    int has_x = 0;
    double number;
    r->id = r->t = none;
    r->jacobian = r->probe = 0;
    if (in.at == in.end || in.end - in.at > LONGEST_REQUEST || (*in.at & 0xf0) != 0x80) return 0;
    for (int keys = *in.at++ & 0x0f; keys; keys--) {
        if (TAKE(&in, "\xa1x")) {
            if (take_length(&in) != inputs) return 0;
            for (int32_t i = 0; i < inputs; i++)
                if (!take_number(&in, r->x + i) || !(fabs(r->x[i]) <= 1e100)) return 0;
            has_x = 1;
        } else if (TAKE(&in, "\xa2id")) {
            r->id.at = in.at;
            if (!take_ascii(&in) && !take_number(&in, &number)) return 0;
            r->id.end = in.at;
        } else if (TAKE(&in, "\xa1t")) {
            r->t.at = in.at;
            if (!take_number(&in, &number)) return 0;
            r->t.end = in.at;
        } else if (TAKE(&in, "\xa8jacobian")) {
            r->jacobian = TAKE(&in, "\xc3");
            if (!r->jacobian && !TAKE(&in, "\xc2")) return 0;
        } else if (TAKE(&in, "\xa5probe\xc3")) {
            r->probe = 1;
        } else {
            return 0;
        }
    }
    return has_x && in.at == in.end;
}

static uint8_t *put_output(uint8_t *out, const serving *s, int32_t output, double value) {
    for (int64_t i = 0; s->to->output[output].classes && i < s->labelled; i++)
        if (s->labels[i].output == output && s->labels[i].value == value)
            return put(out, s->labels[i].packed, (size_t)s->labels[i].size);
    return put_number(out, value);
}

/* Writes the reply and returns its size, or returns 0 to leave the request to Python. */
static size_t reply_to(const serving *s, bytes in, uint64_t *answered) {
    request r;
    struct timespec now;
    if (!s->to || !parse(in, s->to->layout.inputs, &r) || r.jacobian > s->jacobians) return 0;
    const int32_t d = s->to->layout.inputs, n = s->to->layout.outputs;
    double *y = s->work, *std = y + n, *jacobian = std + n, share = 1;
    if (s->from && !clock_gettime(CLOCK_MONOTONIC, &now))
        share = ((double)now.tv_sec + 1e-9 * (double)now.tv_nsec - s->since) / s->seconds;
    const int novel = blend(s->from, s->to, share, r.x, y, std, std + n);
    if (novel < 0 || (r.jacobian && slopes(s->to, r.x, jacobian, jacobian + n * d))) return 0;

    uint8_t *out = s->reply;
    *answered += !r.probe;
    *out++ = (uint8_t)(0x86 + r.jacobian + !!r.id.at + !!r.t.at);
    out = put_length(PUT(out, "\xa2ok\xc3\xa1y"), n);
    for (int32_t i = 0; i < n; i++) out = put_output(out, s, i, y[i]);
    out = put_numbers(PUT(out, "\xa3std"), std, n);
    out = novel ? PUT(out, "\xa5novel\xc3") : PUT(out, "\xa5novel\xc2");
    out = put_word(PUT(out, "\xa7version\xd3"), (uint64_t)s->version, 8);
    out = put_word(PUT(out, "\xa8revision\xd3"), (uint64_t)s->revision, 8);
    if (r.jacobian) {
        out = put_length(PUT(out, "\xa8jacobian"), n);
        for (int32_t i = 0; i < n; i++) out = put_numbers(out, jacobian + i * d, d);
    }
    if (r.t.at) out = put(PUT(out, "\xa1t"), r.t.at, (size_t)(r.t.end - r.t.at));
    if (r.id.at) out = put(PUT(out, "\xa2id"), r.id.at, (size_t)(r.id.end - r.id.at));
    return (size_t)(out - s->reply);
}

static bytes content(const zmq *z, frame *f) {
    const uint8_t *at = z->data(f);
    const bytes all = {at, at + z->size(f)};
    return all;
}

static uint32_t *waiting(front *f, frame *sender) {
    uint32_t hash = 0;
    for (bytes name = content(&f->z, sender); name.at < name.end; name.at++)
        hash = 257 * hash + *name.at;
    return f->waiting + hash % SENDERS;
}

/* Sends `count` frames, and the rest of their message if there is more. */
static int relay(const zmq *z, frame *frames, int count, void *from, void *to, int flags) {
    int sent = 1;
    for (int i = 0, more = 1; more; i++) {
        frame *f = frames + (i < count ? i : 0);
        if (i >= count) z->receive(f, from, 0);
        more = z->more(f);
        sent = sent && z->pass(f, to, flags | (more ? SNDMORE : 0)) >= 0;
    }
    return sent;
}

enum { NOTHING, ANSWERED, PASSED, STOPPED };

static int take_request(front *f, frame *frames) {
    const zmq *z = &f->z;
    size_t size = 0;
    int last = 0;
    if (z->receive(frames, f->outside, DONTWAIT) < 0) return NOTHING;
    while (z->more(frames + last) && last + 1 < ENVELOPE)
        z->receive(frames + ++last, f->outside, 0);
    uint32_t *earlier = waiting(f, frames);
    pthread_mutex_lock(&f->lock);
    if (!*earlier && !z->more(frames + last))
        size = reply_to(&f->now, content(z, frames + last), &f->answered);
    if (size) {
        int sent = 1;
        for (int i = 0; sent && i < last; i++)
            sent = z->pass(frames + i, f->outside, DONTWAIT | SNDMORE) >= 0;
        f->unsent += !sent || z->send(f->outside, f->now.reply, size, DONTWAIT) < 0;
    }
    pthread_mutex_unlock(&f->lock);
    if (size) return ANSWERED;
    *earlier += (uint32_t)relay(z, frames, last + 1, f->outside, f->inside, 0);
    return PASSED;
}

static int take_reply(front *f, frame *frames) {
    if (f->z.receive(frames, f->inside, DONTWAIT) < 0) return NOTHING;
    if (!f->z.more(frames)) return STOPPED;
    --*waiting(f, frames);
    f->unsent += !relay(&f->z, frames, 1, f->inside, f->outside, DONTWAIT);
    return PASSED;
}

front *front_open(const zmq *z, void *outside, void *inside) {
    front *f = calloc(1, sizeof *f);
    if (!f) return NULL;
    f->z = *z;
    f->outside = outside;
    f->inside = inside;
    pthread_mutex_init(&f->lock, NULL);
    return f;
}

/* Once this returns, nothing that was served before is in use. */
void front_serve(front *f, const serving *next) {
    pthread_mutex_lock(&f->lock);
    f->now = *next;
    pthread_mutex_unlock(&f->lock);
}

/* Runs until a lone frame comes from inside. A ZeroMQ descriptor signals changes only, so a socket
   is read until it is empty, and again after each send. */
void front_run(front *f, int outside, int inside) {
    struct pollfd signals[2] = {{outside, POLLIN, 0}, {inside, POLLIN, 0}};
    frame frames[ENVELOPE];
    int requests = 1, replies = 1;
    for (int i = 0; i < ENVELOPE; i++) f->z.init(frames + i);
    while (replies != STOPPED) {
        if (requests) requests = take_request(f, frames);
        if (replies || requests == PASSED) replies = take_reply(f, frames);
        requests = requests || replies;
        poll(signals, 2, requests ? 0 : -1);
        requests = requests || signals[0].revents;
        replies = replies ? replies : signals[1].revents != 0;
    }
    for (int i = 0; i < ENVELOPE; i++) f->z.close(frames + i);
}

void front_close(front *f) {
    pthread_mutex_destroy(&f->lock);
    free(f);
}
