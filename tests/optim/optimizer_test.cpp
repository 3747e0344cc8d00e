// The optimiser on one rank, with gradients that the test writes.
#include "optim/optimizer.hpp"

#include <gtest/gtest.h>

#include <cmath>

#include "cpu/cpu_device.hpp"

namespace weft::optim {
namespace {

using parallel::Role;
constexpr int64_t kElements = 32;  // Of each parameter. A multiple of the buckets' alignment.

// Parameters whose weights all start at 1.
struct Ones {
  Ones(const std::vector<parallel::ParameterSpec>& specs, const OptimizerConfig& config,
       DType type = DType::fp32)
      : store(*device, mesh, {.compute_type = type}) {
    const parallel::UnitId unit = store.add_unit(0);
    for (const parallel::ParameterSpec& spec : specs) store.declare(unit, spec);
    store.allocate();
    optimizer = make_optimizer(store, config);
    for (const parallel::Piece& piece : store.buckets().held_pieces())
      fill(piece.in(store.weights().masters()), 1);
    store.weights().publish_masters();
  }

  void fill(const Tensor& view, float value) const {
    parallel::fill_as_fp32(*device, view, [&](const Tensor& wide) {
      device->upload(std::vector(wide.size(), value).data(), wide);
    });
  }

  // Returns the squared norm.
  double step(float gradient, const Update& update) {
    store.gradients().begin_step(1);
    for (parallel::ParameterId id = 0; id < store.parameter_count(); ++id) {
      if (const Tensor values = store.gradients().of(id).values) fill(values, gradient);
    }
    store.gradients().finish_unit(0);
    store.gradients().finish_step();
    parallel::Metrics sums(*device, {{{"loss"}}, Optimizer::metrics()});
    optimizer->step(mesh.world(), sums, update);
    sums.download();
    return sums["gradient_squares"][0];
  }

  float first_of(const Tensor& view) const { return *parallel::as_fp32(*device, view).as<float>(); }
  float weight(parallel::ParameterId id) { return first_of(store.weights().of(id)); }

  std::unique_ptr<Device> device = make_cpu_device(1);
  parallel::Mesh mesh{{}, 0, nullptr};
  parallel::ParameterStore store;
  std::unique_ptr<Optimizer> optimizer;
};

parallel::ParameterSpec matrix(Role role = Role::hidden, bool frozen = false) {
  return {.shape = {2, kElements / 2}, .role = role, .frozen = frozen};
}

TEST(Optimizer, adamw_gives_the_worked_values_and_names_its_state) {
  Ones model({matrix()}, {.beta1 = 0.5, .beta2 = 0.75, .eps = 1, .weight_decay = 0.1, .clip_grad_norm = 0});
  EXPECT_EQ(model.step(8, {.number = 1, .lr = 0.5, .loss_scale = 2}), 64 * kElements);
  // The gradient is 4, and so are its corrected mean and root mean square.
  EXPECT_FLOAT_EQ(model.weight(0), 1 * (1 - 0.5 * 0.1) - 0.5 * 4 / (4 + 1));
  const std::vector<Optimizer::State>& state = model.optimizer->state();
  ASSERT_EQ(state.size(), 2);
  EXPECT_EQ(state[0].name, "exp_avg");
  EXPECT_EQ(model.first_of(state[0].tensors[0]), 2);
  EXPECT_EQ(state[1].name, "exp_avg_sq");
  EXPECT_EQ(model.first_of(state[1].tensors[0]), 4);
}

TEST(Optimizer, the_role_decides_the_weight_decay) {
  const std::vector<std::pair<Role, float>> after{{Role::embedding, 0.75}, {Role::norm, 1},
                                                  {Role::hidden, 0.75},    {Role::router, 0.75},
                                                  {Role::bias, 1},         {Role::head, 0.75}};
  std::vector<parallel::ParameterSpec> specs;
  specs.reserve(after.size());
  for (const auto& [role, weight] : after) specs.push_back(matrix(role));
  Ones model(specs, {.weight_decay = 0.5});
  model.step(0, {.lr = 0.5});
  for (int id = 0; id < std::ssize(after); ++id) EXPECT_EQ(model.weight(id), after[id].second) << id;
}

TEST(Optimizer, a_gradient_that_is_not_finite_changes_nothing) {
  Ones model({matrix()}, {});
  EXPECT_FALSE(std::isfinite(model.step(INFINITY, {.lr = 0.5})));
  EXPECT_EQ(model.weight(0), 1);
  for (const Optimizer::State& state : model.optimizer->state())
    EXPECT_EQ(model.first_of(state.tensors[0]), 0);
}

TEST(Optimizer, a_frozen_parameter_costs_only_its_weights_and_is_outside_the_norm) {
  Ones model({matrix(), matrix(Role::hidden, true)}, {}, DType::bf16);
  EXPECT_EQ(model.step(3, {.lr = 0.5}), 9 * kElements);
  EXPECT_LT(model.weight(0), 1);
  EXPECT_EQ(model.weight(1), 1);

  constexpr int64_t kMany = 1024;  // Whole blocks of the allocator.
  const Ones large({{.shape = {2, kMany / 2}}, {.shape = {6, kMany / 2}, .frozen = true}}, {}, DType::bf16);
  const Allocator& memory = large.device->allocator();
  EXPECT_EQ(memory.used_bytes(Purpose::weights), 2 * 4 * kMany);
  EXPECT_EQ(memory.used_bytes(Purpose::gradients), 4 * kMany);
  EXPECT_EQ(memory.used_bytes(Purpose::optimizer), (4 + state_bytes_per_parameter()) * kMany);
}

}  // namespace
}  // namespace weft::optim
