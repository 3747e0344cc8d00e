// Kernels in which each output depends on a few inputs: copies, dropout, activations, RoPE and
// table lookups.
#include <array>
#include <cmath>
#include <cstring>

#include "cpu/dispatch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/elementwise.cpp"
#include <hwy/foreach_target.h>

#include "cpu/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {
namespace {

void add_row(Row from, Row to, int64_t count) {
  for_lanes(count, [&](Lanes at) WEFT_INLINE { to.add(at, from[at]); });
}

}  // namespace

void zero(Workers& workers, const Tensor& x) {
  workers.for_pieces(x.rows, x.cols, [&](int64_t row, Range cols) {
    std::memset(Row(x, row, cols.begin).data(), 0, cols.size() * size_of(x.dtype));
  });
}

void copy(Workers& workers, const Tensor& from, const Tensor& to) {
  workers.for_pieces(from.rows, from.cols, [&](int64_t row, Range cols) {
    const Row source(from, row, cols.begin);
    const Row target(to, row, cols.begin);
    if (from.dtype == to.dtype) {
      std::memmove(target.data(), source.data(), cols.size() * size_of(to.dtype));
    } else {
      copy_row(source, target, cols.size());
    }
  });
}

void copy_heads(Workers& workers, const CopyHeads& call) {
  workers.for_rows(call.to.rows, call.heads * call.width, [&](int64_t row) {
    const auto from = [&](int64_t head) WEFT_INLINE { return Row(call.from, row, head * call.from_step); };
    if (call.to_step > 0) {
      for (int64_t head = 0; head < call.heads; ++head)
        copy_row(from(head), Row(call.to, row, head * call.to_step), call.width);
      return;
    }
    for_lanes(call.width, [&](Lanes at) WEFT_INLINE {
      Floats sum = splat(0);
      for (int64_t head = 0; head < call.heads; ++head) sum = hn::Add(sum, from(head)[at]);
      Row(call.to, row).set(at, sum);
    });
  });
}

void bias_dropout_add(Workers& workers, const BiasDropoutAdd& call) {
  workers.for_pieces(call.x.rows, call.x.cols,
                     [&](int64_t row, Range cols) { bias_dropout_add_row(call, row, cols); });
}

void scale_add(Workers& workers, const ScaleAdd& call) {
  const float gain = call.x_scale * (call.factor ? *call.factor.as<float>() : 1);
  if (std::isnan(gain)) return;
  workers.for_pieces(call.x.rows, call.x.cols, [&](int64_t row, Range cols) {
    const Row x(call.x, row, cols.begin), addend(call.addend, row, cols.begin), y(call.y, row, cols.begin);
    for_lanes(cols.size(), [&](Lanes at) WEFT_INLINE {
      y.set(at, hn::MulAdd(x[at], splat(gain),
                           addend ? hn::Mul(addend[at], splat(call.addend_scale)) : splat(0)));
    });
  });
}

void dequantize_nf4(Workers& workers, const DequantizeNf4& call) {
  // The two values of each byte of codes.
  static const auto pairs = [] {
    std::array<std::array<float, 2>, 256> table{};
    for (size_t byte = 0; byte < table.size(); ++byte)
      table.at(byte) = {kNf4Values.at(byte % 16), kNf4Values.at(byte / 16)};
    return table;
  }();
  const int64_t cols = call.y.cols;
  workers.for_rows(call.y.rows, cols, [&](int64_t row) {
    const int32_t* words = call.packed.as<int32_t>() + row * call.packed.stride;
    const auto* codes = reinterpret_cast<const uint8_t*>(words + nf4_first_code_word(cols));
    std::array<std::array<float, 2>, kNf4Block / 2 + 1> values{};
    for (int64_t block = 0; block * kNf4Block - words[0] < cols; ++block) {
      const Range own = Range{0, kNf4Block}.shifted(block * kNf4Block - words[0]).overlap({0, cols});
      for (int64_t byte = own.begin / 2; 2 * byte < own.end; ++byte)
        values[byte - own.begin / 2] = pairs[codes[byte]];
      const Row from(reinterpret_cast<float*>(values.data()) + own.begin % 2), to(call.y, row, own.begin);
      const Floats scale = splat(std::bit_cast<float>(words[1 + block]));
      for_lanes(own.size(), [&](Lanes at) WEFT_INLINE { to.set(at, hn::Mul(from[at], scale)); });
    }
  });
}

void activate(Workers& workers, const Activate& call) {
  const int64_t width = call.y.cols;
  workers.for_pieces(call.y.rows, width, [&](int64_t row, Range cols) {
    const Row up = call.x.cols > width ? Row(call.x, row, width + cols.begin) : Row(nullptr);
    activate_row(call.activation, Row(call.x, row, cols.begin), up, Row(call.y, row, cols.begin),
                 cols.size());
  });
}

void activate_backward(Workers& workers, const ActivateBackward& call) {
  const int64_t width = call.dy.cols;
  workers.for_pieces(call.dy.rows, width, [&](int64_t row, Range cols) {
    const bool gated = call.x.cols > width;
    const int64_t up_col = cols.begin + (gated ? width : 0);
    const Row x(call.x, row, cols.begin), up(call.x, row, up_col), dy(call.dy, row, cols.begin);
    const Row dx(call.dx, row, cols.begin), dup(call.dx, row, up_col);
    const Activation activation = call.activation;
    for_lanes(cols.size(), [&](Lanes at) WEFT_INLINE {
      const Tangent f = activation_at(activation, x[at]);
      const Floats incoming = dy[at];
      Floats gradient = hn::Mul(incoming, f.slope);
      if (gated) {
        const Tangent factor = up_factor_at(activation, up[at]);
        gradient = hn::Mul(gradient, factor.value);
        dup.set(at, hn::Mul(hn::Mul(incoming, f.value), factor.slope));
      }
      dx.set(at, gradient);
    });
  });
}

void rope(Workers& workers, const Rope& call) {
  workers.for_rows(call.x.rows, call.x.cols, [&](int64_t row) { rope_row(call, row); });
}

void lookup(Workers& workers, const Lookup& call) {
  const int64_t width = call.y.cols;
  workers.for_rows(call.y.rows, width, [&](int64_t token) {
    const int64_t row = call.ids.as<int32_t>()[token] - call.first_id;
    const Row y(call.y, token);
    if (row >= 0 && row < call.table.rows) {
      (call.accumulate ? add_row : copy_row)(Row(call.table, row), y, width);
    } else if (!call.accumulate) {
      std::memset(y.data(), 0, width * size_of(call.y.dtype));
    }
  });
}

void lookup_backward(Workers& workers, const LookupBackward& call) {
  const int32_t* ids = call.ids.as<int32_t>();
  const int32_t* order = call.order.as<int32_t>();
  const int64_t tokens = call.dy.rows;
  workers.for_rows(tokens, call.dy.cols, [&](int64_t first) {
    // Whoever has an id's first token adds them all.
    const int32_t id = ids[order[first]];
    const int64_t row = id - call.first_id;
    if (row < 0 || row >= call.dtable.rows || (first > 0 && ids[order[first - 1]] == id)) return;
    for (int64_t i = first; i < tokens && ids[order[i]] == id; ++i) {
      add_row(Row(call.dy, order[i]), Row(call.dtable, row), call.dy.cols);
    }
  });
}

}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
