// The gated delta rule, a chunk at a time. core/ops/delta_net.hpp has the formulas and their letters.
//
// A task is one key head, with its value heads, over a run of chunks that no state enters.
#include <algorithm>
#include <array>
#include <cmath>
#include <utility>
#include <vector>

#include "cpu/dispatch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/delta_rule.cpp"
#include <hwy/foreach_target.h>

#include "cpu/math-inl.hpp"
#include "cpu/tile-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kChunk = kDeltaChunk;

// fp32 in a task's scratch space. Rows are used in whole vectors, and are zero after their last column.
struct Matrix {
  float* data = nullptr;
  int64_t stride = 0;

  float* operator[](int64_t row) const { return data + row * stride; }
};

// The left operand of a GEMM.
struct Left {
  const float* data;
  int64_t row_step, depth_step;

  Left(Matrix x, bool is_transposed = false)
      : data(x.data), row_step(is_transposed ? 1 : x.stride), depth_step(is_transposed ? x.stride : 1) {}
};

Left transposed(Matrix x) { return {x, true}; }

// c[rows] = a[rows, depth]·b[depth], plus c[rows] if it `adds`.
void multiply(Matrix c, Left a, Matrix b, Range rows, int64_t cols, Range depth, bool adds) {
  for (int64_t col = 0; col < cols; col += kTileCols) {
    for (int64_t row = rows.begin; row < rows.end; row += kTileRows) {
      multiply_tile({.a = a.data + row * a.row_step + depth.begin * a.depth_step,
                     .a_row_step = a.row_step,
                     .a_depth_step = a.depth_step,
                     .b = b[depth.begin] + col,
                     .b_stride = b.stride,
                     .depth = depth.size(),
                     .c = c[row] + col,
                     .c_stride = c.stride,
                     .addend = adds ? c[row] + col : nullptr,
                     .addend_stride = c.stride},
                    std::min(kTileRows, rows.end - row), std::min(kTileCols, cols - col));
    }
  }
}

HWY_INLINE void for_vectors(int64_t cols, const auto& body) {
  for (int64_t col = 0; col < cols; col += kLanes) body(col);
}

HWY_INLINE void scale_row(float* x, float factor, int64_t cols) {
  for_vectors(cols, [&](int64_t col) WEFT_INLINE { store(hn::Mul(load(x + col), splat(factor)), x + col); });
}

HWY_INLINE void add_multiple(float* sum, float factor, const float* x, int64_t cols) {
  for_vectors(cols, [&](int64_t col) WEFT_INLINE {
    store(hn::MulAdd(splat(factor), load(x + col), load(sum + col)), sum + col);
  });
}

HWY_INLINE float dot(const float* a, const float* b, int64_t cols) {
  Floats sum = splat(0);
  for_vectors(cols, [&](int64_t col) WEFT_INLINE { sum = hn::MulAdd(load(a + col), load(b + col), sum); });
  return sum_of(sum);
}

// x ← (I − minus_a)⁻¹·x by substitution, or the same with its transpose. Rows of other strips take a GEMM.
void solve(Matrix minus_a, Matrix x, int64_t rows, int64_t cols, bool is_transposed) {
  for (int64_t done = 0; done < rows; done += kTileRows) {
    const int64_t height = std::min(kTileRows, rows - done);
    const Range strip = Range{0, height}.shifted(is_transposed ? rows - done - height : done);
    multiply(x, {minus_a, is_transposed}, x, strip, cols,
             is_transposed ? Range{strip.end, rows} : Range{0, done}, true);
    for (int64_t i = 1; i < height; ++i) {
      for (int64_t j = 0; j < i; ++j) {
        const int64_t to = is_transposed ? strip.end - 1 - i : strip.begin + i,
                      from = is_transposed ? strip.end - 1 - j : strip.begin + j;
        add_multiple(x[to], is_transposed ? minus_a[from][to] : minus_a[to][from], x[from], cols);
      }
    }
  }
}

