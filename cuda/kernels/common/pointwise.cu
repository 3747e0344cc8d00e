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

// The two factors of `Activation::clamped_swiglu`, and their slopes. A NaN passes through.
struct ClampedSwiglu {
  float gate, gate_slope, up, up_slope;

  WEFT_DEVICE ClampedSwiglu(float raw_gate, float raw_up) {
    const bool gate_clamped = raw_gate > kSwigluLimit, up_clamped = fabsf(raw_up) > kSwigluLimit;
    const float x = gate_clamped ? kSwigluLimit : raw_gate, share = logistic(kSwigluAlpha * x);
    gate = x * share;
    gate_slope = gate_clamped ? 0 : fmaf(kSwigluAlpha * gate, 1 - share, share);
    up = 1 + (up_clamped ? copysignf(kSwigluLimit, raw_up) : raw_up);
    up_slope = up_clamped ? 0 : 1;
  }
};

// Without a dy it is the forward pass.
template <class T>
__global__ void clamped_swiglu_kernel(View<T> x, View<T> dy, View<T> result) {
  const int64_t width = x.cols / 2;
  for_each_run(x.rows, width, [&](int64_t row, int64_t col) {
    Run gate = x.load(row, col, width - col), up = x.load(row, width + col);
    const Run gradient = dy ? dy.load(row, col) : Run{};
    each([&](int i) {
      const ClampedSwiglu f(gate.at[i], up.at[i]);
      gate.at[i] = dy ? gradient.at[i] * f.gate_slope * f.up : f.gate * f.up;
      up.at[i] = gradient.at[i] * f.gate * f.up_slope;
    });
    result.store(row, col, gate, width - col);
    if (dy) result.store(row, width + col, up);
  });
}

template <class T>
__global__ void copy_heads_kernel(View<T> from, View<T> to, int64_t heads, int64_t width, int64_t from_step,
                                  int64_t to_step) {
  const int64_t written = to_step > 0 ? heads : 1;
  for_each_run(to.rows * written, width, [&](int64_t token_head, int64_t col) {
    const int64_t row = token_head / written, head = token_head - row * written;
    Run run = from.load(row, head * from_step + col, width - col);
    for (int64_t other = written; other < heads; ++other) {
      const Run term = from.load(row, other * from_step + col, width - col);
      each([&](int i) { run.at[i] += term.at[i]; });
    }
    to.store(row, head * to_step + col, run, width - col);
  });
}

template <class T>
__global__ void rope_kernel(View<T> x, View<float> table, View<int32_t> positions, float sign, int64_t heads,
                            int64_t head_step, bool interleaved) {
  const int64_t half = table.cols / 2;
  for_each_run(x.rows * heads, half, [&](int64_t token_head, int64_t pair) {
    const int64_t row = token_head / heads, head = (token_head - row * heads) * head_step,
                  count = half - pair;
    const Run cosines = table.load(positions(row, 0), pair, count);
    const Run sines = table.load(positions(row, 0), half + pair, count);
    // Eight pairs lie in two runs either way.
    const int64_t cols[2]{head + (interleaved ? 2 * pair : pair),
                          head + (interleaved ? 2 * pair + kRun : half + pair)};
    const int64_t counts[2]{interleaved ? 2 * count : count, interleaved ? 2 * count - kRun : count};
    Run runs[2]{x.load(row, cols[0], counts[0]), x.load(row, cols[1], counts[1])};
    Run first = runs[0], second = runs[1];
    if (interleaved)
      each([&](int i) {
        first.at[i] = runs[i / 4].at[i % 4 * 2], second.at[i] = runs[i / 4].at[i % 4 * 2 + 1];
      });
    rotate(first, second, cosines, sines, sign);
    runs[0] = first, runs[1] = second;
    if (interleaved)
      each([&](int i) {
        runs[i / 4].at[i % 4 * 2] = first.at[i], runs[i / 4].at[i % 4 * 2 + 1] = second.at[i];
      });
    each<2>([&](int i) { x.store(row, cols[i], runs[i], counts[i]); });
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
    if (call.activation == Activation::clamped_swiglu)
      return launch(queue, clamped_swiglu_kernel<T>, blocks_for_runs(call.y.rows, call.y.cols), call.x,
                    Tensor{}, call.y);
    launch(queue, activate_kernel<T>, blocks_for_runs(call.y.rows, call.y.cols), call.activation, call.x,
           call.y);
  });
}

void activate_backward(const Queue& queue, const ActivateBackward& call) {
  with_type(call.x.dtype, [&]<class T>(T) {
    if (call.activation == Activation::clamped_swiglu)
      return launch(queue, clamped_swiglu_kernel<T>, blocks_for_runs(call.dy.rows, call.dy.cols), call.x,
                    call.dy, call.dx);
    launch(queue, activate_backward_kernel<T>, blocks_for_runs(call.dy.rows, call.dy.cols), call.activation,
           call.x, call.dy, call.dx);
  });
}

void copy_heads(const Queue& queue, const CopyHeads& call) {
  with_type(call.to.dtype, [&]<class T>(T) {
    launch(queue, copy_heads_kernel<T>,
           blocks_for_runs(call.to.rows * (call.to_step > 0 ? call.heads : 1), call.width), call.from,
           call.to, call.heads, call.width, call.from_step, call.to_step);
  });
}

void rope(const Queue& queue, const Rope& call) {
  if (call.x.size() == 0) return;
  const int64_t blocks = blocks_for_runs(call.x.rows * call.heads(), call.table.cols / 2);
  with_type(call.x.dtype, [&]<class T>(T) {
    launch(queue, rope_kernel<T>, blocks, call.x, call.table, call.positions, call.inverse ? -1.0F : 1.0F,
           call.heads(), call.head_step(), call.interleaved);
  });
}

}  // namespace weft::cuda
