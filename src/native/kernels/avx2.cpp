// Operands are widened to int16 for VPMADDWD. The byte form, VPMADDUBSW, would saturate.
#include <immintrin.h>

#include "kernel.h"
#include "lanewise.h"
#include "tiling.h"

namespace vta {
namespace {

constexpr int kLanes = 8;

// Stops the compiler from loading a weight again for each row, and from regrouping sums until they spill.
__m256i in_register(__m256i value) {
  asm("" : "+x"(value));
  return value;
}

// The floating-point form is a plain load; on AMD CPUs the integer one also occupies an arithmetic unit.
__m256i broadcast(const uint8_t* pair) {
  return _mm256_castps_si256(_mm256_broadcast_ss(reinterpret_cast<const float*>(pair)));
}

// A packed fragment of weights is [pair of inputs][output][2].
template <int kWidth>
struct Avx2 {
  static constexpr int kVectors = kWidth / kLanes, kPairs = kWidth / 2;
  static constexpr int kRows = kVectors == 1 ? 8 : 5;

  static void pack_wgt(uint8_t* packed, const uint8_t* data, size_t pitch) {
    for (int v = 0; v < kVectors; ++v) {
      for (int pair = 0; pair < kPairs; pair += 4) {
        __m256i rows[4];  // Four pairs of output j in the low half, and of output j + 4 in the high.
        for (int j = 0; j < 4; ++j) {
          const uint8_t* row = data + (v * kLanes + j) * pitch + 2 * pair;
          rows[j] =
              _mm256_cvtepi8_epi16(_mm_unpacklo_epi64(_mm_loadu_si64(row), _mm_loadu_si64(row + 4 * pitch)));
        }
        const __m256i low01 = _mm256_unpacklo_epi32(rows[0], rows[1]),
                      low23 = _mm256_unpacklo_epi32(rows[2], rows[3]);
        const __m256i high01 = _mm256_unpackhi_epi32(rows[0], rows[1]),
                      high23 = _mm256_unpackhi_epi32(rows[2], rows[3]);
        __m256i* out = reinterpret_cast<__m256i*>(packed) + pair * kVectors + v;
        out[0 * kVectors] = _mm256_unpacklo_epi64(low01, low23);
        out[1 * kVectors] = _mm256_unpackhi_epi64(low01, low23);
        out[2 * kVectors] = _mm256_unpacklo_epi64(high01, high23);
        out[3 * kVectors] = _mm256_unpackhi_epi64(high01, high23);
      }
    }
  }

  template <int kTileRows>
  static void multiply(const Product& product, const Row* rows) {
    __m256i sums[kTileRows][kVectors];
    const uint8_t* inputs[kTileRows];
#pragma GCC unroll 8
    for (int r = 0; r < kTileRows; ++r) {
      inputs[r] = product.inp + rows[r].inp;
      for (int v = 0; v < kVectors; ++v) sums[r][v] = _mm256_setzero_si256();
    }
    const Term* term = product.terms;
    do {
      const auto* packed = reinterpret_cast<const __m256i*>(product.wgt + term->wgt);
#pragma GCC unroll 8
      for (int pair = 0; pair < kPairs; ++pair) {
        __m256i weights[kVectors];
        for (int v = 0; v < kVectors; ++v) weights[v] = in_register(packed[pair * kVectors + v]);
#pragma GCC unroll 8
        for (int r = 0; r < kTileRows; ++r) {
          const __m256i input = broadcast(inputs[r] + term->inp + 4 * pair);
          for (int v = 0; v < kVectors; ++v) {
            sums[r][v] = in_register(_mm256_add_epi32(sums[r][v], _mm256_madd_epi16(input, weights[v])));
          }
        }
      }
    } while (++term != product.terms + product.term_count);
    int32_t* const acc = product.acc;
#pragma GCC unroll 8
    for (int r = 0; r < kTileRows; ++r) {
      auto* totals = reinterpret_cast<__m256i*>(acc + rows[r].acc);
      for (int v = 0; v < kVectors; ++v) totals[v] = _mm256_add_epi32(totals[v], sums[r][v]);
    }
  }

  static Kernel kernel() {
    return {kWidth,
            2 * kWidth,
            2 * kWidth * kWidth,
            0,
            widen_inp,
            pack_wgt,
            multiply_in_tiles<Avx2, kRows>,
            Alu<kLanes>::operate,
            narrow};
  }
};

}  // namespace

Kernel avx2_kernel(int64_t block) { return block >= 16 ? Avx2<16>::kernel() : Avx2<8>::kernel(); }

}  // namespace vta
