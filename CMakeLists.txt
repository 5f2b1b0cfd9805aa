cmake_minimum_required(VERSION 3.18)
project(tvm_ext LANGUAGES C CXX)

option(TVM_EXT_SANITIZE "Build the simulator and the host's kernels with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(
  COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
  OUTPUT_STRIP_TRAILING_WHITESPACE OUTPUT_VARIABLE nanobind_ROOT)
find_package(nanobind CONFIG REQUIRED)

set(sources
    hardware.cpp machine.cpp module.cpp control/dispatcher.cpp control/isa.cpp memory/sram.cpp
    compute/loop_nest.cpp compute/output_stage.cpp compute/panels.cpp compute/planner.cpp
    kernels/portable.cpp kernels/select.cpp)
list(TRANSFORM sources PREPEND src/native/)
nanobind_add_module(_native NOMINSIZE NB_SUPPRESS_WARNINGS ${sources})
target_compile_options(_native PRIVATE -Wall -Wextra)

# Only these two files may use instructions that some x86-64 CPUs lack.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64")
  target_sources(_native PRIVATE src/native/kernels/avx2.cpp src/native/kernels/vnni.cpp)
  target_compile_definitions(_native PRIVATE VTA_X86_KERNELS)
  set_source_files_properties(src/native/kernels/avx2.cpp PROPERTIES COMPILE_OPTIONS -mavx2)
  # GCC 12 warns of the undefined values in its own AVX-512 header.
  set_source_files_properties(
    src/native/kernels/vnni.cpp PROPERTIES COMPILE_OPTIONS "-mavx512bw;-mavx512vl;-mavx512vnni;-Wno-uninitialized")
endif()

nanobind_add_module(_strided NOMINSIZE NB_SUPPRESS_WARNINGS
                    src/native/copy/module.cpp src/native/copy/strided_copy.cpp)
target_compile_options(_strided PRIVATE -Wall -Wextra)

# The host's kernels are those of an exported model. Fusing a product with a sum would change its rounding.
nanobind_add_module(_kernels NOMINSIZE NB_SUPPRESS_WARNINGS src/native/host/module.cpp src/native/host/kernels.c)
target_include_directories(_kernels PRIVATE src/tvm_ext/runtime/export/folder/runtime)
target_compile_options(_kernels PRIVATE -Wall -Wextra -ffp-contract=off -fno-math-errno -fno-trapping-math)
set_target_properties(_kernels PROPERTIES C_VISIBILITY_PRESET hidden)
# Where the compiler can, each kernel comes in a version for each CPU. Clang refuses this pair of attributes.
include(CheckCSourceCompiles)
foreach(targets "default,avx2,arch=x86-64-v4" "default,avx2")
  string(MAKE_C_IDENTIFIER "clones_for_${targets}" is_offered)
  check_c_source_compiles("__attribute__((flatten, target_clones(\"${targets}\"))) static int zero(void) { return 0; }
                           int main(void) { return zero(); }" ${is_offered})
  if(${is_offered})
    target_compile_definitions(_kernels PRIVATE VTA_CLONES="${targets}")
    break()
  endif()
endforeach()

if(TVM_EXT_SANITIZE)
  set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
  foreach(module _native _kernels)
    target_compile_options(${module} PRIVATE ${sanitizers} -O1 -g -D_GLIBCXX_ASSERTIONS)
    target_link_options(${module} PRIVATE ${sanitizers})
  endforeach()
endif()

install(TARGETS _native LIBRARY DESTINATION tvm_ext/hw/sim)
install(TARGETS _strided _kernels LIBRARY DESTINATION tvm_ext/runtime)
# An exported model carries the simulator's sources.
install(DIRECTORY src/native/ DESTINATION tvm_ext/runtime/export/engine
        PATTERN copy EXCLUDE PATTERN host EXCLUDE PATTERN module.cpp EXCLUDE)
