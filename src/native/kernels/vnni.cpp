// VPDPBUSD multiplies unsigned by signed bytes. Inputs are therefore held 128 too high, and each fragment of
// weights carries the correction: -128 times the sum of each output's weights.
#include <immintrin.h>

#include "kernel.h"
#include "lanewise.h"
#include "tiling.h"

namespace vta {
namespace {

constexpr int kRows = 8;
constexpr uint8_t kInputBias = 128;

// A vector has one lane for each of a fragment's outputs. A quad is four neighbouring inputs' weights.
struct SixteenLanes {
  using Vector = Vectors<16>::Unsigned;
  static constexpr int kWidth = 16;

  static Vector dot(Vector sum, Vector inputs, Vector quad) {
    return Vector(_mm512_dpbusd_epi32(__m512i(sum), __m512i(inputs), __m512i(quad)));
  }

  static void gather_quads(Vector* quads, const uint8_t* data, size_t pitch) {
    const auto row = [&](int j) {
      return _mm_loadu_si128(reinterpret_cast<const __m128i*>(data + j * pitch));
    };
    __m512i rows[4];  // Outputs j, j + 4, j + 8 and j + 12.
    for (int j = 0; j < 4; ++j) {
      rows[j] = _mm512_inserti32x4(_mm512_castsi128_si512(row(j)), row(j + 4), 1);
      rows[j] = _mm512_inserti32x4(_mm512_inserti32x4(rows[j], row(j + 8), 2), row(j + 12), 3);
    }
    const __m512i low01 = _mm512_unpacklo_epi32(rows[0], rows[1]);
    const __m512i low23 = _mm512_unpacklo_epi32(rows[2], rows[3]);
    const __m512i high01 = _mm512_unpackhi_epi32(rows[0], rows[1]);
    const __m512i high23 = _mm512_unpackhi_epi32(rows[2], rows[3]);
    quads[0] = Vector(_mm512_unpacklo_epi64(low01, low23));
    quads[1] = Vector(_mm512_unpackhi_epi64(low01, low23));
    quads[2] = Vector(_mm512_unpacklo_epi64(high01, high23));
    quads[3] = Vector(_mm512_unpackhi_epi64(high01, high23));
  }
};

struct EightLanes {
  using Vector = Vectors<8>::Unsigned;
  static constexpr int kWidth = 8;

  static Vector dot(Vector sum, Vector inputs, Vector quad) {
    return Vector(_mm256_dpbusd_epi32(__m256i(sum), __m256i(inputs), __m256i(quad)));
  }

  // This width serves only a block of 8, so the rows are adjacent.
  static void gather_quads(Vector* quads, const uint8_t* data, size_t /*pitch*/) {
    const __m256i evens_first = _mm256_setr_epi32(0, 2, 4, 6, 1, 3, 5, 7);
    const auto* halves = reinterpret_cast<const __m256i*>(data);
    const __m256i low = _mm256_permutevar8x32_epi32(_mm256_loadu_si256(halves), evens_first);
    const __m256i high = _mm256_permutevar8x32_epi32(_mm256_loadu_si256(halves + 1), evens_first);
    quads[0] = Vector(_mm256_permute2x128_si256(low, high, 0x20));
    quads[1] = Vector(_mm256_permute2x128_si256(low, high, 0x31));
  }
};

void pack_inp(uint8_t* __restrict packed, const uint8_t* __restrict data, size_t lanes) {
  for (size_t n = 0; n < lanes; ++n) packed[n] = data[n] ^ kInputBias;
}

template <class Lanes>
struct Vnni {
  using Vector = typename Lanes::Vector;
  static constexpr int kWidth = Lanes::kWidth, kQuads = kWidth / 4;

  struct Weights {
    Vector quads[kQuads], correction;
  };

  static void pack_wgt(uint8_t* packed, const uint8_t* data, size_t pitch) {
    Weights& weights = *reinterpret_cast<Weights*>(packed);
    Lanes::gather_quads(weights.quads, data, pitch);
    const Vector biases = Vector{} + kInputBias * 0x01010101u;
    Vector excess{};
    for (Vector quad : weights.quads) excess = Lanes::dot(excess, biases, quad);
    weights.correction = -excess;
  }

  template <int kTileRows>
  static void multiply(const Product& product, const Row* rows) {
    // It takes about eight independent sums to hide the instruction's latency, so few rows use several each.
    constexpr int kParts = kTileRows <= 3 ? kQuads : kTileRows <= 7 ? 2 : 1;
    Vector sums[kTileRows][kParts] = {}, correction = {};
    const uint8_t* inputs[kTileRows];
    for (int r = 0; r < kTileRows; ++r) inputs[r] = product.inp + rows[r].inp;
    for (const Term* term = product.terms; term != product.terms + product.term_count; ++term) {
      const Weights& weights = *reinterpret_cast<const Weights*>(product.wgt + term->wgt);
      correction += weights.correction;
#pragma GCC unroll 4
      for (int quad = 0; quad < kQuads; ++quad) {
#pragma GCC unroll 8
        for (int r = 0; r < kTileRows; ++r) {
          uint32_t input;
          std::memcpy(&input, inputs[r] + term->inp + 4 * quad, sizeof(input));
          Vector& sum = sums[r][quad % kParts];
          sum = Lanes::dot(sum, Vector{} + input, weights.quads[quad]);
        }
      }
    }
#pragma GCC unroll 8
    for (int r = 0; r < kTileRows; ++r) {
      Vector total = correction;
      for (Vector part : sums[r]) total += part;
      *reinterpret_cast<Vector*>(product.acc + rows[r].acc) += total;
    }
  }

  static Kernel kernel() {
    return {kWidth,
            kWidth,
            sizeof(Weights),
            kInputBias,
            pack_inp,
            pack_wgt,
            multiply_in_tiles<Vnni, kRows>,
            Alu<kWidth>::operate,
            narrow};
  }
};

}  // namespace

Kernel vnni_kernel(int64_t block) {
  return block >= 16 ? Vnni<SixteenLanes>::kernel() : Vnni<EightLanes>::kernel();
}

}  // namespace vta
