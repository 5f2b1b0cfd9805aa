// Plain loops, shaped so that compilers vectorise them for any CPU.
#include <cstring>

#include "kernel.h"
#include "lanewise.h"

namespace vta {
namespace {

// A packed fragment is int16 [input][output], so that one input scales a whole vector of weights.
template <int kWidth>
void pack_wgt(uint8_t* packed, const uint8_t* data, size_t pitch) {
  for (int j = 0; j < kWidth; ++j) {
    for (int k = 0; k < kWidth; ++k) {
      reinterpret_cast<int16_t*>(packed)[k * kWidth + j] = static_cast<int8_t>(data[j * pitch + k]);
    }
  }
}

template <int kWidth>
void multiply(const Product& product, const Row* rows, size_t count) {
  for (const Row* row = rows; row != rows + count; ++row) {
    uint32_t sums[kWidth];  // Unsigned, so that they wrap.
    std::memcpy(sums, product.acc + row->acc, sizeof(sums));
    for (const Term* term = product.terms; term != product.terms + product.term_count; ++term) {
      const auto* inputs = reinterpret_cast<const int16_t*>(product.inp + row->inp + term->inp);
      const auto* weights = reinterpret_cast<const int16_t*>(product.wgt + term->wgt);
      for (int k = 0; k < kWidth; ++k) {
#pragma GCC unroll 1  // Leaves a loop for the vectoriser.
        for (int j = 0; j < kWidth; ++j) sums[j] += inputs[k] * weights[k * kWidth + j];
      }
    }
    std::memcpy(product.acc + row->acc, sums, sizeof(sums));
  }
}

template <int kWidth>
Kernel make_kernel(int64_t block) {
  if constexpr (kWidth > 1) {
    if (block < kWidth) return make_kernel<kWidth / 2>(block);
  }
  constexpr int kAluLanes = kWidth < 4 ? kWidth : 4;
  return {kWidth,           2 * kWidth,       2 * kWidth * kWidth,     0,     widen_inp,
          pack_wgt<kWidth>, multiply<kWidth>, Alu<kAluLanes>::operate, narrow};
}

}  // namespace

Kernel portable_kernel(int64_t block) { return make_kernel<16>(block); }

}  // namespace vta
