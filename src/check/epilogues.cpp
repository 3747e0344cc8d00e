#include "check/epilogues.hpp"

namespace weft::check {
namespace {

// Recomputation relies on the fused activation having the bits of the separate one.
void check_activation(Trial& trial, const Matmul& call) {
  trial.read(call.activated);
  const Tensor y = trial.output(call.activated.rows, call.activated.cols);
  trial.run(&Device::activate, {.activation = call.activation, .x = call.c, .y = y});
  trial.expect_same("activated", call.activated, y);
}

// `call` has stored its c. The fused call must give what the separate kernel makes of that.
void check_activation_backward(Trial& trial, Matmul call, bool gated,
                               const std::function<void(const Matmul&)>& multiply) {
  const int64_t cols = call.c.cols * (gated ? 2 : 1);
  call.preactivation = trial.input(call.c.rows, cols);
  const Tensor dx = trial.output(call.c.rows, cols);
  trial.run(&Device::activate_backward,
            {.activation = call.activation, .x = call.preactivation, .dy = call.c, .dx = dx});
  trial.read(dx);
  multiply(call);
  trial.read(call.c);
  trial.expect_same("the preactivation's gradient", call.preactivation, dx);
}

}  // namespace

void check_gemm(Trial& trial, Matmul call, Shape shape, const Epilogue& epilogue,
                const std::function<void(const Matmul&)>& multiply,
                const std::function<Sum(int64_t row, int64_t col)>& product) {
  const int64_t rows = shape.rows, n = shape.cols;
  const DType c_type = epilogue.fp32_output ? DType::fp32 : trial.type();
  const Operand bias = epilogue.bias ? trial.input(1, n) : Operand{};
  const Operand addend =
      epilogue.addend == Optional::none ? Operand{} : trial.matrix(c_type, rows, n, trial.noise());
  const bool activates = epilogue.follows == Follows::activation;
  call.c = epilogue.addend == Optional::in_place ? addend : trial.matrix(c_type, rows, n);
  call.bias = bias;
  call.addend = addend;
  if (activates) call.activated = trial.output(rows, epilogue.gated ? n / 2 : n);
  call.activation = epilogue.activation;
  multiply(call);
  const bool rounds_twice = trial.latitude().rounds_product && c_type != DType::fp32 && (bias || addend);
  trial.expect("c", call.c, [&](int64_t row, int64_t col) {
    Sum sum = product(row, col);
    const Estimate plain = sum.total();
    sum.add(bias.or_zero(0, col));
    sum.add(addend.or_zero(row, col));
    Estimate total = sum.total();
    if (rounds_twice) total.error += stored_as(c_type, plain).error - plain.error;
    return total;
  });
  if (activates) check_activation(trial, call);
  if (epilogue.follows == Follows::activation_backward)
    check_activation_backward(trial, call, epilogue.gated, multiply);
}

}  // namespace weft::check
