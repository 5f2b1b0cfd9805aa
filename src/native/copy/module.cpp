// The Python binding. Its only user is runtime/copying.py.
#include <nanobind/nanobind.h>

#include <algorithm>

#include "buffer.h"
#include "strided_copy.h"

namespace nb = nanobind;

namespace vta {
namespace {

void copy(nb::handle target_array, nb::handle source_array) {
  const Buffer target(target_array, PyBUF_STRIDED), source(source_array, PyBUF_STRIDED_RO);
  if (target.itemsize != source.itemsize ||
      !std::equal(target.shape, target.shape + target.ndim, source.shape, source.shape + source.ndim)) {
    throw nb::value_error("the arrays of a copy differ in shape or type");
  }
  std::vector<Axis> axes;
  for (int i = 0; i < target.ndim; ++i)
    axes.push_back({target.shape[i], target.strides[i], source.strides[i]});
  axes.push_back({target.itemsize, 1, 1});
  nb::gil_scoped_release no_gil;
  strided_copy(static_cast<uint8_t*>(target.buf), static_cast<const uint8_t*>(source.buf), std::move(axes));
}

}  // namespace
}  // namespace vta

NB_MODULE(_strided, module) { module.def("copy", vta::copy); }
