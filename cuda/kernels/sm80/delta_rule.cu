// The gated delta rule. core/ops/delta_net.hpp has the formulas and their letters, and cpu/delta_rule.cpp
// those of the backward pass. Only the scan goes from chunk to chunk; the other kernels take all chunks at
// once.
#include "cuda/kernels/common/launchers.hpp"
#include "cuda/kernels/sm80/delta_gradients.cuh"
#include "cuda/kernels/sm80/delta_panels.cuh"

namespace weft::cuda {
namespace sm80::delta {
namespace {

constexpr int kMostKeyPanels = kMostDeltaKeyDim / kSide;

template <class T>
WEFT_DEVICE void fill_gates(Gates& gates, const Rule<T>& rule, int chunk, int head) {
  const int i = static_cast<int>(threadIdx.x);
  const int64_t token = int64_t{chunk} * kSide + i;
  if (i < kSide) {
    const bool exists = token < rule.q.rows;
    gates.first[i] = i - rule.positions[min(token, rule.q.rows - 1)] -
                     static_cast<int>(max(token + 1 - rule.q.rows, int64_t{0}));
    gates.delta[i] = exists && gates.first[i] < i ? rule.log_alpha(token, head).x : 0;
    gates.beta[i] = exists ? 1 / (1 + expf(-static_cast<float>(rule.b(token, head)))) : 0;
  }
  __syncthreads();
  if (i < kSide) {
    float sum = 0, low = 0;
    for (int j = max(gates.first[i], 0); j <= i; ++j) {  // Knuth's TwoSum.
      const float term = gates.delta[j], next = sum + term, taken = next - sum;
      low += (sum - (next - taken)) + (term - taken);
      sum = next;
    }
    gates.g[i] = sum;
    gates.g_low[i] = low;
    gates.gamma[i] = gates.first[i] < 0 ? expf(sum) : 0;
  }
  __syncthreads();
  if (i < kSide) gates.delta[i] = gates.decay(kSide - 1, i);
  __syncthreads();
}

// The gates, and (I + A)⁻¹, of which a thread finds a column by substitution.
template <class T>
__global__ void __launch_bounds__(kThreads) delta_prepare_kernel(const __grid_constant__ Rule<T> rule) {
  __shared__ Gates gates;
  const int chunk = blockIdx.x / rule.heads, head = blockIdx.x % rule.heads;
  fill_gates(gates, rule, chunk, head);
  rule.gates[blockIdx.x].copy(gates);
  Sums sums;
  multiply<kRightTransposed>(sums, rule.keys_of(rule.k, chunk, head), rule.keys_of(rule.k, chunk, head));
  for_elements(sums, [&](float& x, int row, int col) { x *= gates.beta[row] * gates.decay(row, col); });
  const Panel<float> a(0), inverse(1);
  a.replace(sums);
  if (const int col = static_cast<int>(threadIdx.x); col < kSide) {
    const int first = warp_index() * kWarpSize;  // All of the warp's columns are zero above it.
    for (int row = 0; row < kSide; ++row) {
      float sum = row == col ? 1 : 0;
      for (int j = max(first, gates.first[row]); gates.beta[row] != 0 && j < row; ++j)
        sum -= a(row, j) * inverse(j, col);
      inverse(row, col) = sum;
    }
  }
  __syncthreads();
  for_elements(sums, [&](float& x, int row, int col) { x = inverse(row, col); });
  rule.inverse(chunk, head).write(sums);
}

// A block carries 64 columns of a state, or of its gradient, through a run of chunks that no state enters.
// There is a block for every chunk, and those that begin no run have nothing to do. With X = K·state:
//   forward:   Y = U  = (I + A)⁻¹·β·(V − γ·X)         state ← γ[last]·state + Kᵀ·δ·Y
//   backward:  Y = dR = (I + A)⁻ᵀ·(Pᵀ·dout + δ·X)     state ← γ[last]·state − Kᵀ·β·γ·Y + Qᵀ·γ·dout
// In the backward pass `y` and `states` come with the terms in dout, and are overwritten.
template <class T, bool Backward>
__global__ void __launch_bounds__(kThreads)
    delta_scan_kernel(const __grid_constant__ Rule<T> rule, View<T> y, View<T> states, View<float> carried) {
  __shared__ Gates gates;
  const auto begins_run = [&](int chunk) {
    return chunk == 0 || chunk == rule.chunks || rule.positions[int64_t{chunk} * kSide] == 0;
  };
  int chunk = blockIdx.x / rule.heads;
  if (!begins_run(Backward ? chunk + 1 : chunk)) return;
  const int head = blockIdx.x % rule.heads, slice = blockIdx.y, key_panels = ceil_div(rule.key_dim, kSide);
  const Panel<T> staged(0), inverse(1);
  Sums state[kMostKeyPanels];
  const auto for_key_panels = [&](const auto& body) {
    each<kMostKeyPanels>([&](int panel) {
      if (panel < key_panels) body(panel);
    });
  };
  if (!Backward && carried)
    for_key_panels(
        [&](int panel) { state[panel] = rule.state_of(carried, 0, head).moved(panel, slice).read(); });
  for (;; chunk += Backward ? -1 : 1) {
    __syncthreads();
    inverse.load(rule.inverse(chunk, head));
#pragma unroll 1
    for (int panel = 0; panel < key_panels; ++panel)
      Panel<T>(2 + panel).load(rule.keys_of(rule.k, chunk, head).moved(0, panel));
    gates.copy(rule.gates[rule.index(chunk, head)]);
    arrive();
    const float fade = gates.gamma[kSide - 1];
    Sums x;
    for_key_panels([&](int panel) {
      staged.replace(state[panel]);
      multiply<kPlain>(x, Panel<T>(2 + panel), staged);
      const Window<T> saved = rule.state_of(states, chunk, head).moved(panel, slice);
      const Sums term = Backward ? saved.read() : Sums{};
      saved.write(state[panel]);
      state[panel].for_each([&](float& element, int i, int j) { element = fade * element + term.at[i][j]; });
    });
    const Sums given = rule.values_of(Backward ? y : rule.v, chunk, head).moved(0, slice).read();
    x.for_each([&](float& element, int i, int j) {
      const int row = row_of(i);
      element = Backward ? given.at[i][j] + gates.delta[row] * element
                         : gates.beta[row] * (given.at[i][j] - gates.gamma[row] * element);
    });
    staged.replace(x);
    x = {};
    multiply<Backward ? kLeftTransposed : kPlain>(x, inverse, staged);
    rule.values_of(y, chunk, head).moved(0, slice).write(x);
    for_elements(x, [&](float& element, int row, int) {
      element *= Backward ? -gates.beta[row] * gates.gamma[row] : gates.delta[row];
    });
    staged.replace(x);
    for_key_panels([&](int panel) { multiply<kLeftTransposed>(state[panel], Panel<T>(2 + panel), staged); });
    if (begins_run(Backward ? chunk : chunk + 1)) break;
  }
  if (!Backward && carried)
    for_key_panels(
        [&](int panel) { rule.state_of(carried, 0, head).moved(panel, slice).write(state[panel]); });
}

// Fills the gates, and puts P into a panel.
template <class T>
WEFT_DEVICE void start_chunk(const Rule<T>& rule, int chunk, int head, Gates& gates, Panel<T> p) {
  gates.copy(rule.gates[rule.index(chunk, head)]);
  Sums sums;
  multiply<kRightTransposed>(sums, rule.keys_of(rule.q, chunk, head), rule.keys_of(rule.k, chunk, head));
  for_elements(sums, [&](float& x, int row, int col) { x *= gates.decay(row, col); });
  p.put(sums);
}

template <class T>
__global__ void __launch_bounds__(kThreads)
    delta_output_kernel(const __grid_constant__ Rule<T> rule, View<T> out) {
  __shared__ Gates gates;
  const int chunk = blockIdx.x / rule.heads, head = blockIdx.x % rule.heads;
  const Panel<T> p(2);
  start_chunk(rule, chunk, head, gates, p);
  for (int slice = 0; slice * kSide < rule.value_dim; ++slice) {
    Sums sums;
    multiply<kPlain>(sums, rule.keys_of(rule.q, chunk, head),
                     rule.state_of(rule.states, chunk, head).moved(0, slice));
    for_elements(sums, [&](float& x, int row, int) { x *= gates.gamma[row]; });
    multiply<kPlain>(sums, p, rule.values_of(rule.u, chunk, head).moved(0, slice));
    rule.values_of(out, chunk, head).moved(0, slice).write(sums);
  }
}

// U once more, and the backward scan's terms in dout.
template <class T>
__global__ void __launch_bounds__(kThreads)
    delta_backward_terms_kernel(const __grid_constant__ Rule<T> rule,
                                const __grid_constant__ Gradients<T> gradients) {
  __shared__ Gates gates;
  const int chunk = blockIdx.x / rule.heads, head = blockIdx.x % rule.heads;
  const Panel<T> left(0), p(2), staged(3);
  const auto times_staged = [&]<Form Kind>(const Window<T>& from, const Window<T>& to) {
    __syncthreads();
    left.load(from);
    arrive();
    Sums sums;
    multiply<Kind>(sums, left, staged);
    to.write(sums);
  };
  start_chunk(rule, chunk, head, gates, p);
  for (int slice = 0; slice * kSide < rule.value_dim; ++slice) {
    const auto values = [&](const View<T>& x) { return rule.values_of(x, chunk, head).moved(0, slice); };
    Sums sums;
    multiply<kLeftTransposed>(sums, p, values(gradients.dout));
    values(gradients.dr).write(sums);

    sums = {};
    multiply<kPlain>(sums, rule.keys_of(rule.k, chunk, head),
                     rule.state_of(rule.states, chunk, head).moved(0, slice));
    const Sums v = values(rule.v).read();
    sums.for_each([&](float& x, int i, int j) {
      x = gates.beta[row_of(i)] * (v.at[i][j] - gates.gamma[row_of(i)] * x);
    });
    staged.put(sums);
    times_staged.template operator()<kPlain>(rule.inverse(chunk, head), values(rule.u));

    sums = values(gradients.dout).read();
    for_elements(sums, [&](float& x, int row, int) { x *= gates.gamma[row]; });
    staged.replace(sums);
    for (int panel = 0; panel * kSide < rule.key_dim; ++panel) {
      times_staged.template operator()<kLeftTransposed>(
          rule.keys_of(rule.q, chunk, head).moved(0, panel),
          rule.state_of(gradients.dstates, chunk, head).moved(panel, slice));
    }
  }
}

// A block takes a key head's value heads in turn, which fixes the order of the sums for dq and dk.
template <class T>
__global__ void __launch_bounds__(kThreads, 1)
    delta_backward_kernel(const __grid_constant__ Rule<T> rule,
                          const __grid_constant__ Gradients<T> gradients) {
  __shared__ Gates gates;
  __shared__ typename HeadGradients<T>::Dots dots;
  const int key_heads = rule.heads / rule.group, chunk = blockIdx.x / key_heads;
#pragma unroll 1
  for (int member = 0; member < rule.group; ++member) {
    const int head = blockIdx.x % key_heads * rule.group + member;
    __syncthreads();
    gates.copy(rule.gates[rule.index(chunk, head)]);
    if (const unsigned i = threadIdx.x; i < kSide)
      dots.values[i] = dots.keys[i] = dots.queries[i] = dots.next[i] = dots.states[i] = 0;
    __syncthreads();
    const HeadGradients<T> own(rule, gradients, chunk, head, gates, dots);
    own.through_triangles();
    own.through_states();
    own.through_gates();
  }
}

// A pass's workspace and launches.
template <class T>
class Pass {
 public:
  Pass(const Queue& queue, const DeltaRuleInputs& in, const Tensor& states) : queue_(queue), in_(in) {
    const int64_t count = in.chunks() * in.heads();
    rule = {.q = View<T>(in.q),
            .k = View<T>(in.k),
            .v = View<T>(in.v),
            .a = View<T>(in.a),
            .b = View<T>(in.b),
            .a_log = View<T>(in.a_log),
            .dt_bias = View<T>(in.dt_bias),
            .positions = in.positions.as<int32_t>(),
            .heads = in.heads(),
            .group = in.heads() / in.key_heads(),
            .key_dim = in.key_dim,
            .value_dim = in.value_dim,
            .chunks = static_cast<int>(in.chunks()),
            .gates = take(DType::fp32, count, DeltaRuleInputs::kGpuGateWords).template as<Gates>(),
            .inverses = View<T>(take(in.v.dtype, count * kSide, kSide)),
            .u = View<T>(take(in.v.dtype, in.v.rows, in.v.cols)),
            .states = View<T>(states)};
    launch_chunks(delta_prepare_kernel<T>, in.heads(), 2 * Panel<float>::kBytes);
  }

