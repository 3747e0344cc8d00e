// Kernels that gate or bound their input: gates, soft caps, and attention's sinks.
#include "cuda/kernels/common/activation.cuh"
#include "cuda/kernels/common/grid.cuh"

namespace weft::cuda {
namespace {

// A gate's function as a kernel argument.
struct GateFunction {
  bool is_sigmoid;
  Activation activation;

  explicit GateFunction(std::optional<Activation> given)
      : is_sigmoid(!given), activation(given.value_or(Activation::silu)) {}

  // Its value and its slope.
  WEFT_DEVICE float2 operator()(float x) const {
    const float share = activation_gate(activation, x);
    return is_sigmoid ? float2{share, share * (1 - share)}
                      : float2{x * share, activation_slope(activation, x, share)};
  }
};

template <class T>
WEFT_DEVICE Run gate_run(const View<T>& gate, int64_t row, int64_t col) {
  if (gate.cols > 1) return gate.load(row, col);
  Run run;
  each([&](int i) { run.at[i] = static_cast<float>(gate(row, 0)); });
  return run;
}

template <class T>
__global__ void gate_kernel(GateFunction f, View<T> x, View<T> gate, View<T> y) {
  for_each_run(x.rows, x.cols, [&](int64_t row, int64_t col) {
    Run run = x.load(row, col);
    const Run gates = gate_run(gate, row, col);
    each([&](int i) { run.at[i] *= f(gates.at[i]).x; });
    y.store(row, col, run);
  });
}

template <class T>
__global__ void gate_backward_kernel(GateFunction f, View<T> x, View<T> gate, View<T> dy, View<T> dx,
                                     View<T> dgate) {
  for_each_warp_row(x.rows, [&](int64_t row) {
    float sum = 0;
    for (int64_t col = lane_index() * kRun; col < x.cols; col += kWarpSize * kRun) {
      Run terms = x.load(row, col), gradient = dy.load(row, col);
      const Run gates = gate_run(gate, row, col);
      each([&](int i) {
        const float2 at = f(gates.at[i]);
        sum += terms.at[i] *= gradient.at[i] * at.y;
        gradient.at[i] *= at.x;
      });
      dx.store(row, col, gradient);
      if (gate.cols > 1) dgate.store(row, col, terms);
    }
    sum = warp_sum(sum);
    if (gate.cols == 1 && lane_index() == 0) dgate(row, 0) = from_float<T>(sum);
  });
}

template <class T>
__global__ void soft_cap_kernel(View<T> x, View<T> y, float cap, float inverse) {
  for_each_run(x.rows, x.cols, [&](int64_t row, int64_t col) {
    Run run = x.load(row, col);
    each([&](int i) { run.at[i] = cap * tanhf(run.at[i] * inverse); });
    y.store(row, col, run);
  });
}

template <class T>
__global__ void soft_cap_backward_kernel(View<T> y, View<T> gradient, float inverse) {
  for_each_run(y.rows, y.cols, [&](int64_t row, int64_t col) {
    const Run capped = y.load(row, col);
    Run run = gradient.load(row, col);
    each([&](int i) {
      const float share = capped.at[i] * inverse;
      run.at[i] *= fmaf(-share, share, 1);
    });
    gradient.store(row, col, run);
  });
}

template <class T>
__global__ void share_with_sinks_kernel(View<T> sinks, View<T> out, const float* lse, int64_t width) {
  for_each_run(out.rows * sinks.cols, width, [&](int64_t token_head, int64_t col) {
    const int64_t row = token_head / sinks.cols, head = token_head - row * sinks.cols;
    const float share = 1 / (1 + expf(static_cast<float>(sinks(0, head)) - lse[token_head]));
    Run run = out.load(row, head * width + col, width - col);
    each([&](int i) { run.at[i] *= share; });
    out.store(row, head * width + col, run, width - col);
  });
}

// With a delta it makes the terms of the gradient, and without one the new lse.
template <class T>
__global__ void sink_statistics_kernel(View<T> sinks, View<float> lse, View<float> delta,
                                       View<float> result) {
  for_each_run(lse.rows, lse.cols, [&](int64_t row, int64_t col) {
    const Run sink = sinks.load(0, col), deltas = delta ? delta.load(row, col) : Run{};
    Run run = lse.load(row, col);
    each([&](int i) {
      const float gap = sink.at[i] - run.at[i];
      run.at[i] =
          delta ? -expf(gap) * deltas.at[i] : fmaxf(run.at[i], sink.at[i]) + log1pf(expf(-fabsf(gap)));
    });
    result.store(row, col, run);
  });
}

}  // namespace

void gate(const Queue& queue, const Gate& call) {
  with_type(call.x.dtype, [&]<class T>(T) {
    launch(queue, gate_kernel<T>, blocks_for_runs(call.x.rows, call.x.cols), call.activation, call.x,
           call.gate, call.y);
  });
}

void gate_backward(const Queue& queue, const GateBackward& call) {
  with_type(call.x.dtype, [&]<class T>(T) {
    launch(queue, gate_backward_kernel<T>, ceil_div(call.x.rows, kBlockWarps), call.activation, call.x,
           call.gate, call.dy, call.dx, call.dgate);
  });
}

void soft_cap(const Queue& queue, const SoftCap& call) {
  with_type(call.x.dtype, [&]<class T>(T) {
    launch(queue, soft_cap_kernel<T>, blocks_for_runs(call.x.rows, call.x.cols), call.x, call.y, call.cap,
           1 / call.cap);
  });
}

void soft_cap_backward(const Queue& queue, const SoftCapBackward& call) {
  with_type(call.y.dtype, [&]<class T>(T) {
    launch(queue, soft_cap_backward_kernel<T>, blocks_for_runs(call.y.rows, call.y.cols), call.y,
           call.gradient, 1 / call.cap);
  });
}

void join_sinks(const Queue& queue, const JoinSinks& call) {
  if (call.lse.size() == 0) return;
  const int64_t width = call.out.cols / call.lse.cols;
  with_type(call.out.dtype, [&]<class T>(T) {
    launch(queue, share_with_sinks_kernel<T>, blocks_for_runs(call.lse.size(), width), call.sinks, call.out,
           call.lse.as<float>(), width);
    launch(queue, sink_statistics_kernel<T>, blocks_for_runs(call.lse.rows, call.lse.cols), call.sinks,
           call.lse, Tensor{}, call.lse);
  });
}

void sinks_backward(const Queue& queue, const SinksBackward& call) {
  with_type(call.sinks.dtype, [&]<class T>(T) {
    launch(queue, sink_statistics_kernel<T>, blocks_for_runs(call.lse.rows, call.lse.cols), call.sinks,
           call.lse, call.delta, call.terms);
  });
}

}  // namespace weft::cuda
