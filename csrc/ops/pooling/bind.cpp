#include "binding/registry.h"
#include "binding/tensor.h"
#include "ops/pooling/op.h"

namespace rcnn {
namespace {

// Fills in a Pooling step by step, checking as it goes.
class Binder {
 public:
  // `features` is an input or a gradient. `grids` holds the rows and columns of each grid.
  Binder(const char* name, const Tensor& features, Sizes input, const Tensor& rois,
         const Ints& grids, int64_t rule)
      : call_(name, features), type_(features.scalar_type()) {
    require(is_floating(features), name, " must be float32, float64, float16 or bfloat16, got ",
            torch::headeronly::toString(type_));
    while (scalar_type(op_.dtype) != type_) op_.dtype = Dtype(int(op_.dtype) + 1);
    require(input.size() == 4 && input[0] >= 0 && input[1] >= 0,
            "input must have shape [N, C, H, W], got ", Shape{input});
    op_.rule = to_enum("rule", rule, Rule::kPaper);
    op_.images = input[0], channels_ = input[1];
    set_grids(grids);
    set_rois(rois, real_type(features));
  }

  void use_sum(int64_t sampling_ratio, int64_t derivative) {
    require(sampling_ratio <= kMaxSamplingRatio, "sampling_ratio must be at most ",
            kMaxSamplingRatio, ", got ", sampling_ratio);
    require_range("derivative", derivative, 0,
                  op_.has_windows()            ? 0
                  : op_.rule == Rule::kRotated ? 5
                                               : 4);
    op_.sampling_ratio = max<int64_t>(sampling_ratio, 0), op_.derivative = derivative;
  }

  void use_maximum() {
    require(op_.has_windows() && !op_.sensitive(), "rule ", int(op_.rule), " has no maximum");
    op_.maximum = true;
  }

  void add_input(const Tensor& input, double scale, double min_area = 0,
                 double max_area = kInfinity<double>) {
    require_shape("input", input, {op_.images, channels_, kAny, kAny}, "HW");
    const Tensor typed = call_.strided("input", input, type_);
    add_map(const_cast<void*>(typed.const_data_ptr()), typed.sizes(), typed.strides(), scale,
            min_area, max_area);
  }

  Tensor forward(bool channels_last, Tensor* argmax = nullptr) {
    const Ints shape = pooled_shape();
    const Tensor pooled = call_.empty(shape, strides_for(shape, channels_last), type_);
    set_pooled(data(pooled), pooled.strides());
    if (argmax) *argmax = call_.empty(shape, ScalarType::Int), op_.argmax = data<int32_t>(*argmax);
    if (pooled.numel()) run(PoolForward{op_}, call_);
    return pooled;
  }

  Tensor backward(Tensor grad, const Tensor* argmax, Sizes input, bool channels_last, double scale,
                  double min_area = 0, double max_area = kInfinity<double>) {
    require_shape("grad", grad, pooled_shape());
    if (argmax) {
      require_shape("argmax", *argmax, pooled_shape());
      op_.argmax =
          static_cast<int32_t*>(const_cast<void*>(call_.read("argmax", *argmax, ScalarType::Int)));
    }
    // Any strides will do that step evenly from bin to bin.
    if (grad.dim() == 4 && grad.stride(2) != grad.size(3) * grad.stride(3)) {
      grad = dense(grad);
      set_pooled(const_cast<void*>(grad.const_data_ptr()), contiguous_strides(grad.sizes()));
    } else {
      set_pooled(const_cast<void*>(grad.const_data_ptr()), grad.strides());
    }
    const Ints strides = strides_for(input, channels_last);
    add_map(nullptr, input, strides, scale, min_area, max_area);
    const Tensor result = call_.empty(input, strides, type_);
    op_.maps[0].data = data(result);
    if (result.numel()) run(PoolBackward{op_}, call_);
    return result;
  }

  Tensor no_argmax() const { return call_.empty({0}, ScalarType::Int); }

 private:
  static Ints strides_for(Sizes shape, bool channels_last) {
    return channels_last && shape.size() == 4 ? channels_last_strides(shape)
                                              : contiguous_strides(shape);
  }

  void set_grids(const Ints& grids) {
    require(grids.size() % 2 == 0, "output_size must be an int or two, got ", Shape{grids});
    const bool pyramid = op_.rule >= Rule::kCover;
    require_range("the number of levels", grids.size() / 2, 1, pyramid ? kMaxLevels : 1);
    for (const int64_t side : grids)
      require_range(pyramid ? "levels" : "output_size", side, 1, kMaxBinsPerSide);
    for (size_t i = 0; i < grids.size(); i += 2) {
      const Grid& grid = op_.grids[op_.grid_count++] = {int(grids[i]), int(grids[i + 1]), op_.bins};
      op_.bins += grid.bins();
    }
    require(channels_ % op_.parts() == 0, "input must have a multiple of ", op_.parts(),
            " channels, one for each bin, got ", channels_);
    op_.channels = channels_ / op_.parts();
  }

  void set_rois(const Tensor& rois, Dtype real) {
    const int64_t numbers = op_.rule == Rule::kRotated ? 5 : 4;
    const Sizes sizes = rois.sizes();
    const bool padded = sizes.size() == 3 && sizes[0] == op_.images && sizes[2] == numbers;
    require(padded || (sizes.size() == 2 && sizes[1] == numbers + 1), "boxes must have shape [K, ",
            numbers + 1, "] with the image's index first, or [", op_.images, ", L, ", numbers,
            "], got ", Shape{sizes});
    op_.rois_per_image = padded ? sizes[1] : 0,
    op_.roi_count = padded ? sizes[0] * sizes[1] : sizes[0];
    require_range("the number of boxes", op_.roi_count, 0, kMaxCount);
    op_.rois = call_.read("boxes", rois, real);
  }

