#include "strided_copy.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

namespace vta {
namespace {

constexpr int kLanes = 16;
using Vector = uint8_t __attribute__((vector_size(kLanes)));
using Pairs = uint16_t __attribute__((vector_size(kLanes)));
using Halves = uint64_t __attribute__((vector_size(kLanes)));
// Copies the two innermost dimensions.
using PlaneCopy = void (*)(uint8_t* target, const uint8_t* source, Axis outer, Axis inner);

#ifdef __clang__
#define VTA_SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define VTA_SHUFFLE(a, b, ...) __builtin_shuffle(a, b, Vector{__VA_ARGS__})
#endif

void copy_bytes(uint8_t* target, const uint8_t* source, Axis outer, Axis inner) {
  if (outer.extent > inner.extent) std::swap(outer, inner);
  for (int64_t i = 0; i < outer.extent; ++i, target += outer.target_step, source += outer.source_step) {
    for (int64_t j = 0; j < inner.extent; ++j) target[j * inner.target_step] = source[j * inner.source_step];
  }
}

// `inner` is contiguous on both sides. A length known at compile time turns memcpy into one move.
template <int kLength>
void copy_runs(uint8_t* target, const uint8_t* source, Axis outer, Axis inner) {
  for (int64_t i = 0; i < outer.extent; ++i, target += outer.target_step, source += outer.source_step) {
    std::memcpy(target, source, kLength ? kLength : inner.extent);
  }
}

template <int kCount>
Vector load(const uint8_t* source) {
  uint64_t halves[2] = {};
  std::memcpy(halves, source, kCount);
  return Vector(Halves{halves[0], halves[1]});
}

// Takes every other byte, as a stride of 2 does, kCount at a time.
template <int kCount>
void copy_alternate(uint8_t* target, const uint8_t* source, Axis outer, Axis inner) {
  static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__);
  for (int64_t i = 0; i < outer.extent; ++i, target += outer.target_step, source += outer.source_step) {
    for (int64_t j = 0; j < inner.extent; j += kCount) {
      const int64_t start = std::min(j, inner.extent - kCount);
      // The second load starts a byte early, so that it ends on the last byte that is wanted. Shifting
      // it back keeps the shuffle to even bytes, which every instruction set does in a step or two.
      const Vector first = load<kCount>(source + 2 * start);
      const Vector second = Vector(Pairs(load<kCount>(source + 2 * start + kCount - 1)) >> 8);
      const Vector both = kCount == kLanes ? first : Vector(Halves{Halves(first)[0], Halves(second)[0]});
      const Vector even =
          VTA_SHUFFLE(both, second, 0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30);
      std::memcpy(target + start, &even, kCount);
    }
  }
}

// Transposes kOuter x kInner bytes. One side is 16; where the other is less, its rows must touch.
// Interleaving the halves of the tile rotates each byte's index by one bit, so log2(kInner) rounds do it.
template <int kOuter, int kInner>
void transpose_tile(uint8_t* target, const uint8_t* source, int64_t target_step, int64_t source_step) {
  constexpr int kCount = kOuter * kInner / kLanes;
  Vector rows[kCount], next[kCount];
#pragma GCC unroll 16
  for (int i = 0; i < kCount; ++i) {
    std::memcpy(&rows[i], source + i * (kOuter == kLanes ? source_step : kLanes), kLanes);
  }
#pragma GCC unroll 4
  for (int done = 1; done < kInner; done *= 2) {
#pragma GCC unroll 8
    for (int i = 0; i < kCount / 2; ++i) {
      const Vector a = rows[i], b = rows[i + kCount / 2];
      next[2 * i] = VTA_SHUFFLE(a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
      next[2 * i + 1] = VTA_SHUFFLE(a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31);
    }
#pragma GCC unroll 16
    for (int i = 0; i < kCount; ++i) rows[i] = next[i];
  }
#pragma GCC unroll 16
  for (int i = 0; i < kCount; ++i) {
    std::memcpy(target + i * (kInner == kLanes ? target_step : kLanes), &rows[i], kLanes);
  }
}

// The source is contiguous along `outer`, and the target along `inner`.
template <int kOuter, int kInner>
void transpose(uint8_t* target, const uint8_t* source, Axis outer, Axis inner) {
  for (int64_t i = 0; i < outer.extent; i += kOuter) {
    for (int64_t j = 0; j < inner.extent; j += kInner) {
      // A ragged last tile overlaps the one before it.
      const int64_t row = std::min(i, outer.extent - kOuter), column = std::min(j, inner.extent - kInner);
      transpose_tile<kOuter, kInner>(target + row * outer.target_step + column,
                                     source + column * inner.source_step + row, outer.target_step,
                                     inner.source_step);
    }
  }
}

PlaneCopy choose_runs(int64_t length) {
  switch (length) {
    case 2:
      return copy_runs<2>;
    case 4:
      return copy_runs<4>;
    case 8:
      return copy_runs<8>;
    case 16:
      return copy_runs<16>;
    default:
      return copy_runs<0>;
  }
}

PlaneCopy choose(Axis outer, Axis inner) {
  if (inner.target_step != 1) return copy_bytes;
  if (inner.source_step == 1) return choose_runs(inner.extent);
  if (inner.source_step == 2 && inner.extent >= kLanes) return copy_alternate<kLanes>;
  if (inner.source_step == 2 && inner.extent >= kLanes / 2) return copy_alternate<kLanes / 2>;
  if (outer.source_step != 1) return copy_bytes;
  if (outer.extent >= kLanes && inner.extent >= kLanes) return transpose<kLanes, kLanes>;
  if (outer.extent >= kLanes && outer.target_step == inner.extent) {
    if (inner.extent == 4) return transpose<kLanes, 4>;
    if (inner.extent == 8) return transpose<kLanes, 8>;
  }
  if (inner.extent >= kLanes && inner.source_step == outer.extent) {
    if (outer.extent == 4) return transpose<4, kLanes>;
    if (outer.extent == 8) return transpose<8, kLanes>;
  }
  return copy_bytes;
}

// Two or more axes in the target's order, with neighbours merged where both arrays allow it.
std::vector<Axis> simplify(std::vector<Axis> axes) {
  std::stable_sort(axes.begin(), axes.end(),
                   [](Axis a, Axis b) { return std::abs(a.target_step) > std::abs(b.target_step); });
  std::vector<Axis> merged;
  for (Axis axis : axes) {
    if (axis.extent == 1) continue;
    if (!merged.empty() && merged.back().target_step == axis.extent * axis.target_step &&
        merged.back().source_step == axis.extent * axis.source_step) {
      axis.extent *= merged.back().extent;
      merged.pop_back();
    }
    merged.push_back(axis);
  }
  while (merged.size() < 2) merged.insert(merged.begin(), {1, 0, 0});
  // The axis along which the source is contiguous goes next to the target's.
  const auto inner = merged.end() - 1;
  const auto across = std::find_if(merged.begin(), inner, [](Axis axis) { return axis.source_step == 1; });
  if (across != inner) std::rotate(across, across + 1, inner);
  return merged;
}

void walk(uint8_t* target, const uint8_t* source, const Axis* axes, size_t count, PlaneCopy copy_plane) {
  if (count == 2) return copy_plane(target, source, axes[0], axes[1]);
  for (int64_t i = 0; i < axes->extent; ++i) {
    walk(target + i * axes->target_step, source + i * axes->source_step, axes + 1, count - 1, copy_plane);
  }
}

}  // namespace

void strided_copy(uint8_t* target, const uint8_t* source, std::vector<Axis> axes) {
  if (std::any_of(axes.begin(), axes.end(), [](Axis axis) { return axis.extent == 0; })) return;
  axes = simplify(std::move(axes));
  walk(target, source, axes.data(), axes.size(), choose(axes[axes.size() - 2], axes.back()));
}

}  // namespace vta
