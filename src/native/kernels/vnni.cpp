// VPDPBUSD multiplies unsigned by signed bytes. Inputs are therefore held 128 too high, and each fragment of
// weights carries the correction: -128 times the sum of each output's weights.
#include <immintrin.h>

#include "kernel.h"
#include "lanewise.h"
#include "tiling.h"

namespace vta {
namespace {

constexpr int kWidth = 16, kQuads = kWidth / 4, kRows = 8;
constexpr uint8_t kInputBias = 128;

struct Weights {
  __m512i quads[kQuads];  // [four inputs][output][4]
  __m512i correction;
};

void pack_inp(uint8_t* __restrict packed, const uint8_t* __restrict data, size_t fragments) {
  for (size_t n = 0; n < fragments * kWidth; ++n) packed[n] = data[n] ^ kInputBias;
}

void pack_wgt(uint8_t* packed, const uint8_t* data, size_t pitch) {
  const auto row = [&](int j) { return _mm_loadu_si128(reinterpret_cast<const __m128i*>(data + j * pitch)); };
  __m512i rows[4];  // Outputs j, j + 4, j + 8 and j + 12.
  for (int j = 0; j < 4; ++j) {
    rows[j] = _mm512_inserti32x4(_mm512_castsi128_si512(row(j)), row(j + 4), 1);
    rows[j] = _mm512_inserti32x4(_mm512_inserti32x4(rows[j], row(j + 8), 2), row(j + 12), 3);
  }
  const __m512i low01 = _mm512_unpacklo_epi32(rows[0], rows[1]),
                low23 = _mm512_unpacklo_epi32(rows[2], rows[3]);
  const __m512i high01 = _mm512_unpackhi_epi32(rows[0], rows[1]),
                high23 = _mm512_unpackhi_epi32(rows[2], rows[3]);
  Weights& weights = *reinterpret_cast<Weights*>(packed);
  weights.quads[0] = _mm512_unpacklo_epi64(low01, low23);
  weights.quads[1] = _mm512_unpackhi_epi64(low01, low23);
  weights.quads[2] = _mm512_unpacklo_epi64(high01, high23);
  weights.quads[3] = _mm512_unpackhi_epi64(high01, high23);
  __m512i excess = _mm512_setzero_si512();
  for (__m512i quad : weights.quads)
    excess = _mm512_dpbusd_epi32(excess, _mm512_set1_epi8(static_cast<char>(kInputBias)), quad);
  weights.correction = _mm512_sub_epi32(_mm512_setzero_si512(), excess);
}

struct Vnni {
  template <int kTileRows>
  static void multiply(const Product& product, const Row* rows) {
    // It takes about eight independent sums to hide the instruction's latency, so few rows use several each.
    constexpr int kParts = kTileRows <= 3 ? 4 : kTileRows <= 7 ? 2 : 1;
    __m512i sums[kTileRows][kParts] = {}, correction = _mm512_setzero_si512();
    const uint8_t* inputs[kTileRows];
    for (int r = 0; r < kTileRows; ++r) inputs[r] = product.inp + rows[r].inp;
    for (const Term* term = product.terms; term != product.terms + product.term_count; ++term) {
      const Weights& weights = *reinterpret_cast<const Weights*>(product.wgt + term->wgt);
      correction = _mm512_add_epi32(correction, weights.correction);
#pragma GCC unroll 4
      for (int quad = 0; quad < kQuads; ++quad) {
#pragma GCC unroll 8
        for (int r = 0; r < kTileRows; ++r) {
          int32_t input;
          std::memcpy(&input, inputs[r] + term->inp + 4 * quad, sizeof(input));
          __m512i& sum = sums[r][quad % kParts];
          sum = _mm512_dpbusd_epi32(sum, _mm512_set1_epi32(input), weights.quads[quad]);
        }
      }
    }
#pragma GCC unroll 8
    for (int r = 0; r < kTileRows; ++r) {
      __m512i total = correction;
      for (__m512i part : sums[r]) total = _mm512_add_epi32(total, part);
      auto* acc = reinterpret_cast<__m512i*>(product.acc + rows[r].acc);
      *acc = _mm512_add_epi32(*acc, total);
    }
  }
};

}  // namespace

Kernel vnni_kernel() {
  return {kWidth,
          kWidth,
          sizeof(Weights),
          pack_inp,
          pack_wgt,
          multiply_in_tiles<Vnni, kRows>,
          Alu<kWidth>::operate,
          narrow};
}

}  // namespace vta
