// The optimiser on one rank, with gradients that the test writes.
#include "optim/optimizer.hpp"

#include <gtest/gtest.h>

#include <cmath>
#include <cstring>

#include "cpu/cpu_device.hpp"

namespace weft::optim {
namespace {

using parallel::Role;
constexpr int64_t kElements = 32;  // Of each parameter. A multiple of the buckets' alignment.

// Parameters whose weights all start at 1.
struct Ones {
  Ones(const std::vector<parallel::ParameterSpec>& specs, const OptimizerConfig& config,
       DType type = DType::fp32, bool muon = false, bool offloads = false)
      : store(*device, mesh, {.compute_type = type, .muon = muon}, offloads ? host.get() : nullptr) {
    const parallel::UnitId unit = store.add_unit(0);
    for (const parallel::ParameterSpec& spec : specs) store.declare(unit, spec);
    store.allocate();
    optimizer = std::make_unique<Optimizer>(store, config);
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

  std::unique_ptr<Device> device = make_cpu_device(1), host = make_cpu_device(1);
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
  for (const int variant : {0, 1, 2, 3}) {
    Ones model({matrix()}, {}, DType::fp32, variant % 2 == 1, variant >= 2);
    EXPECT_FALSE(std::isfinite(model.step(INFINITY, {.lr = 0.5})));
    EXPECT_EQ(model.weight(0), 1);
    for (const Optimizer::State& state : model.optimizer->state())
      EXPECT_TRUE(!state.tensors[0] || model.first_of(state.tensors[0]) == 0);
  }
}

TEST(Optimizer, the_first_group_that_matches_sets_the_rates) {
  Ones model({{.name = "a.weight", .shape = {2, 16}},
              {.name = "b.weight", .shape = {2, 16}},
              {.name = "c.bias", .shape = {32}, .role = Role::bias}},
             {.weight_decay = 0.5, .groups = {{"a.*", 0.5}, {"*.bias", 1, 0.25}, {"[ab].weight", 1, 0}}});
  model.step(0, {.lr = 0.5});
  EXPECT_EQ(model.weight(0), 1 - 0.25 * 0.5);
  EXPECT_EQ(model.weight(1), 1);
  EXPECT_EQ(model.weight(2), 1 - 0.5 * 0.25);
}

// A constant matrix has one singular value, which the iteration takes from 1 through its polynomial five
// times.
TEST(Optimizer, muon_gives_the_worked_value_for_wide_and_tall_matrices_and_leaves_the_rest_to_adamw) {
  double value = 1;
  for (int i = 0; i < 5; ++i) value *= 3.4445 - 4.775 * value * value + 2.0315 * std::pow(value, 4);
  Ones model({matrix(), {.shape = {kElements / 2, 2}}, matrix(Role::router)}, {.eps = 0, .weight_decay = 0.1},
             DType::fp32, true);
  model.step(3, {.lr = 0.5});
  for (const int id : {0, 1})
    EXPECT_NEAR(model.weight(id), 0.95 - 0.5 * 0.2 * 4 * value / std::sqrt(kElements), 1e-5);
  EXPECT_FLOAT_EQ(model.weight(2), 0.95 - 0.5);
}

TEST(Optimizer, offloading_changes_no_bit_and_leaves_no_state_on_the_device) {
  // The first is two chunks.
  const std::vector<parallel::ParameterSpec> specs{{.shape = {1025, 4096}, .role = Role::head}, matrix()};
  for (const DType type : {DType::fp32, DType::bf16}) {
    Ones plain(specs, {}, type, type == DType::bf16), offloaded(specs, {}, type, type == DType::bf16, true);
    for (Ones* model : {&plain, &offloaded}) {
      for (const int number : {1, 2}) model->step(static_cast<float>(number), {.number = number, .lr = 0.25});
    }
    EXPECT_EQ(offloaded.device->allocator().used_bytes(Purpose::optimizer), 0);
    for (const int id : {0, 1}) {
      const Tensor want = plain.store.weights().of(id);
      EXPECT_LT(plain.weight(id), 1);
      EXPECT_EQ(std::memcmp(offloaded.store.weights().of(id).data, want.data, want.bytes()), 0);
    }
  }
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
  EXPECT_EQ(memory.used_bytes(Purpose::optimizer), 12 * kMany);
}

}  // namespace
}  // namespace weft::optim
