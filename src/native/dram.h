#pragma once

#include <cstdint>
#include <map>

#include "fault.h"

namespace vta {

// Segments of host memory, each at a physical address. The caller keeps them alive and apart.
class Dram {
 public:
  void map(int64_t address, uint8_t* data, int64_t size) { segments_[address] = {data, size}; }
  void unmap(int64_t address) { segments_.erase(address); }

  // The only way to DRAM. Throws unless one segment holds all these bytes.
  uint8_t* find(int64_t address, int64_t size) const {
    const auto found = segments_.lower_bound(address);
    if (found == segments_.end() || address + size > found->first + found->second.size) {
      throw Fault{"dram_range", {address, size}};
    }
    return found->second.data + (address - found->first);
  }

 private:
  struct Segment {
    uint8_t* data;
    int64_t size;
  };
  std::map<int64_t, Segment, std::greater<>> segments_;
};

}  // namespace vta
