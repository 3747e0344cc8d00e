// Parameters into stored tensors, and back.
#include "hf/tensor_map.hpp"

#include <gtest/gtest.h>

#include <numeric>

#include "hf/families.hpp"
#include "support/scratch.hpp"
#include "support/tiny_models.hpp"

namespace weft {
namespace {

using Floats = std::vector<float>;
using Names = std::vector<std::string>;

// No two elements are equal, unless they are given.
class Counted final : public io::TensorSource {
 public:
  Counted& add(const std::string& name, const std::vector<int64_t>& shape, std::optional<float> first = {}) {
    firsts_.push_back(first.value_or(next_));
    next_ += static_cast<float>(tensors_.emplace_back(io::TensorInfo{name, shape}).size());
    return *this;
  }

  const std::vector<io::TensorInfo>& tensors() const override { return tensors_; }
  void read(std::string_view name, const Box& box, float* out) const override {
    const io::TensorInfo& tensor = locate(name, box);
    for (int64_t row = box.rows.begin; row < box.rows.end; ++row, out += box.cols.size())
      std::iota(out, out + box.cols.size(),
                firsts_[&tensor - tensors_.data()] + row * tensor.cols() + box.cols.begin);
  }

 private:
  std::vector<io::TensorInfo> tensors_;
  Floats firsts_;
  float next_ = 0;
};

Floats box_of(const io::TensorSource& source, const std::string& name, const Box& box) {
  Floats values(box.size());
  source.read(name, box, values.data());
  return values;
}

void expect_same_tensors(const io::TensorSource& got, const io::TensorSource& want) {
  ASSERT_EQ(got.tensors(), want.tensors());
  for (const io::TensorInfo& tensor : want.tensors()) {
    const Box inner{{tensor.rows() / 3, tensor.rows()}, {1, tensor.cols() - 1}};
    for (const Box& box : {tensor.whole(), inner})
      EXPECT_EQ(box_of(got, tensor.name, box), box_of(want, tensor.name, box)) << tensor.name;
  }
}

// The matrices of the blocks, which are what the families' rules name.
Counted matrices_of(const model::DecoderConfig& config) {
  Counted source;
  const int64_t hidden = config.hidden_size;
  for (int layer = 0; layer < config.layers(); ++layer) {
    const auto add = [&](const std::string& name, int64_t rows, int64_t cols) {
      source.add(config.names.blocks + "." + std::to_string(layer) + "." + name + ".weight", {rows, cols});
    };
    const model::BlockSpec& block = config.blocks[layer];
    const model::AttentionSpec& attention = block.attention;
    for (size_t i = 0; i < attention.qkv.size(); ++i)
      add(attention.qkv[i], (i == 0 ? attention.heads : attention.kv_heads) * attention.head_dim, hidden);
    const model::MoESpec* moe = block.moe();
    const model::MlpSpec& mlp = block.one_mlp();
    if (moe != nullptr) add(moe->router, moe->count, hidden);
    for (int expert = 0; expert < (moe != nullptr ? moe->count : 1); ++expert) {
      const std::string prefix = moe != nullptr ? moe->experts + "." + std::to_string(expert) + "." : "";
      if (mlp.gate && *mlp.gate != mlp.up) add(prefix + *mlp.gate, mlp.intermediate_size, hidden);
      add(prefix + mlp.up, mlp.intermediate_size, hidden);
      add(prefix + mlp.down, hidden, mlp.intermediate_size);
    }
  }
  return source;
}

TEST(TensorMap, every_way_to_store_every_family_goes_there_and_back) {
  for (const std::string& family : test::tiny_families()) {
    SCOPED_TRACE(family);
    const hf::Architecture architecture = hf::read_architecture(test::tiny_config(family));
    const std::vector<hf::StoredForm>& forms = architecture.tensors.forms;
    const Counted parameters = matrices_of(architecture.decoder);
    std::vector<hf::TensorRules> ways = architecture.tensors.also_imported;
    ways.push_back(architecture.tensors.exported);
    ways.emplace_back();
    for (const hf::TensorRules& rules : ways) {
      const auto stored = hf::export_tensors(parameters, {.exported = rules, .forms = forms});
      EXPECT_EQ(stored->tensors() == parameters.tensors(), rules.empty());
      const auto [back, unused, carried] =
          hf::import_tensors(*stored, "model", architecture.tensors, parameters.tensors(), true);
      expect_same_tensors(*back, parameters);
      EXPECT_EQ(unused, Names());
      expect_same_tensors(*hf::export_tensors(*back, {.exported = rules, .forms = forms}), *stored);
    }
  }
}

TEST(TensorMap, joins_unequal_parts_in_the_order_of_the_rule) {
  Counted parameters, joined;
  parameters.add("0.k.w", {1, 3}, 6).add("0.q.w", {2, 3}, 0).add("0.v.w", {1, 3}, 9);
  parameters.add("0.q.b", {4}, 20).add("0.k.b", {2}, 24).add("0.v.b", {2}, 26);
  joined.add("0.qkv.w", {4, 3}, 0).add("0.qkv.b", {8}, 20);
  const hf::TensorMap map{.exported = {{"qkv.w", {"q.w", "k.w", "v.w"}}, {"qkv.b", {"q.b", "k.b", "v.b"}}}};
  expect_same_tensors(*hf::export_tensors(parameters, map), joined);
  expect_same_tensors(*hf::import_tensors(joined, "model", map, parameters.tensors(), true).parameters,
                      parameters);
}

TEST(TensorMap, stacks_experts_by_their_numbers) {
  Counted parameters, stacked;
  for (int expert = 10; expert >= 0; --expert) {
    const std::string prefix = "0.e." + std::to_string(expert);
    parameters.add(prefix + ".up", {2, 3}, 12 * expert + 6).add(prefix + ".gate", {2, 3}, 12 * expert);
    parameters.add(prefix + ".bias", {3}, 500 + 3 * expert);
  }
  stacked.add("0.gate_up", {11, 4, 3}, 0).add("0.biases", {11, 3}, 500);
  const hf::TensorMap map{.exported = {{"gate_up", {"e.*.gate", "e.*.up"}}, {"biases", {"e.*.bias"}}}};
  expect_same_tensors(*hf::export_tensors(parameters, map), stacked);
  expect_same_tensors(*hf::import_tensors(stacked, "model", map, parameters.tensors(), true).parameters,
                      parameters);
}

TEST(TensorMap, finds_a_tied_embedding_under_any_of_its_names) {
  const hf::TensorMap map = hf::read_architecture(test::tiny_config("gpt2")).tensors;
  const Counted parameters = Counted().add("transformer.wte.weight", {3, 4});
  const auto unused_of = [&](const Counted& stored) {
    const auto [found, unused, carried] =
        hf::import_tensors(stored, "model", map, parameters.tensors(), true);
    expect_same_tensors(*found, parameters);
    return unused;
  };
  for (const char* name : {"wte.weight", "lm_head.weight", "module._orig_mod.transformer.wte.weight"})
    EXPECT_EQ(unused_of(Counted().add(name, {3, 4}).add("h.0.attn.bias", {2}).add("extra", {2})),
              Names{"extra"});
  const Counted embedding = Counted().add("wte.weight", {3, 4});
  EXPECT_EQ(unused_of(Counted(embedding).add("lm_head.weight", {3, 4}, 0)), Names());
  test::expect_refusal([&] { unused_of(Counted(embedding).add("lm_head.weight", {3, 4})); },
                       "the config ties them");
  test::expect_refusal([&] { unused_of(Counted(embedding).add("module.wte.weight", {3, 4})); }, "keep one");
  test::expect_refusal([&] { unused_of(Counted().add("wte.weight", {4, 3})); }, "has the shape [4, 3]");
  test::expect_refusal([&] { unused_of(Counted()); }, "lacks the tensor transformer.wte.weight");
}

TEST(TensorMap, the_tensors_of_dropped_layers_are_not_called_unused) {
  hf::Architecture architecture =
      hf::read_architecture(test::tiny_config("llama", R"({"num_hidden_layers": 12})"));
  const Counted stored = matrices_of(architecture.decoder).add("model.layers.12.extra", {2});
  architecture.keep_layers(1);
  const Counted kept = matrices_of(architecture.decoder);
  EXPECT_EQ(hf::import_tensors(stored, "model", architecture.tensors, kept.tensors(), true).unused,
            Names{"model.layers.12.extra"});
}

}  // namespace
}  // namespace weft
