// Kernels in which each output depends on one or two inputs. They run at the speed of memory.
#include "cuda/kernels/common/activation.cuh"
#include "cuda/kernels/common/bias_dropout_add.cuh"
#include "cuda/kernels/common/rope.cuh"

namespace weft::cuda {
namespace {

template <class From, class To>
__global__ void convert_kernel(View<From> from, View<To> to) {
  for_each_run(to.rows, to.cols, [&](int64_t row, int64_t col) { to.store(row, col, from.load(row, col)); });
}

template <class T>
__global__ void bias_dropout_add_kernel(BiasDropoutAdder<T> sum) {
  for_each_run(sum.y.rows, sum.y.cols, [&](int64_t row, int64_t col) { sum.store_run(row, col); });
}

template <class T>
__global__ void scale_add_kernel(View<T> x, View<T> y, float x_scale, View<float> factor, View<T> addend,
                                 float addend_scale) {
  const float gain = factor ? x_scale * factor(0, 0) : x_scale;
  if (isnan(gain)) return;
  for_each_run(y.rows, y.cols, [&](int64_t row, int64_t col) {
    Run run = x.load(row, col);
    const Run other = addend ? addend.load(row, col) : Run{};
    each([&](int i) { run.at[i] = fmaf(run.at[i], gain, __fmul_rn(other.at[i], addend_scale)); });
    y.store(row, col, run);
  });
}

// A run is one word of codes, and touches at most two blocks.
template <class T>
__global__ void dequantize_nf4_kernel(View<int32_t> packed, View<T> y) {
  __shared__ float values[kNf4Values.size()];
  constexpr auto kValues = kNf4Values;
  float own = 0;
  each<kValues.size()>([&](int i) { own = threadIdx.x == i ? kValues[i] : own; });
  if (threadIdx.x < kValues.size()) values[threadIdx.x] = own;
  __syncthreads();
  for_each_run(y.rows, y.cols, [&](int64_t row, int64_t col) {
    const int32_t* words = &packed(row, 0);
    const uint32_t codes = words[nf4_first_code_word(y.cols) + col / kRun], place = words[0] + col;
    const int in_first = kNf4Block - place % kNf4Block;
    const float first = __int_as_float(words[1 + place / kNf4Block]);
    const float second = in_first < kRun ? __int_as_float(words[2 + place / kNf4Block]) : 0.0F;
    Run run;
    each([&](int i) { run.at[i] = values[codes >> 4 * i & 15] * (i < in_first ? first : second); });
    y.store(row, col, run);
  });
}

template <class T>
__global__ void activate_kernel(Activation activation, View<T> x, View<T> y) {
  for_each_run(y.rows, y.cols, [&](int64_t row, int64_t col) {
    Run run = x.load(row, col, y.cols - col);
    each([&](int i) { run.at[i] = activated(activation, run.at[i]); });
    if (x.cols > y.cols) {
      const Run up = x.load(row, y.cols + col);
      each([&](int i) { run.at[i] *= up.at[i]; });
    }
    y.store(row, col, run);
  });
}

template <class T>
__global__ void activate_backward_kernel(Activation activation, View<T> x, View<T> dy, View<T> dx) {
  for_each_run(dy.rows, dy.cols, [&](int64_t row, int64_t col) {
    const Run input = x.load(row, col, dy.cols - col);
    const Run gradient = dy.load(row, col);
    Run dinput;
    Run dup;
    each([&](int i) {
      const float gate = activation_gate(activation, input.at[i]);
      dinput.at[i] = __fmul_rn(gradient.at[i], activation_slope(activation, input.at[i], gate));
      dup.at[i] = __fmul_rn(gradient.at[i], __fmul_rn(input.at[i], gate));
    });
    if (x.cols > dy.cols) {
      const Run up = x.load(row, dy.cols + col);
      each([&](int i) { dinput.at[i] *= up.at[i]; });
      dx.store(row, dy.cols + col, dup);
    }
    dx.store(row, col, dinput, dy.cols - col);
  });
}

template <class T>
__global__ void rope_kernel(View<T> x, View<float> table, View<int32_t> positions, float sign) {
  const int64_t half = table.cols / 2;
  const int64_t heads = x.cols / table.cols;
  for_each_run(x.rows * heads, half, [&](int64_t token_head, int64_t pair) {
    const int64_t row = token_head / heads;
    const int64_t col = (token_head - row * heads) * table.cols + pair;
    const int64_t count = half - pair;
    const Run cosines = table.load(positions(row, 0), pair, count);
    const Run sines = table.load(positions(row, 0), half + pair, count);
    Run first = x.load(row, col, count);
    Run second = x.load(row, col + half, count);
    rotate(first, second, cosines, sines, sign);
    x.store(row, col, first, count);
    x.store(row, col + half, second, count);
  });
}

}  // namespace

void copy(const Queue& queue, const Tensor& from, const Tensor& to) {
  const int64_t blocks = blocks_for_runs(to.rows, to.cols);
  const auto between_fp32_and = [&]<class T>(T) {
    if (to.dtype == DType::fp32) {
      launch(queue, convert_kernel<T, float>, blocks, from, to);
    } else {
      launch(queue, convert_kernel<float, T>, blocks, from, to);
    }
  };
  from.dtype == DType::bf16 || to.dtype == DType::bf16 ? between_fp32_and(bf16{}) : between_fp32_and(fp16{});
}

void bias_dropout_add(const Queue& queue, const BiasDropoutAdd& call) {
  with_type(call.x.dtype, [&]<class T>(T) {
    launch(queue, bias_dropout_add_kernel<T>, blocks_for_runs(call.y.rows, call.y.cols), call);
  });
}

void scale_add(const Queue& queue, const ScaleAdd& call) {
  with_type(call.x.dtype, [&]<class T>(T) {
    launch(queue, scale_add_kernel<T>, blocks_for_runs(call.y.rows, call.y.cols), call.x, call.y,
           call.x_scale, call.factor, call.addend, call.addend_scale);
  });
}

void dequantize_nf4(const Queue& queue, const DequantizeNf4& call) {
  constexpr int kRunsPerThread = 8;  // They share the filling of the table.
  with_type(call.y.dtype, [&]<class T>(T) {
    launch(queue, dequantize_nf4_kernel<T>,
           ceil_div(blocks_for_runs(call.y.rows, call.y.cols), kRunsPerThread), call.packed, call.y);
  });
}

void activate(const Queue& queue, const Activate& call) {
  with_type(call.x.dtype, [&]<class T>(T) {
    launch(queue, activate_kernel<T>, blocks_for_runs(call.y.rows, call.y.cols), call.activation, call.x,
           call.y);
  });
}

void activate_backward(const Queue& queue, const ActivateBackward& call) {
  with_type(call.x.dtype, [&]<class T>(T) {
    launch(queue, activate_backward_kernel<T>, blocks_for_runs(call.dy.rows, call.dy.cols), call.activation,
           call.x, call.dy, call.dx);
  });
}

void rope(const Queue& queue, const Rope& call) {
  if (call.x.size() == 0) return;
  const int64_t blocks = blocks_for_runs(call.x.size() / call.table.cols, call.table.cols / 2);
  with_type(call.x.dtype, [&]<class T>(T) {
    launch(queue, rope_kernel<T>, blocks, call.x, call.table, call.positions, call.inverse ? -1.0F : 1.0F);
  });
}

}  // namespace weft::cuda
