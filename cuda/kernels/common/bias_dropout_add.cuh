// A `BiasDropoutAdd` as a kernel argument, for its own kernel and for the norm that runs it first.
#pragma once

#include "cuda/kernels/common/grid.cuh"

namespace weft::cuda {

template <class T>
struct BiasDropoutAdder {
  View<T> x, y, bias, addend;
  Dropout dropout;
  int first_col;
  View<int32_t> places;

  explicit BiasDropoutAdder(const BiasDropoutAdd& call)
      : x(call.x),
        y(call.y),
        bias(call.bias),
        addend(call.addend),
        dropout(call.dropout),
        first_col(call.first_col),
        places(call.places) {}

  __device__ explicit operator bool() const { return static_cast<bool>(x); }

  // Stores one run of y, and returns it as it was rounded. The product's rounding is spelled out, so that no
  // caller's compiler fuses it with the sum.
  WEFT_DEVICE Run store_run(int64_t row, int64_t col) const {
    Run run = x.load(row, col);
    const auto add = [&](const Run& term) { each([&](int i) { run.at[i] += term.at[i]; }); };
    if (bias) add(bias.load(0, col));
    if (dropout.rate > 0) {
      const uint64_t key = dropout.row_key(places(row, 0), places(row, 1), 0);
      each([&](int i) {
        run.at[i] =
            __fmul_rn(run.at[i],
                      dropout.keeps(key, static_cast<uint32_t>(first_col + col + i)) ? dropout.gain() : 0.0F);
      });
    }
    if (addend) add(addend.load(row, col));
    y.store(row, col, run);
    each([&](int i) { run.at[i] = static_cast<float>(from_float<T>(run.at[i])); });
    return run;
  }
};

}  // namespace weft::cuda
