#include "select.h"

namespace vta {

std::vector<std::string> available_kernels() {
  std::vector<std::string> names;
#ifdef VTA_X86_KERNELS
  if (__builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512vl")) {
    names.push_back("vnni");
  }
  if (__builtin_cpu_supports("avx2")) names.push_back("avx2");
#endif
  names.push_back("portable");
  return names;
}

Kernel select_kernel([[maybe_unused]] const std::string& name, int64_t block) {
#ifdef VTA_X86_KERNELS
  if (name == "vnni" && block >= 8) return vnni_kernel(block);
  if (name == "avx2" && block >= 8) return avx2_kernel(block);
#endif
  return portable_kernel(block);
}

}  // namespace vta
