/* The loops of a VTA_COMPUTE step. The Python runtime's native module runs them too. */
#ifndef VTA_LOOPS_H
#define VTA_LOOPS_H

#include "vta_program.h"

typedef uint8_t* vta_find_space(const void* context, uint32_t space);

static inline vta_status vta_compute(const vta_step* step, vta_find_space* start_of, const void* context) {
  const int32_t loops = step->numbers[0], *extents = step->numbers + 1;
  int32_t index[VTA_MOST_LOOPS], loop;
  void* operands[VTA_MOST_OPERANDS];
  for (loop = 0; loop < loops; ++loop) index[loop] = 0;
  do {
    for (const vta_call* call = step->calls; call < step->calls + step->call_count; ++call) {
      for (uint32_t i = 0; i < call->operand_count; ++i) {
        const vta_operand* operand = &call->operands[i];
        int32_t offset = (int32_t)operand->offset;
        for (loop = 0; loop < loops; ++loop) offset += index[loop] * operand->strides[loop];
        operands[i] = start_of(context, operand->space) + offset;
      }
      const vta_status status = call->kernel(operands, call->settings);
      if (status != VTA_OK) return status;
    }
    for (loop = loops - 1; loop >= 0 && ++index[loop] == extents[loop]; --loop) index[loop] = 0;
  } while (loop >= 0);
  return VTA_OK;
}

#endif
