#include <math.h>

#include "evokm-plan.h"

/* A second copy for processors with AVX2, chosen when the library is loaded. */
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__) && __GNUC__ >= 12
#define WIDE __attribute__((flatten, target_clones("arch=x86-64-v3", "default")))
#else
#define WIDE
#endif

int blend(const evokm_plan *from, const evokm_plan *to, double share, const double *x, double *y,
          double *std, double *work);
int slopes(const evokm_plan *plan, const double *x, double *jacobian, double *work);