float scalar_at(const Tensor& x, int64_t row, int64_t col) {
  float value = 0;
  widen(Row(x, row, col).data(), x.dtype, &value, 1);
  return value;
}

float logistic(float x) { return 1 / (1 + std::exp(-x)); }

// What both passes compute of a chunk. With no memory it only counts the floats that it needs.
class Chunk {
 public:
  Chunk(const DeltaRuleInputs& inputs, int64_t its_key_head, float* memory)
      : in(inputs),
        dk(in.key_dim),
        dv(in.value_dim),
        group(in.heads() / in.key_heads()),
        key_head(its_key_head),
        memory_(memory) {}

  int64_t floats() const { return used_; }

 protected:
  Matrix carve(int64_t rows, int64_t cols) {
    const int64_t stride = round_up(cols, kLanes), first = std::exchange(used_, used_ + rows * stride);
    return {memory_ != nullptr ? memory_ + first : nullptr, stride};
  }

  Box box_of(int64_t head, int64_t dim) const { return {tokens, Range{0, dim}.shifted(head * dim)}; }
  Box state_box(int64_t index) const { return {Range{0, dk}.shifted(index * dk), {0, dv}}; }

  static void write(Matrix from, const Tensor& to, const Box& box) {
    for (int64_t i = 0; i < box.rows.size(); ++i)
      copy_row(Row(from[i]), Row(to, box.rows.begin + i, box.cols.begin), box.cols.size());
  }

  // to = the transpose of from [rows, cols], of which the rows up to a whole vector are cleared.
  static void flip(Matrix from, int64_t rows, int64_t cols, Matrix to) {
    std::fill(from[rows], from[round_up(rows, kLanes)], 0.0F);
    transpose(from.data, from.stride, round_up(rows, kLanes), cols, to.data, to.stride);
  }

  void start(int64_t chunk) {
    tokens = Range{0, kChunk}.shifted(chunk * kChunk).overlap({0, in.q.rows});
    count = tokens.size();
    all = {0, count};
    widen_box(in.q, box_of(key_head, dk), q.data, q.stride);
    widen_box(in.k, box_of(key_head, dk), k.data, k.stride);
    flip(k, count, dk, k_columns_);
    multiply(qk, q, k_columns_, all, count, {0, dk}, false);
    multiply(kk, k, k_columns_, all, count, {0, dk}, false);
  }

  // Fills the gates, D, P, −A, K·S and U.
  void start_head(int64_t head, Matrix state) {
    fill_gates(head);
    for (int64_t i = 0; i < count; ++i) {
      const Floats row = splat(static_cast<float>(i)), first = splat(static_cast<float>(i - position(i)));
      for_vectors(count, [&](int64_t j) WEFT_INLINE {
        const Floats col = hn::Iota(kF32, static_cast<float>(j));
        const Floats span =
            hn::Add(hn::Sub(splat(g_[i]), load(&g_[j])), hn::Sub(splat(g_low_[i]), load(&g_low_[j])));
        const Floats power = exponential(hn::Min(span, splat(0)));
        const Floats own = hn::IfThenElseZero(hn::And(hn::Le(first, col), hn::Le(col, row)), power);
        store(own, decay[i] + j);
        store(hn::Mul(own, load(qk[i] + j)), p[i] + j);
        store(hn::Mul(hn::Mul(own, load(kk[i] + j)), splat(-beta[i])), minus_a[i] + j);
      });
    }
    multiply(ks, k, state, all, dv, {0, dk}, false);
    widen_box(in.v, box_of(head, dv), u.data, u.stride);
    for (int64_t i = 0; i < count; ++i) {
      add_multiple(u[i], -gamma[i], ks[i], dv);
      scale_row(u[i], beta[i], dv);
    }
    solve(minus_a, u, count, dv, false);
  }