  Tensor take(DType dtype, int64_t rows, int64_t cols) {
    return workspace_.emplace_back(queue_.device.allocate(dtype, rows, cols, Purpose::workspace));
  }

  void launch_chunks(auto kernel, int heads, int shared_bytes, const auto&... arguments) const {
    launch(queue_, kernel, LaunchShape{dim3(in_.chunks() * heads), kThreads, shared_bytes}, rule,
           arguments...);
  }

  template <bool Backward>
  void scan(const View<T>& y, const View<T>& states, const Tensor& carried) const {
    const dim3 blocks(in_.chunks() * in_.heads(), ceil_div(in_.value_dim, kSide));
    launch(queue_, delta_scan_kernel<T, Backward>,
           LaunchShape{blocks, kThreads, (2 + ceil_div(in_.key_dim, kSide)) * Panel<T>::kBytes}, rule, y,
           states, carried);
  }

  Rule<T> rule;

 private:
  const Queue& queue_;
  const DeltaRuleInputs& in_;
  std::vector<Tensor> workspace_;
};

}  // namespace
}  // namespace sm80::delta

void delta_rule(const Queue& queue, const DeltaRule& call) {
  using namespace sm80::delta;
  if (call.in.v.size() == 0) return;
  with_type(call.in.v.dtype, [&]<class T>(T) {
    const Pass<T> pass(queue, call.in, call.states);
    pass.template scan<false>(pass.rule.u, pass.rule.states, call.state);
    pass.launch_chunks(delta_output_kernel<T>, call.in.heads(), 3 * Panel<T>::kBytes, call.out);
  });
}

void delta_rule_backward(const Queue& queue, const DeltaRuleBackward& call) {
  using namespace sm80::delta;
  if (call.in.v.size() == 0) return;
  with_type(call.in.v.dtype, [&]<class T>(T) {
    Pass<T> pass(queue, call.in, call.states);
    const auto like = [&](const Tensor& x, DType dtype) { return pass.take(dtype, x.rows, x.cols); };
    const Tensor dq = like(call.dq, DType::fp32), dk = like(call.dk, DType::fp32);
    const Gradients<T> gradients{.dout = View<T>(call.dout),
                                 .dv = View<T>(call.dv),
                                 .da = View<T>(call.da),
                                 .db = View<T>(call.db),
                                 .dr = View<T>(like(call.dv, call.dv.dtype)),
                                 .dstates = View<T>(like(call.states, call.dv.dtype)),
                                 .dq = View<float>(dq),
                                 .dk = View<float>(dk),
                                 .terms = View<float>(call.terms)};
    pass.launch_chunks(delta_backward_terms_kernel<T>, call.in.heads(), 4 * Panel<T>::kBytes, gradients);
    pass.template scan<true>(gradients.dr, gradients.dstates, {});
    pass.launch_chunks(delta_backward_kernel<T>, call.in.key_heads(), HeadGradients<T>::kSharedBytes,
                       gradients);
    queue.device.copy(dq, call.dq);
    queue.device.copy(dk, call.dk);
  });
}

}  // namespace weft::cuda
