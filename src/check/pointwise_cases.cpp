// Cases for bias, dropout and residual sums, scaling, NF4, activations, gates, and RoPE.
#include <numbers>
#include <optional>

#include "check/case_list.hpp"

namespace weft::check {
namespace {

struct Combination {
  const char* name = "";
  bool bias = false;
  bool addend = false;
  float dropout_rate = 0;
  Output output = Output::separate;
  int first_col = 0;
};

constexpr std::array<Combination, 8> kCombinations{{
    {.name = "x alone"},
    {.name = "bias over x", .bias = true, .output = Output::over_input},
    {.name = "addend", .addend = true},
    {.name = "dropout", .dropout_rate = 0.5F},
    {.name = "dropout of later columns", .dropout_rate = 0.5F, .first_col = 37},
    {.name = "all terms", .bias = true, .addend = true, .dropout_rate = 0.1F},
    {.name = "all terms over x",
     .bias = true,
     .addend = true,
     .dropout_rate = 0.9F,
     .output = Output::over_input},
    {.name = "bias over addend", .bias = true, .addend = true, .output = Output::over_addend},
}};

void check_bias_dropout_add(Trial& trial, Shape shape, const Combination& terms) {
  const Operand x = trial.input(shape.rows, shape.cols);
  const Operand bias = terms.bias ? trial.input(1, shape.cols) : Operand{};
  const Operand addend = terms.addend ? trial.input(shape.rows, shape.cols) : Operand{};
  const Operand places = terms.dropout_rate > 0 ? trial.places(shape.rows, 11) : Operand{};
  const Dropout dropout{.rate = terms.dropout_rate, .key = 0xfedcba9876543210};
  Tensor y = terms.output == Output::over_input ? x : addend;
  if (terms.output == Output::separate) y = trial.output(shape.rows, shape.cols);
  trial.run(&Device::bias_dropout_add, {.x = x,
                                        .y = y,
                                        .bias = bias,
                                        .addend = addend,
                                        .dropout = dropout,
                                        .places = places,
                                        .first_col = terms.first_col});
  trial.expect("y", y, [&](int64_t row, int64_t col) {
    const bool kept = !places || dropout.keeps(dropout.row_key(places.index(row, 0), places.index(row, 1), 0),
                                               terms.first_col + col);
    return (x(row, col) + bias.or_zero(0, col)) * (kept ? dropout.gain() : 0) + addend.or_zero(row, col);
  });
}

void check_scale_add(Trial& trial, Shape shape, std::optional<double> factor, Output output) {
  const Operand x = trial.input(shape.rows, shape.cols);
  const Operand addend = output == Output::over_input ? Operand{} : trial.input(shape.rows, shape.cols);
  const Operand gain =
      factor ? trial.dense(DType::fp32, 1, 1, [&](int64_t, int64_t) { return *factor; }) : Operand{};
  Tensor y = output == Output::over_input ? x : addend;
  if (output == Output::separate) y = trial.output(shape.rows, shape.cols);
  trial.run(&Device::scale_add,
            {.x = x, .y = y, .x_scale = -1.5F, .factor = gain, .addend = addend, .addend_scale = 0.75F});
  if (factor && std::isnan(*factor)) return trial.expect_nothing_else_written();
  trial.expect("y", y, [&](int64_t row, int64_t col) {
    return x(row, col) * -1.5 * (gain ? gain(0, 0) : 1) + addend.or_zero(row, col) * 0.75;
  });
}

void check_dequantize_nf4(Trial& trial, Shape shape) {
  const auto place = [](int64_t row) { return row % 3 == 0 ? 0 : (63 + (row - 1) * 29) % kNf4Block; };
  const auto scale = [](int64_t row, int64_t block) {
    return 0.3F * static_cast<float>((row + 3 * block) % 7);
  };
  const auto code = [](int64_t row, int64_t col) { return random_word(row, col) % 16; };
  const int64_t first_code = nf4_first_code_word(shape.cols);
  const Operand packed = trial.dense(
      DType::i32, shape.rows, nf4_row_words(shape.cols), [&](int64_t row, int64_t word) -> int64_t {
        if (word < first_code) return word == 0 ? place(row) : std::bit_cast<int32_t>(scale(row, word - 1));
        uint32_t codes = 0;
        for (int i = 0; i < 8; ++i) codes |= code(row, 8 * (word - first_code) + i) << 4 * i;
        return static_cast<int32_t>(codes);
      });
  const Operand y = trial.output(shape.rows, shape.cols);
  trial.run(&Device::dequantize_nf4, {packed, y});
  trial.expect_exactly("y", y, [&](int64_t row, int64_t col) {
    return scale(row, (place(row) + col) / kNf4Block) * kNf4Values.at(code(row, col));
  });
}

// Every activation is x·gate(x).
struct Curve {
  Estimate value;
  Estimate slope;
};

Curve gate_of(Activation activation, Estimate x) {
  using std::numbers::inv_sqrtpi, std::numbers::sqrt2;
  if (activation == Activation::relu) return {x.value > 0 ? 1.0 : 0.0, 0.0};
  if (activation == Activation::gelu_erf) {
    return {0.5 * (1 + erf(x / sqrt2)), inv_sqrtpi / sqrt2 * exp(-0.5 * x * x)};
  }
  // The other two are (1 + tanh(u)) / 2, which is the logistic function of 2u.
  const bool silu = activation == Activation::silu;
  const Estimate u = silu ? 0.5 * x : sqrt2 * inv_sqrtpi * (x + 0.044715 * x * x * x);
  const Estimate u_slope = silu ? 0.5 : sqrt2 * inv_sqrtpi * (1 + 3 * 0.044715 * x * x);
  const Estimate t = tanh(u);
  return {0.5 * (1 + t), 0.5 * (1 - t * t) * u_slope};
}

// Mostly where the functions bend, with some zeros and some values whose exponential overflows.
Operand activation_input(Trial& trial, Shape shape, bool gated) {
  const Fill noise = trial.noise(5);
  return trial.matrix(trial.type(), shape.rows, (gated ? 2 : 1) * shape.cols, [&](int64_t row, int64_t col) {
    const int64_t kind = (row + col) % 16;
    if (kind == 3) return 0.0;
    return noise(row, col) * (kind == 5 ? 30 : 1);
  });
}

void check_activate(Trial& trial, Shape shape, Activation activation, bool gated) {
  const Operand x = activation_input(trial, shape, gated);
  const Operand y = trial.output(shape.rows, shape.cols);
  trial.run(&Device::activate, {.activation = activation, .x = x, .y = y});
  trial.expect("y", y, [&](int64_t row, int64_t col) {
    return x(row, col) * gate_of(activation, x(row, col)).value * (gated ? x(row, y.cols + col) : 1);
  });
}

void check_activate_backward(Trial& trial, Shape shape, Activation activation, bool gated) {
  const Operand x = activation_input(trial, shape, gated);
  const Operand dy = trial.input(shape.rows, shape.cols);
  const Reference reference = [&](int64_t row, int64_t col) {
    const int64_t feature = col % dy.cols;
    const Estimate input = x(row, feature);
    const Curve gate = gate_of(activation, input);
    if (col >= dy.cols) return dy(row, feature) * input * gate.value;
    return dy(row, feature) * (gate.value + input * gate.slope) * (gated ? x(row, dy.cols + feature) : 1);
  };
  const Operand dx = trial.output(x.rows, x.cols);
  trial.run(&Device::activate_backward, {.activation = activation, .x = x, .dy = dy, .dx = dx});
  trial.expect("dx", dx, reference);
  trial.expect_nothing_else_written();
  trial.run(&Device::activate_backward, {.activation = activation, .x = x, .dy = dy, .dx = x});
  trial.expect("dx over x", x, reference);
}

void check_clamped_swiglu(Trial& trial, Shape shape, bool is_backward) {
  constexpr Activation kind = Activation::clamped_swiglu;
  const Operand x = activation_input(trial, shape, true), dy = trial.input(shape.rows, shape.cols);
  const Operand y = trial.output(x.rows, is_backward ? x.cols : shape.cols);
  is_backward ? trial.run(&Device::activate_backward, {kind, x, dy, y})
              : trial.run(&Device::activate, {kind, x, y});
  trial.expect("result", y, [&](int64_t row, int64_t col) -> Estimate {
    const int64_t feature = col % shape.cols;
    const double raw_gate = x.at(row, feature), raw_up = x.at(row, shape.cols + feature);
    const Estimate gate = std::min(raw_gate, 7.0), up = Estimate(std::clamp(raw_up, -7.0, 7.0)) + 1;
    const Curve share = gate_of(Activation::silu, gate * kSwigluAlpha);
    if (!is_backward) return up * gate * share.value;
    if (col >= shape.cols) return std::abs(raw_up) > 7 ? 0 : dy(row, feature) * gate * share.value;
    return raw_gate > 7 ? 0 : dy(row, feature) * up * (share.value + gate * kSwigluAlpha * share.slope);
  });
}

void check_gate(Trial& trial, Shape shape, std::optional<Activation> activation, bool is_one,
                bool is_backward) {
  const Operand x = trial.input(shape.rows, shape.cols),
                gate = activation_input(trial, {shape.rows, is_one ? 1 : shape.cols}, false);
  const auto f = [&](int64_t row, int64_t col) -> Curve {
    const Estimate input = gate(row, is_one ? 0 : col);
    const Curve share = gate_of(activation.value_or(Activation::silu), input);
    return activation ? Curve{input * share.value, share.value + input * share.slope} : share;
  };
  if (!is_backward) {
    trial.run(&Device::gate, {activation, x, gate, x});
    return trial.expect("y", x, [&](int64_t row, int64_t col) { return x(row, col) * f(row, col).value; });
  }
  const Operand dy = trial.input(x.rows, x.cols), dgate = trial.output(gate.rows, gate.cols);
  trial.run(&Device::gate_backward, {activation, x, gate, dy, dy, dgate});
  trial.expect("dx", dy, [&](int64_t row, int64_t col) { return dy(row, col) * f(row, col).value; });
  trial.expect("dgate", dgate, [&](int64_t row, int64_t col) {
    return sum_over(is_one ? Range{0, x.cols} : Range{col, col + 1},
                    [&](int64_t i) { return dy(row, i) * x(row, i) * f(row, i).slope; });
  });
}

void check_soft_cap(Trial& trial, Shape shape, float cap, bool is_backward) {
  const Operand x = activation_input(trial, shape, false), gradient = trial.input(shape.rows, shape.cols);
  if (!is_backward) {
    trial.run(&Device::soft_cap, {x, x, cap});
    return trial.expect("y", x, [&](int64_t row, int64_t col) { return cap * tanh(x(row, col) / cap); });
  }
  const Operand y = trial.matrix(trial.type(), shape.rows, shape.cols, trial.noise(cap));
  trial.run(&Device::soft_cap_backward, {y, gradient, cap});
  trial.expect("gradient", gradient, [&](int64_t row, int64_t col) {
    return gradient(row, col) * (1 - y(row, col) / cap * (y(row, col) / cap));
  });
}

void check_copy_heads(Trial& trial, int64_t tokens, CopyHeads call) {
  const Operand from = trial.input(tokens, (call.heads - 1) * call.from_step + call.width);
  const Operand to = trial.input(tokens, (call.heads - 1) * call.to_step + call.width);
  call.from = from;
  call.to = to;
  trial.run(&Device::copy_heads, call);
  trial.expect("to", to, [&](int64_t row, int64_t col) {
    if (call.to_step == 0)
      return sum_over({0, call.heads}, [&](int64_t head) { return from(row, head * call.from_step + col); });
    return col % call.to_step < call.width
               ? from(row, col / call.to_step * call.from_step + col % call.to_step)
               : to(row, col);
  });
}

void add_gates(CaseList& list, bool is_backward) {
  for (const Shape shape : kShapes) {
    list.add(is_backward ? "activate_backward" : "activate", "clamped SwiGLU, " + shape.name(), kMainVariants,
             check_clamped_swiglu, shape, is_backward);
    const auto add = [&](const std::string& name, std::optional<Activation> activation, bool is_one) {
      list.add(is_backward ? "gate_backward" : "gate", name + ", " + shape.name(), kMainVariants, check_gate,
               shape, activation, is_one, is_backward);
    };
    add("sigmoid", {}, false);
    add("one sigmoid for each row", {}, true);
    add("silu", Activation::silu, false);
    add("gelu_tanh", Activation::gelu_tanh, false);
    for (const float cap : {1.5F, 30.0F})
      list.add(is_backward ? "soft_cap_backward" : "soft_cap", fmt::format("at {}, {}", cap, shape.name()),
               kMainVariants, check_soft_cap, shape, cap, is_backward);
  }
}

void add_activations(CaseList& list, const char* kernel, void (*body)(Trial&, Shape, Activation, bool)) {
  constexpr std::array names{"gelu_tanh", "gelu_erf", "silu", "relu"};
  for (size_t i = 0; i < names.size(); ++i) {
    for (const bool gated : {false, true}) {
      for (const Shape shape : kShapes) {
        list.add(kernel, fmt::format("{}{}, {}", gated ? "gated " : "", names.at(i), shape.name()),
                 kMainVariants, body, shape, static_cast<Activation>(i), gated);
      }
    }
  }
}

struct RopeShape {
  int64_t tokens, count, dim;
  int64_t rotated = dim;
  bool interleaved = false;
};

// The last head ends with its rotated features.
void check_rope(Trial& trial, RopeShape heads, bool inverse) {
  const int64_t half = heads.rotated / 2;
  const Operand x =
      trial.input(heads.tokens, std::max<int64_t>(0, (heads.count - 1) * heads.dim + heads.rotated));
  const Operand table = trial.matrix(DType::fp32, 41, heads.rotated, trial.noise());
  const Operand positions = trial.dense(
      DType::i32, heads.tokens, 1, [&](int64_t token, int64_t) { return (40 + 7 * token) % table.rows; });
  trial.run(&Device::rope,
            {x, table, positions, inverse, heads.rotated < heads.dim ? heads.dim : 0, heads.interleaved});
  trial.expect("x", x, [&](int64_t row, int64_t col) {
    const int64_t feature = col % heads.dim, gap = heads.interleaved ? 1 : half;
    if (feature >= heads.rotated) return x(row, col);
    const int64_t pair = heads.interleaved ? feature / 2 : feature % half;
    const Estimate cosine = table(positions.index(row), pair);
    const Estimate sine = (inverse ? -1 : 1) * table.at(positions.index(row), half + pair);
    const Estimate partner = feature / gap % 2 == 0 ? -x(row, col + gap) : x(row, col - gap);
    return x(row, col) * cosine + partner * sine;
  });
}

}  // namespace

void add_pointwise_cases(CaseList& list) {
  for (const Combination& terms : kCombinations) {
    for (const Shape shape : kShapes) {
      list.add("combine", fmt::format("{}, {}", terms.name, shape.name()), kMainVariants,
               check_bias_dropout_add, shape, terms);
    }
  }
  for (const Shape shape : kShapes) {
    const auto add = [&](const char* name, std::optional<double> factor, Output output) {
      list.add("scale_add", fmt::format("{}, {}", name, shape.name()), kMainVariants, check_scale_add, shape,
               factor, output);
    };
    add("x alone", {}, Output::over_input);
    add("all terms", 0.3, Output::separate);
    add("over the addend", 0.3, Output::over_addend);
    add("a NaN factor", kNaN, Output::over_addend);
    list.add("dequantize_nf4", shape.name(), kMainVariants, check_dequantize_nf4, shape);
  }
  add_activations(list, "activate", check_activate);
  add_activations(list, "activate_backward", check_activate_backward);

  for (const bool is_backward : {false, true}) add_gates(list, is_backward);
  for (const CopyHeads& call : {CopyHeads{.heads = 3, .width = 16, .from_step = 32, .to_step = 16},
                                {.heads = 4, .width = 5, .from_step = 5, .to_step = 11},
                                {.heads = 5, .width = 70, .to_step = 192},
                                {.heads = 7, .width = 19, .from_step = 24}}) {
    for (const int64_t tokens : {0, 21})
      list.add("copy_heads",
               fmt::format("{} tokens, steps of {} and {}", tokens, call.from_step, call.to_step),
               kMainVariants, check_copy_heads, tokens, call);
  }
  for (const RopeShape heads : {RopeShape{0, 2, 8},
                                {3, 0, 8},
                                {5, 1, 2},
                                {67, 3, 20},
                                {9, 4, 64},
                                {7, 2, 80},
                                {5, 5, 256},
                                {3, 2, 512},
                                {5, 3, 8, 6},
                                {5, 3, 256, 64},
                                {5, 3, 192, 64, true},
                                {7, 2, 14, 10, true},
                                {3, 1, 6, 6, true}}) {
    for (const bool inverse : {false, true}) {
      list.add("rotary",
               fmt::format("{} tokens, {} heads of {}{}{}{}", heads.tokens, heads.count, heads.dim,
                           heads.rotated < heads.dim ? fmt::format(", {} rotated", heads.rotated) : "",
                           heads.interleaved ? ", interleaved" : "", inverse ? ", inverse" : ""),
               kEveryVariant, check_rope, heads, inverse);
    }
  }
}

}  // namespace weft::check
