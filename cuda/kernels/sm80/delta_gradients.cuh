// The delta rule's backward pass within one chunk. cpu/delta_rule.cpp has the formulas.
#pragma once

#include "cuda/kernels/sm80/delta_panels.cuh"

namespace weft::cuda::sm80::delta {

template <class T>
struct Gradients {
  View<T> dout, dv, da, db;
  View<T> dr, dstates;
  View<float> dq, dk, terms;
};

// Adds the dot product of each row of a and b to that row's element of `dots`, in shared memory.
WEFT_DEVICE void add_row_dots(float* dots, const Sums& a, const Sums& b) {
  each<Sums::kLaneRows>([&](int i) {
    float sum = 0;
    each<Sums::kLaneCols>([&](int j) { sum += a.at[i][j] * b.at[i][j]; });
    sum = warp_sum<Sums::kLanesPerRow>(sum);
    if (Sums::col(0) == 0) dots[row_of(i)] += sum;
  });
}

// One value head's gradients in a chunk, once the scan has left dR and dS.
template <class T>
class HeadGradients {
 public:
  static constexpr int kSharedBytes = 4 * Panel<T>::kBytes + Panel<float>::kBytes;

  // For each row: dR·V + the sum of dA∘D∘K·Kᵀ; dR·K·S; dout·Q·S; U·K·dS; and a part of the sum of S∘dS.
  struct Dots {
    float values[kSide], keys[kSide], queries[kSide], next[kSide], states[kSide];
    float dg[kSide];
  };

  WEFT_DEVICE HeadGradients(const Rule<T>& rule, const Gradients<T>& gradients, int chunk, int head,
                            const Gates& gates, Dots& dots)
      : rule_(rule), gradients_(gradients), chunk_(chunk), head_(head), gates_(gates), dots_(dots) {}

  WEFT_DEVICE void through_triangles() const {
    for (int slice = 0; slice * kSide < rule_.value_dim; ++slice) {
      Sums dr = values(gradients_.dr).moved(0, slice).read();
      add_row_dots(dots_.values, dr, values(rule_.v).moved(0, slice).read());
      for_elements(dr, [&](float& x, int row, int) { x *= gates_.beta[row]; });
      values(gradients_.dv).moved(0, slice).write(dr);
    }
    // A triangle's gradient times D, and the triangle before its decay.
    const auto triangle = [&](const View<T>& upstream, const View<T>& left, Sums& gradient, Sums& product) {
      multiply<kRightTransposed>(gradient, values(upstream), values(rule_.u));
      for_elements(gradient, [&](float& x, int row, int col) { x *= gates_.decay(row, col); });
      multiply<kRightTransposed>(product, keys(left), keys(rule_.k));
    };
    Sums dqk, qk;
    triangle(gradients_.dout, rule_.q, dqk, qk);
    dqk_.put(dqk);
    qk.for_each([&](float& x, int i, int j) { x *= dqk.at[i][j]; });
    decay_terms_.put(qk);
    Sums dkk, kk;
    triangle(gradients_.dr, rule_.k, dkk, kk);
    for_elements(dkk, [&](float& x, int row, int col) { x = col < row ? -x : 0; });
    add_row_dots(dots_.values, dkk, kk);
    for_elements(dkk, [&](float& x, int row, int) { x *= gates_.beta[row]; });
    dkk_.put(dkk);
    kk.for_each([&](float& x, int i, int j) { decay_terms_(row_of(i), Sums::col(j)) += x * dkk.at[i][j]; });
  }