  int64_t position(int64_t i) const { return in.positions.as<int32_t>()[tokens.begin + i]; }
  float delta(int64_t i) const { return decay[count - 1][i]; }

  const DeltaRuleInputs& in;
  int64_t dk, dv, group, key_head;

 private:
  void fill_gates(int64_t head) {
    const float rate = -std::exp(scalar_at(in.a_log, 0, head)), bias = scalar_at(in.dt_bias, 0, head);
    double sum = 0;
    for (int64_t i = 0; i < count; ++i) {
      const float step = scalar_at(in.a, tokens.begin + i, head) + bias;
      log_alpha[i] = rate * (std::max(step, 0.0F) + std::log1p(std::exp(-std::abs(step))));
      slope[i] = rate * logistic(step);
      sum = position(i) == 0 ? 0 : sum + log_alpha[i];
      g_[i] = static_cast<float>(sum);
      g_low_[i] = static_cast<float>(sum - g_[i]);
      gamma[i] = position(i) > i ? std::exp(g_[i]) : 0;
      beta[i] = logistic(scalar_at(in.b, tokens.begin + i, head));
    }
  }

  float* memory_;
  int64_t used_ = 0;
  Matrix k_columns_ = carve(dk, kChunk);
  // g reaches thousands, and a decay needs its differences to full precision, so it has a low part.
  std::array<float, kChunk> g_{}, g_low_{};

 protected:
  Range tokens, all;
  int64_t count = 0;
  Matrix q = carve(kChunk, dk), k = carve(kChunk, dk), ks = carve(kChunk, dv), u = carve(kChunk, dv);
  Matrix qk = carve(kChunk, kChunk), kk = carve(kChunk, kChunk), decay = carve(kChunk, kChunk);
  Matrix p = carve(kChunk, kChunk), minus_a = carve(kChunk, kChunk);
  std::array<float, kChunk> beta{}, gamma{}, log_alpha{}, slope{};  // The last is log α's, in a.
};

class Forward : public Chunk {
 public:
  using Chunk::Chunk;

  void run(const DeltaRule& call, Range chunks) {
    const Box carried{Range{0, group * dk}.shifted(key_head * group * dk), {0, dv}};
    std::fill(states_[0], states_[group * dk], 0.0F);
    if (call.state) widen_box(call.state, carried, states_.data, states_.stride);
    for (int64_t chunk = chunks.begin; chunk < chunks.end; ++chunk) {
      start(chunk);
      for (int64_t member = 0; member < group; ++member)
        advance(call, chunk, key_head * group + member, {states_[member * dk], states_.stride});
    }
    if (call.state) write(states_, call.state, carried);
  }

 private:
  void advance(const DeltaRule& call, int64_t chunk, int64_t head, Matrix state) {
    write(state, call.states, state_box(chunk * in.heads() + head));
    start_head(head, state);
    multiply(out_, q, state, all, dv, {0, dk}, false);
    for (int64_t i = 0; i < count; ++i) scale_row(out_[i], gamma[i], dv);
    multiply(out_, p, u, all, dv, all, true);
    write(out_, call.out, box_of(head, dv));
    for (int64_t i = 0; i < count; ++i) scale_row(u[i], delta(i), dv);
    scale_row(state.data, gamma[count - 1], dk * state.stride);
    multiply(state, transposed(k), u, {0, dk}, dv, all, true);
  }

  Matrix states_ = carve(group * dk, dv), out_ = carve(kChunk, dv);
};

// With dS the gradient of the next state, and R the right-hand side of U:
//   dR = (I + A)⁻ᵀ·(Pᵀ·dout + δ·K·dS)     dP = dout·Uᵀ     dA = −dR·Uᵀ
// Whatever has a factor exp(g[i] − g[j]) adds itself times its gradient to dg[i], and takes that from dg[j].
class Backward : public Chunk {
 public:
  using Chunk::Chunk;

