/* The tables that the exporter writes and the runtime follows. Applications need only vta.h. */
#ifndef VTA_PROGRAM_H
#define VTA_PROGRAM_H

#include "vta.h"

/* Changes with these tables and the kernels, so that a model cannot be built with another's runtime. */
#define VTA_PROGRAM_VERSION 2

#define VTA_MOST_LOOPS 32
#define VTA_MOST_OPERANDS 5
#define VTA_INSTRUCTION_BYTES 16

/* A piece of host work on memory that the exporter has laid out. The first operand is the result. */
typedef vta_status vta_kernel(void* const* operands, const int32_t* settings);

/* Input n is VTA_TENSORS + n, and the outputs follow the inputs. */
enum { VTA_ARENA, VTA_SCRATCH, VTA_WEIGHTS, VTA_TENSORS };

typedef struct vta_operand {
  uint32_t space, offset;
  const int32_t* strides; /* In bytes, for each of the step's loops. */
} vta_operand;

typedef struct vta_call {
  vta_kernel* kernel;
  uint32_t operand_count;
  const vta_operand* operands;
  const int32_t* settings;
} vta_call;

typedef enum vta_action {
  VTA_COMPUTE, /* Nested loops around some calls. `numbers` has the count of loops, then their extents. */
  VTA_LAUNCH,  /* `numbers` has a stream's offset in the arena, and its count of instructions. */
  VTA_ACQUIRE, /* The host is about to touch a range of the arena: `numbers` has its offset and size. */
  VTA_RELEASE  /* The host has written such a range. */
} vta_action;

typedef struct vta_step {
  vta_action action;
  const int32_t* numbers;
  uint32_t call_count;
  const vta_call* calls;
} vta_step;

/* Instructions in the arena, whose addresses count from its start until init relocates them. */
typedef struct vta_stream {
  uint32_t offset, count;
  /* In the weights, a byte for each instruction: log2 of the size of the elements that it transfers. */
  uint32_t element_sizes;
} vta_stream;
#define VTA_NO_TRANSFER 0xFF

/* A stream with a known result, for cores that have no register to say what they are. */
typedef struct vta_probe {
  uint32_t offset, count;
  uint32_t result, result_bytes; /* In the arena. */
  uint32_t expected;             /* In the weights. */
  vta_status failure;
} vta_probe;

/* What the model was compiled for. */
typedef struct vta_core {
  const struct vta_driver* driver;
  /* The Amaranth core's registers. */
  uint32_t identity, geometry, extensions;
  /* For the others, a STORE of one element: its stream, and where in its target the element should land. */
  uint32_t store_offset, store_count, target, target_bytes, stored_element, element_bytes;
  uint32_t probe_count;
  const vta_probe* probes;
  /* For the HLS core, a GEMM of no steps. */
  uint32_t idle_offset;
} vta_core;

typedef struct vta_program {
  vta_core core;
  uint32_t checksum;    /* CRC-32 of the weights. */
  uint32_t image_bytes; /* This much of the weights goes to the start of the arena. */
  uint32_t address_bit; /* Where an instruction's dram_base begins. */
  uint32_t stream_count;
  const vta_stream* streams;
  uint32_t step_count;
  const vta_step* steps;
} vta_program;

extern const struct vta_driver vta_hls_driver, vta_chisel_driver, vta_amaranth_driver;

#endif
