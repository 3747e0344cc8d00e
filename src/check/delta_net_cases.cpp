// Cases for the convolution and the delta rule. The rule's reference goes token by token, and so shares
// nothing with the kernels' chunks.
#include "check/case_list.hpp"

namespace weft::check {
namespace {

// Documents start at these tokens. The first began `earlier` tokens before the call.
Operand positions_from(Trial& trial, int64_t tokens, const std::vector<int64_t>& starts,
                       int64_t earlier = 0) {
  return trial.dense(DType::i32, tokens, 1, [&](int64_t token, int64_t) {
    int64_t begin = -earlier;
    for (const int64_t start : starts) begin = start <= token ? start : begin;
    return token - begin;
  });
}

enum class ConvPass : uint8_t { forward, dgrad, wgrad };

void check_conv(Trial& trial, Shape shape, int64_t taps, ConvPass pass) {
  const Operand x = trial.input(shape.rows, shape.cols),
                positions = positions_from(trial, shape.rows, {4, 5, 7, 130}, 9);
  const auto reaches = [&](int64_t token, int64_t distance) {
    return token < x.rows && distance <= std::min<int64_t>(token, positions.index(token));
  };
  if (pass == ConvPass::wgrad) {
    const Operand dy = trial.input(x.rows, x.cols),
                  dweight = trial.dense(DType::fp32, x.cols, taps, trial.noise());
    trial.run(&Device::causal_conv_wgrad, {x, dy, positions, dweight});
    return trial.expect("dweight", dweight, [&](int64_t channel, int64_t tap) {
      const int64_t distance = taps - 1 - tap;
      return sum_over(
          {0, x.rows},
          [&](int64_t t) { return reaches(t, distance) ? dy(t, channel) * x(t - distance, channel) : 0; },
          dweight(channel, tap));
    });
  }
  const Operand weight = trial.input(x.cols, taps), y = trial.output(x.rows, x.cols);
  trial.run(&Device::causal_conv, {x, weight, positions, y, pass == ConvPass::dgrad});
  trial.expect("y", y, [&](int64_t token, int64_t channel) {
    return sum_over({0, taps}, [&](int64_t distance) {
      const int64_t source = pass == ConvPass::dgrad ? token + distance : token - distance;
      return reaches(std::max(token, source), distance)
                 ? weight(channel, taps - 1 - distance) * x(source, channel)
                 : 0;
    });
  });
}

struct DeltaScene {
  const char* name = "";
  int64_t tokens = 0;
  int key_heads = 1, group = 1, key_dim = 0, value_dim = 0;
  std::vector<int64_t> starts{};
  double a_log = -3;  // A state then lasts for a few chunks.
  bool carries = false;
};

// An output's exact values. A running error analysis of the recurrence says nothing of the chunked form, so
// the bound is on the whole matrix: kRoundings of T, or of a sum in fp32, relative to its largest element. A
// value passes through about eight rounded matrices in a chunk, and the recurrence does not amplify an
// earlier error.
class Exact {
 public:
  explicit Exact(const Tensor& like) : cols_(like.cols), values_(like.size()) {}

  double& operator()(int64_t row, int64_t col) { return values_[row * cols_ + col]; }

  void expect_in(Trial& trial, const char* what, const Tensor& tensor) const {
    constexpr double kRoundings = 4;
    double largest = 0;
    for (const double value : values_) largest = std::max(largest, std::abs(value));
    const double bound =
        kRoundings * (stored_as(trial.type(), largest).error + std::sqrt(kDeltaChunk) * kEpsilon * largest);
    trial.expect(what, tensor,
                 [&](int64_t row, int64_t col) { return Estimate(values_[row * cols_ + col], bound); });
  }

 private:
  int64_t cols_;
  std::vector<double> values_;
};

// A scene's inputs on the device, and the recurrence.
struct Recurrence {
  using State = std::vector<double>;  // [dk, dv]

