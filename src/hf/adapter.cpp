#include "hf/adapter.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "base/error.hpp"
#include "io/safetensors/safetensors.hpp"

namespace weft::hf {
namespace {

// Other towers have modules of the same short names as the text's.
constexpr const char* kOtherTowers = ".*(vision|audio|visual|multi_modal).*";

std::vector<float> values_in(const io::TensorSource& source, const std::string& name, const Box& box) {
  std::vector<float> values(box.size());
  source.read(name, box, values.data());
  return values;
}

class MergedTensors final : public io::TensorSource {
 public:
  MergedTensors(const io::TensorSource& base, const io::TensorSource& adapter, const model::LoraSpec& spec,
                const Architecture& architecture, const std::string& origin)
      : base_(base), adapter_(adapter), spec_(spec), input_major_(architecture.decoder.input_major_weights) {
    std::set<std::string> used;
    for (const io::TensorInfo& stored : base.tensors()) {
      if (model::is_lora_factor(stored.name)) continue;
      io::TensorInfo& tensor = tensors_.emplace_back(stored);
      Change& change = changes_.emplace_back();
      for (const std::string& name : {stored.name, architecture.tensors.base_prefix + stored.name}) {
        if (const io::TensorInfo* saved = adapter.find(name)) {
          tensor.shape = saved->shape;
          used.insert(change.replacement = name);
        }
        const std::string module = name.substr(0, name.rfind('.'));
        const Change factors{.a = module + std::string(model::kLoraA),
                             .b = module + std::string(model::kLoraB)};
        if (!name.ends_with(".weight") || !fits(factors, stored)) continue;
        change = factors;
        used.insert({change.a, change.b});
      }
    }
    for (const io::TensorInfo& tensor : adapter.tensors()) {
      if (used.contains(tensor.name)) continue;
      refuse("{}: the adapter's {}, of {}, fits no tensor of the base model at rank {}", origin, tensor.name,
             fmt::join(tensor.shape, " x "), spec.rank);
    }
  }

  const std::vector<io::TensorInfo>& tensors() const override { return tensors_; }

  void read(std::string_view name, const Box& box, float* dense_out) const override {
    const Change& change = changes_[&locate(name, box) - tensors_.data()];
    change.replacement.empty() ? base_.read(name, box, dense_out)
                               : adapter_.read(change.replacement, box, dense_out);
    if (change.a.empty()) return;
    // The term is left·right, with each row of `right` along the box's rows.
    const int64_t rank = spec_.rank, rows = box.rows.size(), cols = box.cols.size();
    const std::vector<float> a =
        values_in(adapter_, change.a, {{0, rank}, input_major_ ? box.rows : box.cols});
    const std::vector<float> b =
        values_in(adapter_, change.b, {input_major_ ? box.cols : box.rows, {0, rank}});
    std::vector<float> right = input_major_ ? b : a, sums(round_up(cols, kUnit));
    for (int64_t i = 0; input_major_ && i < std::ssize(b); ++i) right[i] = b[i % cols * rank + i / cols];
    right.resize(right.size() + kUnit);
    for (int64_t row = 0; row < rows; ++row) {
      std::ranges::fill(sums, 0.0F);
      for (int64_t r = 0; r < rank; ++r)
        add_multiple(input_major_ ? a[r * rows + row] : b[row * rank + r], &right[r * cols], sums);
      for (int64_t col = 0; col < cols; ++col) dense_out[row * cols + col] += spec_.scale() * sums[col];
    }
  }

 private:
  static constexpr int kUnit = 16;  // A loop of a fixed length becomes vector code.

  // Names in the adapter.
  struct Change {
    std::string replacement{}, a{}, b{};
  };

  static void add_multiple(float factor, const float* __restrict from, std::vector<float>& sums) {
    float* __restrict to = sums.data();
    for (size_t first = 0; first < sums.size(); first += kUnit) {
      for (int i = 0; i < kUnit; ++i) to[first + i] += factor * from[first + i];
    }
  }

  bool fits(const Change& factors, const io::TensorInfo& weight) const {
    const io::TensorInfo *a = adapter_.find(factors.a), *b = adapter_.find(factors.b);
    return a != nullptr && b != nullptr &&
           a->shape == std::vector{spec_.rank, input_major_ ? weight.rows() : weight.cols()} &&
           b->shape == std::vector{input_major_ ? weight.cols() : weight.rows(), spec_.rank};
  }

