// Copies between strided arrays, for the layouts that NumPy moves a byte at a time.
#pragma once

#include <cstdint>
#include <vector>

namespace vta {

// One dimension of a copy. Steps count bytes, and may be zero or negative.
struct Axis {
  int64_t extent, target_step, source_step;
};

// Copies one byte for each index of `axes`. The two arrays must not overlap.
void strided_copy(uint8_t* target, const uint8_t* source, std::vector<Axis> axes);

}  // namespace vta