  void run(const DeltaRuleBackward& call, Range chunks) {
    std::fill(dstates_[0], dstates_[group * state_rows_], 0.0F);
    for (int64_t chunk = chunks.end; chunk-- > chunks.begin;) {
      start(chunk);
      for (const Matrix sum : {dq_, dk_, dqk_, dkk_}) std::fill(sum[0], sum[count], 0.0F);
      for (int64_t member = 0; member < group; ++member) {
        const int64_t head = key_head * group + member;
        const Matrix dstate{dstates_[member * state_rows_], dstates_.stride};
        widen_box(call.states, state_box(chunk * in.heads() + head), state_.data, state_.stride);
        start_head(head, state_);
        through_values(call, head, dstate);
        through_triangles();
        through_states(dstate);
        through_gates(call, head);
      }
      multiply(dq_, dqk_, k, all, dk, all, true);
      multiply(dk_, transposed(dqk_), q, all, dk, all, true);
      for (const bool is_transposed : {false, true})
        multiply(dk_, {dkk_, is_transposed}, k, all, dk, all, true);
      write(dq_, call.dq, box_of(key_head, dk));
      write(dk_, call.dk, box_of(key_head, dk));
    }
  }

 private:
  void through_values(const DeltaRuleBackward& call, int64_t head, Matrix dstate) {
    widen_box(call.dout, box_of(head, dv), dout_.data, dout_.stride);
    multiply(dr_, k, dstate, all, dv, {0, dk}, false);
    dg_.fill(0);
    for (int64_t i = 0; i < count; ++i) {
      scale_row(dr_[i], delta(i), dv);
      const float term = i + 1 < count ? dot(dr_[i], u[i], dv) : 0;
      dg_[i] -= term;
      dg_[count - 1] += term;
    }
    multiply(dr_, transposed(p), dout_, all, dv, all, true);
    solve(minus_a, dr_, count, dv, true);
    widen_box(in.v, box_of(head, dv), values_.data, values_.stride);
    for (int64_t i = 0; i < count; ++i) {
      const float through_state = gamma[i] * dot(dr_[i], ks[i], dv);
      dbeta_[i] = dot(dr_[i], values_[i], dv) - through_state;
      dg_[i] -= beta[i] * through_state;
      std::copy_n(dr_[i], dr_.stride, values_[i]);
      scale_row(values_[i], beta[i], dv);
    }
    write(values_, call.dv, box_of(head, dv));
  }

  void through_triangles() {
    flip(u, count, dv, u_columns_);
    multiply(dp_, dout_, u_columns_, all, count, {0, dv}, false);
    multiply(minus_da_, dr_, u_columns_, all, count, {0, dv}, false);
    for (int64_t i = 0; i < count; ++i) {
      Floats dbeta = splat(0), dg = splat(0);
      for_vectors(i + 1, [&](int64_t j) WEFT_INLINE {
        const Mask is_below = hn::Lt(hn::Iota(kF32, static_cast<float>(j)), splat(static_cast<float>(i)));
        const Floats dqk = hn::Mul(load(dp_[i] + j), load(decay[i] + j));
        const Floats decayed =
            hn::IfThenElseZero(is_below, hn::Neg(hn::Mul(load(minus_da_[i] + j), load(decay[i] + j))));
        const Floats dkk = hn::Mul(decayed, splat(beta[i]));
        const Floats term =
            hn::IfThenElseZero(is_below, hn::MulAdd(dqk, load(qk[i] + j), hn::Mul(dkk, load(kk[i] + j))));
        store(hn::Add(load(dqk_[i] + j), dqk), dqk_[i] + j);
        store(hn::Add(load(dkk_[i] + j), dkk), dkk_[i] + j);
        store(hn::Sub(load(&dg_[j]), term), &dg_[j]);
        dbeta = hn::MulAdd(decayed, load(kk[i] + j), dbeta);
        dg = hn::Add(dg, term);
      });
      dbeta_[i] += sum_of(dbeta);
      dg_[i] += sum_of(dg);
    }
  }