  void add_map(void* values, Sizes sizes, Sizes strides, double scale, double min_area,
               double max_area) {
    require(scale >= 0 && float(scale) < kInfinity<float>,
            "spatial_scale must be finite and not negative, got ", scale);
    require_range("the height of input", sizes[2], 1, kMaxMapSide);
    require_range("the width of input", sizes[3], 1, kMaxMapSide);
    require_range("the number of pixels in a map", sizes[2] * sizes[3], 1, kMaxCount);
    op_.maps[op_.map_count++] = {values,     int(sizes[2]), int(sizes[3]), strides[0], strides[1],
                                 strides[2], strides[3],    scale,         min_area,   max_area};
  }

  Ints pooled_shape() const {
    if (op_.grid_count > 1) return {op_.roi_count, op_.channels * op_.bins};
    return {op_.roi_count, op_.channels, op_.grids[0].rows, op_.grids[0].columns};
  }

  void set_pooled(void* values, Sizes strides) {
    op_.pooled = values, op_.roi_stride = strides[0];
    for (int g = 0; g < op_.grid_count; ++g) {
      Grid& grid = op_.grids[g];
      grid.bin_stride = strides.back();
      grid.offset = grid.first_bin * op_.channels * grid.bin_stride;
      grid.channel_stride = op_.grid_count > 1 ? grid.bins() * grid.bin_stride : strides[1];
    }
  }

  Call call_;
  ScalarType type_;
  int64_t channels_;  // of the input
  Pooling op_{};
};

// RoIs whose area is outside [min_area, max_area) give zeros: this is one level of a pyramid.
Tensor roi_resample(const Tensor& input, const Tensor& rois, Ints grids, int64_t rule, double scale,
                    int64_t sampling_ratio, int64_t derivative, double min_area, double max_area,
                    bool channels_last) {
  Binder binder("input", input, input.sizes(), rois, grids, rule);
  binder.use_sum(sampling_ratio, derivative);
  binder.add_input(input, scale, min_area, max_area);
  return binder.forward(channels_last);
}
RCNN_OP(roi_resample,
        "(Tensor input, Tensor rois, SymInt[] grids, int rule, float scale, int sampling_ratio,"
        " int derivative, float min_area, float max_area, bool channels_last) -> Tensor");

Tensor roi_resample_backward(const Tensor& grad, const Tensor& rois, Ints grids, int64_t rule,
                             double scale, int64_t sampling_ratio, int64_t derivative,
                             double min_area, double max_area, bool channels_last,
                             Ints input_size) {
  Binder binder("grad", grad, input_size, rois, grids, rule);
  binder.use_sum(sampling_ratio, derivative);
  return binder.backward(grad, nullptr, input_size, channels_last, scale, min_area, max_area);
}
RCNN_OP(roi_resample_backward,
        "(Tensor grad, Tensor rois, SymInt[] grids, int rule, float scale, int sampling_ratio,"
        " int derivative, float min_area, float max_area, bool channels_last, SymInt[] input_size)"
        " -> Tensor");

// Level l serves the RoIs with areas in [areas[l], areas[l + 1]).
Tensor roi_resample_pyramid(std::vector<Tensor> inputs, const Tensor& rois, Ints grids,
                            int64_t rule, Floats scales, int64_t sampling_ratio, int64_t derivative,
                            Floats areas, bool channels_last) {
  require_range("the number of feature maps", inputs.size(), 1, kMaxLevels);
  require(scales.size() == inputs.size() && areas.size() == inputs.size() + 1,
          "spatial_scales must have one entry for each of the ", inputs.size(),
          " feature maps, got ", scales.size());
  Binder binder("input", inputs[0], inputs[0].sizes(), rois, grids, rule);
  binder.use_sum(sampling_ratio, derivative);
  for (size_t l = 0; l < inputs.size(); ++l)
    binder.add_input(inputs[l], scales[l], areas[l], areas[l + 1]);
  return binder.forward(channels_last);
}
RCNN_OP(
    roi_resample_pyramid,
    "(Tensor[] inputs, Tensor rois, SymInt[] grids, int rule, float[] scales, int sampling_ratio,"
    " int derivative, float[] areas, bool channels_last) -> Tensor");

std::tuple<Tensor, Tensor> roi_max_pool(const Tensor& input, const Tensor& rois, Ints grids,
                                        int64_t rule, double scale, bool channels_last,
                                        bool with_argmax) {
  Binder binder("input", input, input.sizes(), rois, grids, rule);
  binder.use_maximum();
  binder.add_input(input, scale);
  Tensor argmax = binder.no_argmax();
  const Tensor pooled = binder.forward(channels_last, with_argmax ? &argmax : nullptr);
  return {pooled, argmax};
}
RCNN_OP(roi_max_pool,
        "(Tensor input, Tensor rois, SymInt[] grids, int rule, float scale, bool channels_last,"
        " bool with_argmax) -> (Tensor, Tensor)");

Tensor roi_max_pool_backward(const Tensor& grad, const Tensor& argmax, const Tensor& rois,
                             Ints grids, int64_t rule, double scale, bool channels_last,
                             Ints input_size) {
  Binder binder("grad", grad, input_size, rois, grids, rule);
  binder.use_maximum();
  return binder.backward(grad, &argmax, input_size, channels_last, scale);
}
RCNN_OP(roi_max_pool_backward,
        "(Tensor grad, Tensor argmax, Tensor rois, SymInt[] grids, int rule, float scale,"
        " bool channels_last, SymInt[] input_size) -> Tensor");

}  // namespace
}  // namespace rcnn