  const io::TensorSource &base_, &adapter_;
  model::LoraSpec spec_;
  bool input_major_;
  std::vector<io::TensorInfo> tensors_;
  std::vector<Change> changes_;
};

std::string name_in_adapter(const std::string& name, const model::DecoderConfig& model) {
  return std::string(model::kAdapterPrefix) + with_other_prefix(name, model.names.loaded_prefixes);
}

std::vector<std::string> module_names_in(const Json& list) {
  if (list.is_string())
    refuse("{} is a regular expression, which weft lacks; give a list of names", list.where());
  std::vector<std::string> names;
  for (const Json& item : list.items()) names.push_back(item.as_string());
  return names;
}

// PEFT adds settings with each release, and each is off while it is null, false or empty.
bool is_harmless(const std::string& key, const Json& value) {
  static const std::set<std::string_view> known{"r",
                                                "lora_alpha",
                                                "lora_dropout",
                                                "use_rslora",
                                                "target_modules",
                                                "modules_to_save",
                                                "fan_in_fan_out",
                                                "base_model_name_or_path",
                                                "revision",
                                                "inference_mode",
                                                "peft_version",
                                                "auto_mapping",
                                                "megatron_core",
                                                "qalora_group_size",
                                                "ensure_weight_tying",
                                                "layers_pattern",
                                                "eva_config"};
  static const std::multimap<std::string_view, Json> plain{{"peft_type", "LORA"},
                                                           {"task_type", "CAUSAL_LM"},
                                                           {"bias", "none"},
                                                           {"exclude_modules", kOtherTowers},
                                                           {"init_lora_weights", true},
                                                           {"init_lora_weights", "gaussian"},
                                                           {"init_lora_weights", "eva"},
                                                           {"init_lora_weights", "orthogonal"}};
  const bool is_off = value.is_null() || value == Json(false) ||
                      ((value.is_object() || value.is_array()) && value.size() == 0);
  return is_off || known.contains(key) || std::ranges::any_of(plain, [&](const auto& each) {
           return each.first == key && each.second == value;
         });
}

}  // namespace

model::LoraSpec read_adapter_config(const Json& config) {
  for (const std::string& key : config.keys()) {
    if (!is_harmless(key, config[key]))
      refuse("{} is {:.60}, which weft lacks; merge this adapter with PEFT, and use the merged model",
             config[key].where(), config[key].dump());
  }
  model::LoraSpec spec{.rank = config.get_int("r"),
                       .alpha = config.get_double("lora_alpha"),
                       .rslora = config.get_bool("use_rslora", false),
                       .dropout = config.get_double("lora_dropout", 0),
                       .targets = module_names_in(config.at("target_modules")),
                       .modules_to_save = module_names_in(config["modules_to_save"])};
  if (spec.rank < 1 || spec.rank > kMostLoraRank)
    refuse("{} is {}; it must be from 1 to {}", config["r"].where(), spec.rank, kMostLoraRank);
  if (spec.dropout < 0 || spec.dropout >= 1)
    refuse("{} is {}; it must be at least 0 and below 1", config["lora_dropout"].where(), spec.dropout);
  return spec;
}

Json adapter_config(const model::LoraSpec& spec, const model::DecoderConfig& model, const std::string& base) {
  Json config = Json::object().set("peft_type", "LORA").set("task_type", "CAUSAL_LM");
  config.set("base_model_name_or_path", base.empty() ? Json() : Json(base)).set("r", spec.rank);
  config.set("lora_alpha",
             spec.alpha == std::floor(spec.alpha) ? Json(std::llround(spec.alpha)) : Json(spec.alpha));
  config.set("lora_dropout", spec.dropout)
      .set("use_rslora", spec.rslora)
      .set("fan_in_fan_out", model.input_major_weights);
  config.set("bias", "none").set("target_modules", Json::array_of(spec.targets));
  if (model.names.is_wrapped) config.set("exclude_modules", kOtherTowers);
  return config.set("modules_to_save",
                    spec.modules_to_save.empty() ? Json() : Json::array_of(spec.modules_to_save));
}

std::unique_ptr<io::TensorSource> open_adapter_tensors(const fs::path& folder,
                                                       const model::DecoderConfig& model) {
  auto renamed = std::make_unique<RenamedTensors>(io::open_safetensors(folder / kAdapterWeightsFile));
  const io::TensorSource& stored = renamed->source();
  const std::string prefix(model::kAdapterPrefix),
      table = name_in_adapter(model.names.token_embedding + ".weight", model);
  for (const io::TensorInfo& tensor : stored.tensors()) {
    if (!model.tied_head || tensor.name != name_in_adapter(model.names.head + ".weight", model)) {
      renamed->add(tensor,
                   with_own_prefix(tensor.name.substr(tensor.name.starts_with(prefix) ? prefix.size() : 0),
                                   model.names.loaded_prefixes));
      continue;
    }
    const io::TensorInfo* twin = stored.find(table);
    const auto agrees = [&](const Box& box) {
      return values_in(stored, table, box) == values_in(stored, tensor.name, box);
    };
    if (twin != nullptr && twin->shape == tensor.shape &&
        std::ranges::all_of(cut_into_pieces(tensor.whole()), agrees))
      continue;
    refuse("{}: the adapter's {} differs from its embedding, but the model ties the two", folder.string(),
           model.names.head);
  }
  return renamed;
}

std::unique_ptr<io::TensorSource> adapter_tensors_of(const io::TensorSource& parameters,
                                                     const model::LoraSpec& spec,
                                                     const Architecture& architecture) {
  const model::DecoderConfig& model = architecture.decoder;
  const TensorMap& map = architecture.tensors;
  auto renamed = std::make_unique<RenamedTensors>(parameters);
  for (const io::TensorInfo& tensor : parameters.tensors()) {
    if (map.carries(tensor.name) || (!model::is_lora_factor(tensor.name) && !spec.saves(tensor.name)))
      continue;
    renamed->add(tensor, name_in_adapter(tensor.name, model));
    // PEFT gives each saved module a copy of its own.
    if (model.tied_head && tensor.name == model.names.token_embedding + ".weight")
      renamed->add(tensor, name_in_adapter(model.names.head + ".weight", model));
  }
  return renamed;
}

std::unique_ptr<io::TensorSource> merge_adapter(const io::TensorSource& base, const io::TensorSource& adapter,
                                                const model::LoraSpec& spec, const Architecture& architecture,
                                                const std::string& origin) {
  return std::make_unique<MergedTensors>(base, adapter, spec, architecture, origin);
}

}  // namespace weft::hf
