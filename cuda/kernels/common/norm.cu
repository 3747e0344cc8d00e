// LayerNorm and RMSNorm. A warp takes a line, which is one group of one row. It passes over the line two or
// three times, but only the first pass goes further than the cache.
#include "cuda/kernels/common/bias_dropout_add.cuh"
#include "cuda/kernels/common/sums.cuh"

namespace weft::cuda {
namespace {

struct Line {
  int64_t number, row, first_col, width;

  // Calls body(column in the line, column in the row, elements left) for this lane's runs.
  template <class Body>
  WEFT_DEVICE void for_each_run(const Body& body) const {
    for (int64_t col = threadIdx.x % kWarpSize * kRun; col < width; col += kWarpSize * kRun) {
      body(col, first_col + col, width - col);
    }
  }
  WEFT_DEVICE float mean_of(float lane_sum) const { return warp_sum(lane_sum) / static_cast<float>(width); }
};

// A `SplitNorm` as a kernel argument.
struct Split {
  const float* sums;
  int parts;

  explicit Split(const SplitNorm& split) : sums(split.sums.as<float>()), parts(split.parts) {}

  WEFT_DEVICE float mean_of(const Line& line, float lane_sum) const {
    return sums != nullptr ? sums[line.number] / static_cast<float>(line.width * parts)
                           : line.mean_of(lane_sum);
  }
};

template <class Body>
WEFT_DEVICE void for_each_line(const View<float>& rstd, int64_t width, const Body& body) {
  const int64_t step = int64_t{gridDim.x} * kBlockWarps;
  for (int64_t i = int64_t{blockIdx.x} * kBlockWarps + threadIdx.x / kWarpSize; i < rstd.rows * rstd.cols;
       i += step) {
    const int64_t row = i / rstd.cols;
    body(Line{i, row, (i - row * rstd.cols) * width, width});
  }
}

template <class T>
__global__ void norm_kernel(View<T> x, View<T> weight, View<T> bias, View<T> y, View<float> mean,
                            View<float> rstd, float epsilon, BiasDropoutAdder<T> sum, float offset,
                            Split split) {
  for_each_line(rstd, weight.cols, [&](const Line& line) {
    // A lane reads back only the runs that it stored itself.
    const auto first_sight = [&](int64_t at, int64_t left) {
      return sum ? sum.store_run(line.row, at) : x.load(line.row, at, left);
    };
    float centre = 0;
    if (mean) {
      line.for_each_run([&](int64_t /*col*/, int64_t at, int64_t left) {
        const Run run = first_sight(at, left);
        each([&](int i) { centre += run.at[i]; });
      });
      centre = line.mean_of(centre);
    }
    float squares = 0;
    line.for_each_run([&](int64_t /*col*/, int64_t at, int64_t left) {
      const Run run = mean ? x.load(line.row, at, left) : first_sight(at, left);
      each([&](int i) { squares += i < left ? (run.at[i] - centre) * (run.at[i] - centre) : 0.0F; });
    });
    const float scale = 1 / sqrtf(split.mean_of(line, squares) + epsilon);
    line.for_each_run([&](int64_t col, int64_t at, int64_t left) {
      Run run = x.load(line.row, at, left);
      const Run gain = weight.load(0, col);
      const Run shift = bias ? bias.load(0, col) : Run{};
      each([&](int i) { run.at[i] = (run.at[i] - centre) * scale * (gain.at[i] + offset) + shift.at[i]; });
      y.store(line.row, at, run, left);
    });
    if (threadIdx.x % kWarpSize != 0) return;
    rstd.data[line.number] = scale;
    if (mean) mean.data[line.number] = centre;
  });
}

// With g = dy·weight and n the normalised input: dx = rstd·(g − mean(g) − n·mean(g·n)). RMSNorm has no
// mean(g).
template <class T>
__global__ void norm_backward_kernel(View<T> x, View<T> weight, View<float> mean, View<float> rstd,
                                     View<T> dy, View<T> addend, View<T> dx, float offset, Split split) {
  for_each_line(rstd, weight.cols, [&](const Line& line) {
    const float centre = mean ? mean.data[line.number] : 0.0F;
    const float scale = rstd.data[line.number];
    Run g;
    Run n;
    const auto load = [&](int64_t col, int64_t at, int64_t left) {
      g = dy.load(line.row, at, left);
      n = x.load(line.row, at, left);
      const Run gain = weight.load(0, col);
      each([&](int i) {
        g.at[i] *= (gain.at[i] + offset);
        n.at[i] = (n.at[i] - centre) * scale;
      });
    };
    float mean_g = 0;
    float mean_gn = 0;
    line.for_each_run([&](int64_t col, int64_t at, int64_t left) {
      load(col, at, left);
      each([&](int i) {
        mean_g += g.at[i];
        mean_gn += g.at[i] * n.at[i];
      });
    });
    mean_g = mean ? line.mean_of(mean_g) : 0.0F;
    mean_gn = split.mean_of(line, mean_gn);
    line.for_each_run([&](int64_t col, int64_t at, int64_t left) {
      load(col, at, left);
      Run run = addend ? addend.load(line.row, at, left) : Run{};
      each([&](int i) { run.at[i] += scale * (g.at[i] - mean_g - n.at[i] * mean_gn); });
      dx.store(line.row, at, run, left);
    });
  });
}

}  // namespace

void norm(const Queue& queue, const Norm& call) {
  with_type(call.x.dtype, [&]<class T>(T) {
    launch(queue, norm_kernel<T>, ceil_div(call.rstd.size(), kBlockWarps), call.x, call.weight, call.bias,
           call.y, call.mean, call.rstd, call.epsilon, call.sum, call.weight_offset, call.split);
  });
}

void norm_backward(const Queue& queue, const NormBackward& call) {
  add_norm_parameter_gradients(queue, call);  // First, since dx may overwrite dy.
  with_type(call.x.dtype, [&]<class T>(T) {
    launch(queue, norm_backward_kernel<T>, ceil_div(call.rstd.size(), kBlockWarps), call.x, call.weight,
           call.mean, call.rstd, call.dy, call.addend, call.dx, call.weight_offset, call.split);
  });
}

}  // namespace weft::cuda