  Recurrence(Trial& trial, const DeltaScene& scene)
      : dk(scene.key_dim), dv(scene.value_dim), group(scene.group), heads(scene.key_heads * group) {
    // The keys lean one way, so that they overlap, and are a little shorter than 1.
    const double length = 1 / std::sqrt(static_cast<double>(dk));
    q = trial.input(scene.tokens, scene.key_heads * dk);
    k = trial.matrix(trial.type(), q.rows, q.cols, trial.noise(0.7 * length, 0.3 * length));
    v = trial.input(q.rows, heads * dv);
    a = trial.input(q.rows, heads);
    b = trial.matrix(trial.type(), q.rows, heads, trial.noise(3));
    a_log = trial.matrix(trial.type(), 1, heads, trial.noise(0.5, scene.a_log));
    dt_bias = trial.input(1, heads);
    positions = positions_from(trial, q.rows, scene.starts, scene.carries ? 5 : 0);
    call = {q, k, v, a, b, a_log, dt_bias, positions, scene.key_dim, scene.value_dim};
  }

  double beta(int64_t t, int64_t head) const { return 1 / (1 + std::exp(-b.at(t, head))); }
  double step(int64_t t, int64_t head) const { return a.at(t, head) + dt_bias.at(0, head); }
  double log_alpha(int64_t t, int64_t head) const {
    return -std::exp(a_log.at(0, head)) * std::log1p(std::exp(step(t, head)));
  }
  double alpha(int64_t t, int64_t head) const {
    return positions.index(t) == 0 ? 0 : std::exp(log_alpha(t, head));
  }
  int64_t key_col(int64_t head, int64_t i) const { return head / group * dk + i; }

  // Column j of Sᵀx, for x a row of q or k.
  double read(const State& state, const Operand& x, int64_t t, int64_t head, int64_t j) const {
    double sum = 0;
    for (int64_t i = 0; i < dk; ++i) sum += state[i * dv + j] * x.at(t, key_col(head, i));
    return sum;
  }
  double surprise(const State& before, int64_t t, int64_t head, int64_t j) const {
    return v.at(t, head * dv + j) - alpha(t, head) * read(before, k, t, head, j);
  }

  // Before each token, and after the last.
  std::vector<State> states_of(int64_t head, const Operand& first = {}) const {
    std::vector<State> states(q.rows + 1, State(dk * dv));
    for (int64_t i = 0; first && i < dk * dv; ++i) states[0][i] = first.values[head * dk * dv + i];
    for (int64_t t = 0; t < q.rows; ++t) {
      for (int64_t j = 0; j < dv; ++j) {
        const double u = beta(t, head) * surprise(states[t], t, head, j), fade = alpha(t, head);
        for (int64_t i = 0; i < dk; ++i)
          states[t + 1][i * dv + j] = fade * states[t][i * dv + j] + k.at(t, key_col(head, i)) * u;
      }
    }
    return states;
  }

