/* Runs the model on the simulator: run_sim IN.bin OUT.bin [RUNS]
 *
 * IN.bin holds the inputs' raw bytes, one after the other, and OUT.bin gets the outputs' likewise.
 * With RUNS, it runs that often and prints the host's best CPU time, which leaves out the launches. */
#ifndef _POSIX_C_SOURCE
#define _POSIX_C_SOURCE 200809L
#endif
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

#include "../modelname_model.h"
#include "../modelname_sim.h"

enum { EXIT_FAILED = 1, EXIT_UNUSABLE = 2 };

static void fail_on_file(const char* action, const char* path) {
  fprintf(stderr, "error: cannot %s %s: %s. Check the path, and that the disk has room.\n", action, path,
          strerror(errno));
  exit(EXIT_UNUSABLE);
}

static void check(vta_status status) {
  if (status == VTA_OK) return;
  fprintf(stderr, "error: %s (code %d).\n", vta_explain(status), (int)status);
  exit(status == VTA_ERROR_INDEX ? EXIT_UNUSABLE : EXIT_FAILED);
}

static void* allocate(size_t bytes) {
  void* memory;
  if (posix_memalign(&memory, MODELNAME_ARENA_ALIGNMENT, bytes ? bytes : 1) == 0) return memory;
  fprintf(stderr, "error: there is no room for %zu bytes. Free some memory.\n", bytes);
  exit(EXIT_UNUSABLE);
}

static void read_inputs(const char* path, void* const* inputs) {
  size_t wanted = 0, found = 0;
  FILE* file = fopen(path, "rb");
  if (!file) fail_on_file("read", path);
  for (uint32_t i = 0; i < modelname_model.input_count; ++i) {
    wanted += modelname_model.inputs[i].bytes;
    found += fread(inputs[i], 1, modelname_model.inputs[i].bytes, file);
  }
  const int has_more = fgetc(file) != EOF;
  if (ferror(file)) fail_on_file("read", path);
  fclose(file);
  if (found == wanted && !has_more) return;
  fprintf(stderr,
          "error: %s has %s%zu bytes, but the inputs take %zu. Give raw bytes, as NumPy's tofile writes, "
          "in the types and shapes of modelname_model.h.\n",
          path, has_more ? "more than " : "", found, wanted);
  exit(EXIT_UNUSABLE);
}

static void write_outputs(const char* path, void* const* outputs) {
  FILE* file = fopen(path, "wb");
  if (!file) fail_on_file("write", path);
  for (uint32_t i = 0; i < modelname_model.output_count; ++i) {
    const size_t bytes = modelname_model.outputs[i].bytes;
    if (fwrite(outputs[i], 1, bytes, file) != bytes) fail_on_file("write", path);
  }
  if (fclose(file)) fail_on_file("write", path);
}

static int is_same_file(const char* one, const char* other) {
  struct stat a, b;
  return !stat(one, &a) && !stat(other, &b) && S_ISREG(a.st_mode) && a.st_dev == b.st_dev &&
         a.st_ino == b.st_ino;
}

static double host_seconds(const vta_port* port) {
  return (double)clock() / CLOCKS_PER_SEC - vta_sim_seconds(port);
}

/* Static, so that a leak checker sees no loss when an error ends the program. */
static void* tensors[MODELNAME_INPUT_COUNT + MODELNAME_OUTPUT_COUNT];
static vta_memory memory;
static vta_port port;

int main(int count, char** arguments) {
  char* end = NULL;
  const long runs = count == 4 ? strtol(arguments[3], &end, 10) : 1;
  if (count < 3 || count > 4 || runs < 1 || (end && *end)) {
    fprintf(stderr, "usage: run_sim IN.bin OUT.bin [RUNS]\n");
    return EXIT_UNUSABLE;
  }
  if (is_same_file(arguments[1], arguments[2])) {
    fprintf(stderr, "error: %s is also the input, and would be lost. Choose another name.\n", arguments[2]);
    return EXIT_UNUSABLE;
  }

  const vta_model* model = &modelname_model;
  void **inputs = tensors, **outputs = tensors + model->input_count;
  for (uint32_t i = 0; i < model->input_count; ++i) inputs[i] = allocate(model->inputs[i].bytes);
  for (uint32_t i = 0; i < model->output_count; ++i) outputs[i] = allocate(model->outputs[i].bytes);
  read_inputs(arguments[1], inputs);

  vta_instance instance;
  memory.arena = allocate(memory.arena_bytes = MODELNAME_ARENA_BYTES);
  memory.scratch = allocate(memory.scratch_bytes = MODELNAME_SCRATCH_BYTES);
  memory.weights = modelname_weights;
  memory.weights_bytes = (size_t)(modelname_weights_end - modelname_weights);
  check(vta_sim_open(&port, modelname_sim_core, memory.arena, memory.arena_bytes));
  check(modelname_init(&instance, &port, &memory));

  double best = 0;
  for (long run = 0; run < runs; ++run) {
    const double start = host_seconds(&port);
    check(vta_run(&instance, (const void* const*)inputs, outputs));
    const double seconds = host_seconds(&port) - start;
    if (!run || seconds < best) best = seconds;
  }
  write_outputs(arguments[2], outputs);
  if (count == 4) printf("%.4f ms on the host\n", best * 1e3);
  vta_sim_close(&port);
  return 0;
}
