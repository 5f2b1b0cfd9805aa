/* Choosing elements by index. */
#include "vta_kernels.h"

/* The operands are indices and a table of settings[1] entries. No index can read past the last. */
#define TABLE(bits)                                                                                        \
  KERNEL(table_##bits) {                                                                                   \
    u##bits* result = operands[0];                                                                         \
    const u32 *indices = operands[1], last = (u32)settings[1] - 1;                                         \
    const u##bits* table = operands[2];                                                                    \
    for (i32 i = 0, n = settings[0]; i < n; ++i) result[i] = table[indices[i] < last ? indices[i] : last]; \
    return VTA_OK;                                                                                         \
  }
TABLE(8)
TABLE(16)
TABLE(32)
TABLE(64)

/* The operands are a table and indices. The settings count the indices, the entries, and an entry's bytes. */
KERNEL(take) {
  u8* result = operands[0];
  const u8* table = operands[1];
  const i64* indices = operands[2];
  const i32 count = settings[0], entries = settings[1], bytes = settings[2];
  for (i32 i = 0; i < count; ++i, result += bytes) {
    const i64 index = indices[i] < 0 ? indices[i] + entries : indices[i];
    if (index < 0 || index >= entries) return VTA_ERROR_INDEX;
    const u8* entry = table + (i32)index * bytes;
    if (bytes == 1) {
      *result = *entry;
    } else if (bytes == 4) {
      memcpy(result, entry, 4);
    } else {
      memcpy(result, entry, (size_t)bytes);
    }
  }
  return VTA_OK;
}
