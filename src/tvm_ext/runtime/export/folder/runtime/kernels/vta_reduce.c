/* Work along one row of settings[0] elements. */
#include "vta_kernels.h"

#define LANES 16         /* Separate running values, which a compiler can keep in vector registers. */
#define LONGEST_SUM 2048 /* Longer rows are summed in halves, so that rounding errors stay small. */
#define BLOCK 256

#define SUMS(T)                                                                                  \
  static T total_##T(const T* row, i32 n) {                                                      \
    T lanes[LANES] = {0}, total = 0;                                                             \
    if (n > LONGEST_SUM) return total_##T(row, n / 2) + total_##T(row + n / 2, n - n / 2);       \
    for (; n >= LANES; n -= LANES, row += LANES) {                                               \
      for (i32 lane = 0; lane < LANES; ++lane) lanes[lane] += row[lane];                         \
    }                                                                                            \
    for (i32 lane = 0; lane < LANES / 2; ++lane) total += lanes[lane] + lanes[lane + LANES / 2]; \
    for (i32 i = 0; i < n; ++i) total += row[i];                                                 \
    return total;                                                                                \
  }                                                                                              \
  KERNEL(sum_##T) {                                                                              \
    *(T*)operands[0] = total_##T(operands[1], settings[0]);                                      \
    return VTA_OK;                                                                               \
  }                                                                                              \
  KERNEL(cumsum_##T) {                                                                           \
    T *result = operands[0], total = 0;                                                          \
    const T* row = operands[1];                                                                  \
    for (i32 i = 0; i < settings[0]; ++i) result[i] = total += row[i];                           \
    return VTA_OK;                                                                               \
  }
SUMS(u64)
SUMS(f32)
SUMS(f64)

/* The greatest number, or a NaN if there is one. */
#define PEAK(T, is_nan)                           \
  static inline T peak_##T(const T* row, i32 n) { \
    T peak = row[0];                              \
    for (i32 i = 0; i < n; ++i) {                 \
      const T a = row[i];                         \
      peak = ((a > peak) | (is_nan)) ? a : peak;  \
    }                                             \
    return peak;                                  \
  }
PEAK(i32, 0)
PEAK(i64, 0)
PEAK(u64, 0)
PEAK(f64, a != a)

/* Floats have the order of their bits as integers once the negative ones are flipped, and compilers use
 * vector instructions for a maximum of integers. A NaN is not flipped, but loses its sign. */
static inline f32 peak_f32(const f32* row, i32 n) {
  i32 peak = INT32_MIN;
  for (i32 i = 0; i < n; ++i) {
    const i32 bits = (i32)bits_of(row[i]), size = bits & INT32_MAX;
    const i32 ordered = ((bits < 0) & (size <= 0x7F800000)) ? ~size : size;
    peak = ordered > peak ? ordered : peak;
  }
  return float_of((u32)(peak < 0 ? peak ^ INT32_MAX : peak));
}

/* argmax gives the first maximum. It looks for the block that has it, which vector instructions can do. */
#define MAXIMA(T, is_nan)                                                              \
  KERNEL(argmax_##T) {                                                                 \
    const T* row = operands[1];                                                        \
    const i32 n = settings[0];                                                         \
    i32 place = 0;                                                                     \
    T best = row[0];                                                                   \
    for (i32 left = n; left > 0; left -= BLOCK) {                                      \
      const T a = peak_##T(row + (n - left), left < BLOCK ? left : BLOCK);             \
      if (a > best || (is_nan)) best = a, place = n - left;                            \
      if (is_nan) break;                                                               \
    }                                                                                  \
    for (T a = row[place]; place < n - 1 && a != best && !(is_nan);) a = row[++place]; \
    *(i32*)operands[0] = place;                                                        \
    return VTA_OK;                                                                     \
  }                                                                                    \
  KERNEL(max_##T) {                                                                    \
    *(T*)operands[0] = peak_##T(operands[1], settings[0]);                             \
    return VTA_OK;                                                                     \
  }
MAXIMA(i32, 0)
MAXIMA(i64, 0)
MAXIMA(u64, 0)
MAXIMA(f32, a != a)
MAXIMA(f64, a != a)

/* The last operand of layer_norm is its epsilon. */
#define NORMS(T, power, root)                                                  \
  KERNEL(softmax_##T) {                                                        \
    T* result = operands[0];                                                   \
    const T* row = operands[1];                                                \
    const i32 n = settings[0];                                                 \
    const T peak = peak_##T(row, n);                                           \
    for (i32 i = 0; i < n; ++i) result[i] = power(row[i] - peak);              \
    const T total = total_##T(result, n);                                      \
    for (i32 i = 0; i < n; ++i) result[i] /= total;                            \
    return VTA_OK;                                                             \
  }                                                                            \
  KERNEL(layer_norm_##T) {                                                     \
    T* result = operands[0];                                                   \
    const T *row = operands[1], *epsilon = operands[2];                        \
    const i32 n = settings[0];                                                 \
    const T mean = total_##T(row, n) / (T)n;                                   \
    for (i32 i = 0; i < n; ++i) result[i] = (row[i] - mean) * (row[i] - mean); \
    const T factor = 1 / root(total_##T(result, n) / (T)n + *epsilon);         \
    for (i32 i = 0; i < n; ++i) result[i] = (row[i] - mean) * factor;          \
    return VTA_OK;                                                             \
  }
NORMS(f32, exponential, sqrtf)
NORMS(f64, exp, sqrt)
