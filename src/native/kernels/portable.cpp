// Plain loops, shaped so that compilers vectorise them for any CPU.
#include "kernel.h"
#include "lanewise.h"

namespace vta {
namespace {

// Weights become int16 and keep their order, so that each output is a dot product of neighbours.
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
    uint32_t sums[kWidth] = {};
    for (const Term* term = product.terms; term != product.terms + product.term_count; ++term) {
      const auto* inputs = reinterpret_cast<const int16_t*>(product.inp + row->inp + term->inp);
      const auto* weights = reinterpret_cast<const int16_t*>(product.wgt + term->wgt);
      for (int k = 0; k < kWidth; ++k) {
#pragma GCC unroll 1
        for (int j = 0; j < kWidth; ++j) sums[j] += inputs[k] * weights[k * kWidth + j];
      }
    }
    auto* acc = reinterpret_cast<uint32_t*>(product.acc + row->acc);
    for (int j = 0; j < kWidth; ++j) acc[j] += sums[j];
  }
}

template <int kWidth>
Kernel make_kernel(int64_t block) {
  if constexpr (kWidth > 1) {
    if (block < kWidth) return make_kernel<kWidth / 2>(block);
  }
  constexpr int kAluLanes = kWidth < 4 ? kWidth : 4;
  return {kWidth,           2 * kWidth,       2 * kWidth * kWidth,     widen_inp<kWidth>,
          pack_wgt<kWidth>, multiply<kWidth>, Alu<kAluLanes>::operate, narrow};
}

}  // namespace

Kernel portable_kernel(int64_t block) { return make_kernel<16>(block); }

}  // namespace vta
