/* The export's kernels, each of which enters its name when the module is loaded. */
#include "vta_program.h"

void vta_enter_kernel(const char* name, vta_kernel* kernel);

#ifdef VTA_CLONES
#define FOR_THIS_CPU __attribute__((flatten, target_clones(VTA_CLONES)))
#else
#define FOR_THIS_CPU
#endif

#define KERNEL(name)                                                                                   \
  FOR_THIS_CPU static vta_kernel vta_##name;                                                           \
  __attribute__((constructor)) static void enter_##name(void) { vta_enter_kernel(#name, vta_##name); } \
  FOR_THIS_CPU static vta_status vta_##name(void* const* operands, const int32_t* settings)

#include "kernels/vta_arithmetic.c"
#include "kernels/vta_convert.c"
#include "kernels/vta_copy.c"
#include "kernels/vta_lookup.c"
#include "kernels/vta_maths.c"
#include "kernels/vta_reduce.c"
