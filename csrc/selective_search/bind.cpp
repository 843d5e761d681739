// rcnn_ops._search: selective search on numpy arrays, on threads of its own.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include <future>

#include "cpu/threads.h"
#include "selective_search/search.h"

namespace rcnn {
namespace {

namespace py = pybind11;

thread_local int allowed_threads = 1;

py::array_t<float> selective_search(const py::array_t<uint8_t, 0>& image, int mode, int threads) {
  if (image.ndim() != 3 || image.shape(2) != 3 || image.size() == 0)
    throw py::value_error("image must have shape [H, W, 3], with at least one pixel");
  const search::Pixels pixels{image.data(),     image.shape(0),   image.shape(1),
                              image.strides(0), image.strides(1), image.strides(2)};
  std::vector<Box<float>> boxes;
  {
    const py::gil_scoped_release released;
    allowed_threads = max(threads, 1);
    boxes = search::find_boxes(pixels, search::Mode(mode));
  }
  return py::array_t<float>({py::ssize_t(boxes.size()), py::ssize_t(4)}, &boxes[0].x1);
}

}  // namespace

int thread_count() { return allowed_threads; }

void run_on_threads(int threads, void (*body)(void*), void* state) {
  std::vector<std::future<void>> others;
  for (int i = 1; i < threads; ++i) others.push_back(std::async(std::launch::async, body, state));
  body(state);
  for (auto& other : others) other.get();
}

}  // namespace rcnn

PYBIND11_MODULE(_search, module) { module.def("selective_search", rcnn::selective_search); }
