/* Running a model: its steps in order, on the host and on the core. */
#include "vta_driver.h"
#include "vta_loops.h"

typedef struct run {
  vta_instance* instance;
  const void* const* inputs;
  void* const* outputs;
} run;

/* The exporter never makes an input or the weights a kernel's result. */
static uint8_t* start_of(const void* context, uint32_t space) {
  const run* run = context;
  const vta_memory* memory = &run->instance->memory;
  const uint32_t first_output = VTA_TENSORS + run->instance->model->input_count;
  if (space == VTA_SCRATCH) return memory->scratch;
  if (space == VTA_ARENA) return memory->arena;
  if (space == VTA_WEIGHTS) return (uint8_t*)memory->weights;
  return space < first_output ? (uint8_t*)run->inputs[space - VTA_TENSORS]
                              : run->outputs[space - first_output];
}

static vta_status take_step(const run* run, const vta_step* step) {
  vta_instance* instance = run->instance;
  if (step->action == VTA_COMPUTE) return vta_compute(step, start_of, run);
  const uint32_t offset = (uint32_t)step->numbers[0], size = (uint32_t)step->numbers[1];
  if (step->action == VTA_ACQUIRE) return vta_acquire(instance, offset, size);
  if (step->action == VTA_RELEASE) return vta_release(instance, offset, size);
  return vta_launch_stream(instance, offset, size, 0, instance->timeout_microseconds);
}

static const vta_tensor* tensor_of(const vta_model* model, uint32_t number) {
  return number < model->input_count ? &model->inputs[number] : &model->outputs[number - model->input_count];
}

static vta_status check_tensors(const run* run) {
  const vta_model* model = run->instance->model;
  const vta_memory* memory = &run->instance->memory;
  if ((model->input_count && !run->inputs) || !run->outputs) return VTA_ERROR_ARGUMENT;
  for (uint32_t i = 0; i < model->input_count + model->output_count; ++i) {
    const vta_tensor* tensor = tensor_of(model, i);
    const uint8_t* data = start_of(run, VTA_TENSORS + i);
    if (!data || (uintptr_t)data & (tensor->element_bytes - 1) ||
        vta_overlap(data, tensor->bytes, memory->arena, model->arena_bytes) ||
        vta_overlap(data, tensor->bytes, memory->scratch, model->scratch_bytes)) {
      return VTA_ERROR_ARGUMENT;
    }
    for (uint32_t other = 0; i >= model->input_count && other < i; ++other) {
      if (vta_overlap(data, tensor->bytes, start_of(run, VTA_TENSORS + other),
                      tensor_of(model, other)->bytes)) {
        return VTA_ERROR_ARGUMENT;
      }
    }
  }
  return VTA_OK;
}

vta_status vta_run(vta_instance* instance, const void* const* inputs, void* const* outputs) {
  const run run = {instance, inputs, outputs};
  if (!instance) return VTA_ERROR_ARGUMENT;
  if (!instance->model || instance->port->is_stuck) return VTA_ERROR_NOT_READY;
  VTA_TRY(check_tensors(&run));
  const vta_program* program = instance->model->program;
  instance->cycles = 0;
  for (uint32_t i = 0; i < program->step_count; ++i) VTA_TRY(take_step(&run, &program->steps[i]));
  return VTA_OK;
}