  int64_t dk, dv, group, heads;
  Operand q, k, v, a, b, a_log, dt_bias, positions;
  DeltaRuleInputs call;
};

void check_delta_rule(Trial& trial, const DeltaScene& scene) {
  const Recurrence in(trial, scene);
  const Operand state =
      scene.carries ? trial.matrix(DType::fp32, in.heads * in.dk, in.dv, trial.noise()) : Operand{};
  const DeltaRule call{in.call, trial.output(in.v.rows, in.v.cols), trial.output(in.call.state_rows(), in.dv),
                       state};
  trial.run(&Device::delta_rule, call);
  Exact out(call.out), last(state);
  for (int64_t head = 0; head < in.heads; ++head) {
    const auto states = in.states_of(head, state);
    for (int64_t j = 0; j < in.dv; ++j) {
      for (int64_t t = 0; t < in.q.rows; ++t)
        out(t, head * in.dv + j) = in.read(states[t + 1], in.q, t, head, j);
      for (int64_t i = 0; state && i < in.dk; ++i) last(head * in.dk + i, j) = states.back()[i * in.dv + j];
    }
  }
  out.expect_in(trial, "out", call.out);
  if (state) last.expect_in(trial, "state", state);
  trial.read(call.states);  // The backward pass's cases check them, through its results.
}

void check_delta_rule_backward(Trial& trial, const DeltaScene& scene) {
  const Recurrence in(trial, scene);
  const auto like = [&](const Tensor& x) { return trial.output(x.rows, x.cols); };
  const Operand dout = trial.input(in.v.rows, in.v.cols), out = like(in.v);
  const DeltaRuleBackward call{in.call,
                               trial.output(in.call.state_rows(), in.dv),
                               dout,
                               like(in.q),
                               like(in.k),
                               like(in.v),
                               like(in.a),
                               like(in.b),
                               trial.matrix(DType::fp32, in.q.rows, 2 * in.heads)};
  trial.run([&] {
    trial.device().delta_rule({in.call, out, call.states});
    trial.device().delta_rule_backward(call);
  });
  trial.read(out);
  trial.read(call.states);

  Exact dq(in.q), dk(in.k), dv(in.v), da(in.a), db(in.b), terms(call.terms);
  for (int64_t head = 0; head < in.heads; ++head) {
    const auto states = in.states_of(head);
    Recurrence::State dstate(in.dk * in.dv);
    for (int64_t t = in.q.rows; t-- > 0;) {
      const double alpha = in.alpha(t, head), beta = in.beta(t, head);
      double dlog_alpha = 0;
      for (int64_t j = 0; j < in.dv; ++j) {
        const double incoming = dout.at(t, head * in.dv + j), surprise = in.surprise(states[t], t, head, j);
        for (int64_t i = 0; i < in.dk; ++i)
          dstate[i * in.dv + j] += in.q.at(t, in.key_col(head, i)) * incoming;
        const double du = in.read(dstate, in.k, t, head, j);
        dv(t, head * in.dv + j) = beta * du;
        db(t, head) += du * surprise * beta * (1 - beta);
        for (int64_t i = 0; i < in.dk; ++i) {
          const int64_t at = i * in.dv + j, col = in.key_col(head, i);
          dq(t, col) += states[t + 1][at] * incoming;
          dk(t, col) += beta * (dstate[at] * surprise - alpha * states[t][at] * du);
          dstate[at] = alpha * (dstate[at] - in.k.at(t, col) * beta * du);
          dlog_alpha += dstate[at] * states[t][at];
        }
      }
      terms(t, head) = dlog_alpha * in.log_alpha(t, head);
      terms(t, in.heads + head) = da(t, head) =
          -dlog_alpha * std::exp(in.a_log.at(0, head)) / (1 + std::exp(-in.step(t, head)));
    }
  }
  dq.expect_in(trial, "dq", call.dq);
  dk.expect_in(trial, "dk", call.dk);
  dv.expect_in(trial, "dv", call.dv);
  da.expect_in(trial, "da", call.da);
  db.expect_in(trial, "db", call.db);
  terms.expect_in(trial, "terms", call.terms);
}

}  // namespace

void add_delta_net_cases(CaseList& list) {
  for (const Shape shape : kShapes) {
    for (const int64_t taps : {1, 4}) {
      const std::string name = fmt::format("{}, {} taps", shape.name(), taps);
      list.add("causal_conv", name, kMainVariants, check_conv, shape, taps, ConvPass::forward);
      list.add("causal_conv", name + ", dgrad", kMainVariants, check_conv, shape, taps, ConvPass::dgrad);
      list.add("causal_conv_wgrad", name, kMainVariants, check_conv, shape, taps, ConvPass::wgrad);
    }
  }
  constexpr std::array<Variant, 3> each_type{
      {{DType::fp32, Layout::misaligned}, {DType::bf16, Layout::dense}, {DType::fp16, Layout::misaligned}}};
  for (const DeltaScene& scene : {DeltaScene{"no tokens", 0, 1, 1, 8, 8},
                                  {"one token", 1, 2, 1, 12, 6},
                                  {"one document", 150, 2, 2, 12, 6},
                                  {"documents", 270, 1, 2, 20, 9, {1, 2, 50, 64, 129, 191, 256}},
                                  {"decays that underflow", 70, 1, 1, 8, 8, {}, 2.5},
                                  {"published heads", 128, 1, 1, 128, 128},
                                  {"ragged panels", 70, 1, 1, 200, 70},
                                  {"a carried state", 70, 1, 2, 70, 20, {}, -3, true},
                                  {"a carried state", 1, 2, 1, 12, 6, {}, -3, true}}) {
    const std::string name = fmt::format("{}, {} tokens, heads of {} and {}", scene.name, scene.tokens,
                                         scene.key_dim, scene.value_dim);
    list.add("delta_rule", name, each_type, check_delta_rule, scene);
    if (!scene.carries) list.add("delta_rule_backward", name, each_type, check_delta_rule_backward, scene);
  }
}

}  // namespace weft::check
