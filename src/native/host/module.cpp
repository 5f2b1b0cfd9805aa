// Runs loops of the export's kernels. Its only user is runtime/models/native/routine.py, which proves that
// they stay within the sizes that it states.
#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <deque>
#include <map>

#include "../copy/buffer.h"
#include "vta_loops.h"

namespace nb = nanobind;

namespace vta {
namespace {

using Numbers = std::vector<int32_t>;
using Operand = std::tuple<uint32_t, uint32_t, Numbers>;              // Space, offset and strides.
using Call = std::tuple<std::string, std::vector<Operand>, Numbers>;  // Kernel, operands and settings.
using Step = std::tuple<Numbers, std::vector<Call>>;                  // As in vta_step.
using Need = std::tuple<Py_ssize_t, uintptr_t, bool>;  // Of a space: bytes, alignment, and if it is written.

std::map<std::string, vta_kernel*>& kernels() {
  static std::map<std::string, vta_kernel*> by_name;
  return by_name;
}

uint8_t* start_of(const void* starts, uint32_t space) { return static_cast<uint8_t* const*>(starts)[space]; }

class Routine {
 public:
  // The spaces are the constants, and then the arguments of `run`.
  Routine(std::vector<Step> steps, std::vector<Need> needs, nb::list constants)
      : described_(std::move(steps)), needs_(std::move(needs)) {
    for (nb::handle constant : constants) {
      if (!add_space(constant, constants_, starts_)) throw nb::value_error("a constant does not fit");
    }
    for (const auto& [numbers, calls] : described_) {
      if (numbers.at(0) > VTA_MOST_LOOPS) throw nb::value_error("too many loops");
      auto& own_calls = calls_.emplace_back();
      for (const auto& [kernel, operands, settings] : calls) {
        auto& own = operands_.emplace_back();
        for (const auto& [space, offset, strides] : operands) own.push_back({space, offset, strides.data()});
        if (!kernels().count(kernel) || own.size() > VTA_MOST_OPERANDS)
          throw nb::value_error("no such kernel");
        own_calls.push_back({kernels()[kernel], uint32_t(own.size()), own.data(), settings.data()});
      }
      steps_.push_back({VTA_COMPUTE, numbers.data(), uint32_t(own_calls.size()), own_calls.data()});
    }
  }
  Routine(const Routine&) = delete;

  // False if an array is too short or misaligned, or an index lies outside its table.
  bool run(nb::list arrays) const {
    std::deque<Buffer> held;
    std::vector<uint8_t*> starts = starts_;
    for (nb::handle array : arrays) {
      if (!add_space(array, held, starts)) return false;
    }
    if (starts.size() != needs_.size()) return false;
    nb::gil_scoped_release no_gil;
    for (const vta_step& step : steps_) {
      if (vta_compute(&step, start_of, starts.data()) != VTA_OK) return false;
    }
    return true;
  }

 private:
  bool add_space(nb::handle array, std::deque<Buffer>& held, std::vector<uint8_t*>& starts) const {
    const auto [bytes, alignment, is_written] = needs_.at(starts.size());
    const Buffer& buffer = held.emplace_back(array, is_written ? PyBUF_WRITABLE : PyBUF_SIMPLE);
    starts.push_back(static_cast<uint8_t*>(buffer.buf));
    return buffer.len >= bytes && reinterpret_cast<uintptr_t>(buffer.buf) % alignment == 0;
  }

  const std::vector<Step> described_;
  const std::vector<Need> needs_;
  std::deque<Buffer> constants_;
  std::vector<uint8_t*> starts_;
  std::deque<std::vector<vta_operand>> operands_;
  std::deque<std::vector<vta_call>> calls_;
  std::vector<vta_step> steps_;
};

}  // namespace
}  // namespace vta

extern "C" void vta_enter_kernel(const char* name, vta_kernel* kernel) { vta::kernels()[name] = kernel; }

NB_MODULE(_kernels, module) {
  nb::set_leak_warnings(false);  // A model may well live until the interpreter ends.
  nb::class_<vta::Routine>(module, "Routine")
      .def(nb::init<std::vector<vta::Step>, std::vector<vta::Need>, nb::list>())
      .def("run", &vta::Routine::run);
}
