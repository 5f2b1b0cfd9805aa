/* What the kernels share. The exporter writes each host operator as calls of them.
 *
 * Operands are contiguous unless a kernel says otherwise, and a result overlaps no operand. A name ends in
 * the type that it works on, or in the bits of an element if only their number matters. */
#ifndef VTA_KERNELS_H
#define VTA_KERNELS_H

#include "../vta_libc.h"
#include "../vta_program.h"

typedef int8_t i8;
typedef uint8_t u8;
typedef int16_t i16;
typedef uint16_t u16;
typedef int32_t i32;
typedef uint32_t u32;
typedef int64_t i64;
typedef uint64_t u64;
typedef float f32;
typedef double f64;

#ifndef KERNEL
#define KERNEL(name)     \
  vta_kernel vta_##name; \
  vta_status vta_##name(void* const* operands, const int32_t* settings)
#endif

/* A kernel that gives each of settings[0] elements from `a`, the element of its operand. */
#define UNARY(name, Result, A, expression)         \
  KERNEL(name) {                                   \
    Result* result = operands[0];                  \
    const A* first = operands[1];                  \
    for (i32 i = 0, n = settings[0]; i < n; ++i) { \
      const A a = first[i];                        \
      result[i] = (Result)(expression);            \
    }                                              \
    return VTA_OK;                                 \
  }

/* The same from `a` and `b`. */
#define BINARY(name, Result, A, expression)              \
  KERNEL(name) {                                         \
    Result* result = operands[0];                        \
    const A *first = operands[1], *second = operands[2]; \
    for (i32 i = 0, n = settings[0]; i < n; ++i) {       \
      const A a = first[i], b = second[i];               \
      result[i] = (Result)(expression);                  \
    }                                                    \
    return VTA_OK;                                       \
  }

#if defined(__GNUC__) && (defined(__FP_FAST_FMAF) || defined(__FMA__) || defined(__ARM_FEATURE_FMA))
#define MULTIPLY_ADD(a, b, c) __builtin_fmaf(a, b, c)
#else
#define MULTIPLY_ADD(a, b, c) ((a) * (b) + (c))
#endif

/* A float below 2^22 that is added to this loses its fraction, with halves going to the even neighbour. */
#define ROUNDER 12582912.0f

static inline u32 bits_of(f32 value) {
  u32 bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

static inline f32 float_of(u32 bits) {
  f32 value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

/* e^x, within 2 units of the last place. Unlike a call of expf, a loop of this can use vector instructions.
 */
static inline f32 exponential(f32 x) {
  /* Working out a result that underflows is slow on many CPUs, and attention masks are full of them. */
  const int vanishes = x < -104.0f;
  const f32 bounded = vanishes ? 0.0f : x > 89.0f ? 89.0f : x;
  /* x = n ln(2) + r. The first part of ln(2) has few bits, so its product is exact. */
  const f32 shifted = MULTIPLY_ADD(bounded, 1.44269504f, ROUNDER), n = shifted - ROUNDER;
  const f32 r = MULTIPLY_ADD(n, -3.19461833e-5f, MULTIPLY_ADD(n, -0.693115234375f, bounded));
  f32 series = MULTIPLY_ADD(r, 1.0f / 5040, 1.0f / 720);
  series = MULTIPLY_ADD(r, series, 1.0f / 120);
  series = MULTIPLY_ADD(r, series, 1.0f / 24);
  series = MULTIPLY_ADD(r, series, 1.0f / 6);
  series = MULTIPLY_ADD(r, series, 0.5f);
  series = MULTIPLY_ADD(r, series, 1.0f);
  series = MULTIPLY_ADD(r, series, 1.0f);
  /* 2^n as two factors, since one float cannot hold it at either end. */
  const u32 exponents = bits_of(shifted) - bits_of(ROUNDER) + 2 * 127, half = exponents / 2;
  const f32 result = series * float_of(half << 23) * float_of((exponents - half) << 23);
  return vanishes ? 0.0f : result;
}

#endif
