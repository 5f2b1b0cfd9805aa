#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "kernel.h"

namespace vta {

// The names of the kernels that this CPU can run, fastest first.
std::vector<std::string> available_kernels();

// A block too narrow for the named kernel's vectors gets the portable kernel.
Kernel select_kernel(const std::string& name, int64_t block);

}  // namespace vta
