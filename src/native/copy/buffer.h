// A Python object's memory, held while this lives.
#pragma once

#include <nanobind/nanobind.h>

namespace vta {

// The buffer protocol gives strides in bytes, so any element type and alignment will do.
struct Buffer : Py_buffer {
  Buffer(nanobind::handle array, int flags) {
    if (PyObject_GetBuffer(array.ptr(), this, flags) != 0) throw nanobind::python_error();
  }
  Buffer(const Buffer&) = delete;
  ~Buffer() { PyBuffer_Release(this); }
};

}  // namespace vta
