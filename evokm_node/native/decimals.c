/* Reads rows of plain decimals, as NumPy's loadtxt does but several times as fast. */
#include <stdint.h>
#include <stdlib.h>

static const double TENS[] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                              1e8,  1e9,  1e10, 1e11, 1e12, 1e13, 1e14, 1e15};

static const char *digits(const char *at, uint64_t *whole) {
    for (; *at >= '0' && *at <= '9'; at++) *whole = 10 * *whole + (uint64_t)(*at - '0');
    return at;
}

/* Where the number ends, or NULL if there is none. */
static const char *decimal(const char *text, double *value) {
    uint64_t whole = 0;
    const char *first = text + (*text == '-' || *text == '+'), *point = digits(first, &whole);
    const char *end = *point == '.' ? digits(point + 1, &whole) : point;
    const long places = end - point - (*point == '.'), count = point - first + places;
    if (count == 0) return NULL;
    if (count <= 15 && *end != 'e' && *end != 'E') { /* both are exact, so this rounds once */
        *value = (*text == '-' ? -1.0 : 1.0) * (double)whole / TENS[places];
        return end;
    }
    char *last;
    *value = strtod(text, &last);
    return last < end ? NULL : last;
}

/* Whether `text` begins with `rows` lines of `width` numbers and nothing else. It ends in a 0. */
int decimals(const char *text, int delimiter, size_t rows, size_t width, double *values) {
    for (size_t row = 0; row < rows; row++)
        for (size_t column = 1; column <= width; column++) {
            while (*text == ' ') text++;
            if (!(text = decimal(text, values++))) return 0;
            const char *end = text;
            while (*text == ' ') text++;
            if (column < width && delimiter == ' ' && text > end) continue;
            if (*text++ != (column < width ? delimiter : '\n')) return 0;
        }
    return 1;
}
