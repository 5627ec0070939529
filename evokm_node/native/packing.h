/* The part of msgpack that one prediction needs. A take that fails consumes nothing of use. */
#include <stdint.h>
#include <string.h>

typedef struct { const uint8_t *at, *end; } bytes;

#define TAKE(in, literal) take(in, literal, sizeof literal - 1)
#define PUT(out, literal) put(out, literal, sizeof literal - 1)

static int take(bytes *in, const char *expected, size_t size) {
    if ((size_t)(in->end - in->at) < size || memcmp(in->at, expected, size)) return 0;
    in->at += size;
    return 1;
}

static int take_word(bytes *in, int size, uint64_t *word) {
    if (in->end - in->at < size) return 0;
    for (*word = 0; size; size--) *word = *word << 8 | *in->at++;
    return 1;
}

/* Of a list, or -1. */
static int32_t take_length(bytes *in) {
    uint64_t word;
    if (!take_word(in, 1, &word)) return -1;
    if ((word & 0xf0) == 0x90) return (int32_t)(word & 0x0f);
    return word == 0xdc && take_word(in, 2, &word) ? (int32_t)word : -1;
}

static int take_number(bytes *in, double *value) {
    uint64_t tag, word;
    if (!take_word(in, 1, &tag)) return 0;
    if (tag < 0x80 || tag >= 0xe0) {
        *value = (double)tag - (tag < 0x80 ? 0 : 256);
    } else if (tag == 0xcb && take_word(in, 8, &word)) {
        memcpy(value, &word, 8);
    } else if (tag == 0xca && take_word(in, 4, &word)) {
        const uint32_t bits = (uint32_t)word;
        float single;
        memcpy(&single, &bits, 4);
        *value = single;
    } else if (tag >= 0xcc && tag <= 0xd3 && take_word(in, 1 << (tag & 3), &word)) {
        const uint64_t sign = tag < 0xd0 ? 0 : (uint64_t)1 << ((8 << (tag & 3)) - 1);
        *value = word & sign ? -(double)(2 * sign - word) : (double)word;
    } else {
        return 0;
    }
    return 1;
}

/* Text of up to 255 characters. It consumes nothing if it fails. */
static int take_ascii(bytes *in) {
    bytes rest = *in;
    uint64_t size;
    if (!take_word(&rest, 1, &size)) return 0;
    if ((size & 0xe0) == 0xa0) size &= 0x1f;
    else if (size != 0xd9 || !take_word(&rest, 1, &size)) return 0;
    for (; size; size--)
        if (rest.at == rest.end || *rest.at++ > 0x7f) return 0;
    *in = rest;
    return 1;
}

static uint8_t *put(uint8_t *out, const void *from, size_t size) {
    return (uint8_t *)memcpy(out, from, size) + size;
}

static uint8_t *put_word(uint8_t *out, uint64_t word, int size) {
    while (size--) *out++ = (uint8_t)(word >> 8 * size);
    return out;
}

static uint8_t *put_length(uint8_t *out, int32_t length) {
    return put_word(PUT(out, "\xdc"), (uint64_t)length, 2);
}

static uint8_t *put_number(uint8_t *out, double value) {
    uint64_t word;
    memcpy(&word, &value, 8);
    return put_word(PUT(out, "\xcb"), word, 8);
}

static uint8_t *put_numbers(uint8_t *out, const double *values, int32_t count) {
    out = put_length(out, count);
    for (int32_t i = 0; i < count; i++) out = put_number(out, values[i]);
    return out;
}