  // Overwrites dout, dR and U with what meets the states.
  void through_states(Matrix dstate) {
    for (int64_t i = 0; i < count; ++i) {
      scale_row(dout_[i], gamma[i], dv);
      scale_row(dr_[i], -beta[i] * gamma[i], dv);
      scale_row(u[i], delta(i), dv);
    }
    flip(state_, dk, dv, state_columns_);
    multiply(own_dq_, dout_, state_columns_, all, dk, {0, dv}, false);
    for (int64_t i = 0; i < count; ++i) {
      dg_[i] += dot(q[i], own_dq_[i], dk);
      add_multiple(dq_[i], 1, own_dq_[i], dk);
    }
    multiply(dk_, dr_, state_columns_, all, dk, {0, dv}, true);
    flip(dstate, dk, dv, state_columns_);
    multiply(dk_, u, state_columns_, all, dk, {0, dv}, true);
    dg_[count - 1] += gamma[count - 1] * dot(state_.data, dstate.data, dk * dstate.stride);
    scale_row(dstate.data, gamma[count - 1], dk * dstate.stride);
    multiply(dstate, transposed(q), dout_, {0, dk}, dv, all, true);
    multiply(dstate, transposed(k), dr_, {0, dk}, dv, all, true);
  }

  void through_gates(const DeltaRuleBackward& call, int64_t head) const {
    const auto set = [&](const Tensor& x, int64_t i, int64_t col, float value) {
      narrow(&value, Row(x, tokens.begin + i, col).data(), x.dtype, 1);
    };
    float dlog_alpha = 0;
    for (int64_t i = count; i-- > 0;) {
      dlog_alpha = position(i) == 0 ? 0 : dlog_alpha + dg_[i];
      set(call.da, i, head, dlog_alpha * slope[i]);
      set(call.db, i, head, dbeta_[i] * beta[i] * (1 - beta[i]));
      set(call.terms, i, head, dlog_alpha * log_alpha[i]);
      set(call.terms, i, in.heads() + head, dlog_alpha * slope[i]);
    }
  }

  int64_t state_rows_ = round_up(dk, kLanes);
  Matrix state_ = carve(state_rows_, dv), dstates_ = carve(group * state_rows_, dv),
         state_columns_ = carve(dv, dk);
  Matrix dout_ = carve(kChunk, dv), dr_ = carve(kChunk, dv), values_ = carve(kChunk, dv),
         u_columns_ = carve(dv, kChunk);
  Matrix dq_ = carve(kChunk, dk), dk_ = carve(kChunk, dk), own_dq_ = carve(kChunk, dk);
  Matrix dp_ = carve(kChunk, kChunk), minus_da_ = carve(kChunk, kChunk);
  Matrix dqk_ = carve(kChunk, kChunk), dkk_ = carve(kChunk, kChunk);  // Summed over the value heads.
  std::array<float, kChunk> dg_{}, dbeta_{};
};

template <class Pass>
void run_pass(Workers& workers, const auto& call) {
  const DeltaRuleInputs& in = call.in;
  if (in.v.size() == 0) return;
  std::vector<Range> runs;
  for (int64_t chunk = 0; chunk < in.chunks(); ++chunk) {
    if (chunk == 0 || in.positions.as<int32_t>()[chunk * kChunk] == 0) runs.push_back({chunk, chunk});
    ++runs.back().end;
  }
  const int64_t heads = in.key_heads();
  workers.run(std::ssize(runs) * heads, Pass(in, 0, nullptr).floats(), [&](int64_t task, float* scratch) {
    Pass(in, task % heads, scratch).run(call, runs[task / heads]);
  });
}

}  // namespace

void delta_rule(Workers& workers, const DeltaRule& call) { run_pass<Forward>(workers, call); }

void delta_rule_backward(Workers& workers, const DeltaRuleBackward& call) {
  run_pass<Backward>(workers, call);
}

}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