  WEFT_DEVICE void through_states() const {
#pragma unroll 1
    for (int panel = 0; panel * kSide < rule_.key_dim; ++panel) {
      const Window<T> q = keys(rule_.q).moved(0, panel), k = keys(rule_.k).moved(0, panel);
      const Window<T> state = rule_.state_of(rule_.states, chunk_, head_).moved(panel, 0);
      const Window<T> dstate = rule_.state_of(gradients_.dstates, chunk_, head_).moved(panel, 0);
      Sums sum;
      const auto add_term = [&](const View<T>& left, const Window<T>& right, const Window<T>& partner,
                                float* dots, const auto& factor) {
        Sums term;
        multiply<kRightTransposed>(term, values(left), right);
        add_row_dots(dots, term, partner.read());
        sum.for_each([&](float& x, int i, int j) { x += factor(row_of(i)) * term.at[i][j]; });
      };
      const auto finish = [&](const View<float>& total) {
        const Window<float> window{
            columns(total, int64_t{head_ / rule_.group} * rule_.key_dim, rule_.key_dim), q.row, q.col};
        const Sums earlier = head_ % rule_.group > 0 ? window.read() : Sums{};
        sum.for_each([&](float& x, int i, int j) { x += earlier.at[i][j]; });
        window.write(sum);
        sum = {};
      };
      add_term(gradients_.dout, state, q, dots_.queries, [&](int row) { return gates_.gamma[row]; });
      multiply<kPlain>(sum, dqk_, k);
      finish(gradients_.dq);
      add_term(gradients_.dr, state, k, dots_.keys,
               [&](int row) { return -gates_.beta[row] * gates_.gamma[row]; });
      add_term(rule_.u, dstate, k, dots_.next, [&](int row) { return gates_.delta[row]; });
      multiply<kLeftTransposed>(sum, dqk_, q);
      multiply<kPlain>(sum, dkk_, k);
      multiply<kLeftTransposed>(sum, dkk_, Panel<T>(1));
      finish(gradients_.dk);
      for (int slice = 0; slice * kSide < rule_.value_dim; ++slice)
        add_row_dots(dots_.states, state.moved(0, slice).read(), dstate.moved(0, slice).read());
    }
  }

  WEFT_DEVICE void through_gates() const {
    const int i = static_cast<int>(threadIdx.x);
    __syncthreads();
    if (i < kSide) {
      float dg = gates_.gamma[i] * (dots_.queries[i] - gates_.beta[i] * dots_.keys[i]);
      for (int j = 0; j < kSide; ++j) dg += j < i ? decay_terms_(i, j) : j > i ? -decay_terms_(j, i) : 0;
      dots_.dg[i] = dg;
    }
    __syncthreads();
    const int64_t token = int64_t{chunk_} * kSide + i;
    if (i >= kSide || token >= rule_.q.rows) return;
    // Log α is in the g of the document's later tokens, in the δ of the earlier ones, and in γ[last].
    float dlog_alpha = 0;
    for (int j = max(0, gates_.first[i]);
         gates_.first[i] < i && j < kSide && gates_.first[j] == gates_.first[i]; ++j)
      dlog_alpha +=
          (j < i ? gates_.delta[j] * dots_.next[j] : dots_.dg[j]) + gates_.gamma[kSide - 1] * dots_.states[j];
    const float2 log_alpha = rule_.log_alpha(token, head_);
    const float beta = gates_.beta[i];
    gradients_.da(token, head_) = from_float<T>(dlog_alpha * log_alpha.y);
    gradients_.db(token, head_) =
        from_float<T>((dots_.values[i] - gates_.gamma[i] * dots_.keys[i]) * beta * (1 - beta));
    gradients_.terms(token, head_) = dlog_alpha * log_alpha.x;
    gradients_.terms(token, rule_.heads + head_) = dlog_alpha * log_alpha.y;
  }

 private:
  WEFT_DEVICE Window<T> values(const View<T>& x) const { return rule_.values_of(x, chunk_, head_); }
  WEFT_DEVICE Window<T> keys(const View<T>& x) const { return rule_.keys_of(x, chunk_, head_); }

  const Rule<T>& rule_;
  const Gradients<T>& gradients_;
  int chunk_, head_;
  const Gates& gates_;
  Dots& dots_;
  Panel<T> dqk_{2}, dkk_{3};
  Panel<float> decay_terms_{4 * Panel<T>::kBytes / Panel<float>::kBytes};
};

}  // namespace weft::cuda::sm80::delta
