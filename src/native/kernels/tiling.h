#pragma once

#include "kernel.h"

namespace vta {
namespace {

// Covers the rows with tiles of `kRows`, whose sums fill the registers, and one smaller tile for the rest.
template <class Tiles, int kRows>
void multiply_in_tiles(const Product& product, const Row* rows, size_t count) {
  for (; count >= kRows; count -= kRows, rows += kRows) Tiles::template multiply<kRows>(product, rows);
  if constexpr (kRows > 1) {
    if (count) multiply_in_tiles<Tiles, kRows - 1>(product, rows, count);
  }
}

}  // namespace
}  // namespace vta
