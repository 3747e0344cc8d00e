// The two-way map between weft's parameters, whose names checkpoints promise, and the tensors of a model
// folder. The parameters' own shapes give the stored ones, so a family states only names.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "hf/tensor_views.hpp"

namespace weft::hf {

// One stored tensor in every block. Names are the ends of full names, which share whatever comes before.
// With one part it is a renaming. Several are joined along their first dimension, and may differ in it, as
// Q, K and V do under GQA. A `*` is an expert's number, and stacks the experts along a new first dimension.
struct TensorRule {
  std::string stored;              // "mlp.experts.gate_up_proj"
  std::vector<std::string> parts;  // "mlp.experts.*.gate_proj.weight", "mlp.experts.*.up_proj.weight"
};
// A parameter that no rule names is stored as it is.
using TensorRules = std::vector<TensorRule>;

struct TensorMap {
  TensorRules exported;                    // As the family's models are published.
  std::vector<TensorRules> also_imported;  // Other ways in which they are found.
  std::string base_prefix;                 // "model.": files saved from the model without its head lack it.
  std::vector<std::string> ignored;        // Parts of the names of buffers, such as causal masks.
  // A parameter, and another name under which it may be stored instead, or as well.
  std::map<std::string, std::string> tied;

  std::vector<StoredForm> forms{};
  Prefixes other_prefixes{};  // Under which a folder may have the same tensors.
  // The starts of the names of tensors that are not trained, but go unchanged into checkpoints and exports,
  // such as a vision tower's.
  std::vector<std::string> carried{};
  std::vector<std::string> in_fp32{};  // The ends of the names of tensors that an export never rounds.

  bool ignores(std::string_view name) const;
  bool carries(std::string_view name) const;
  bool stays_fp32(std::string_view name) const;
};

// Both directions are views, which read the source a box at a time and must not outlive it.
std::unique_ptr<io::TensorSource> export_tensors(const io::TensorSource& parameters, const TensorMap& map);

struct ImportedTensors {
  std::unique_ptr<io::TensorSource> parameters;
  std::vector<std::string> unused;
  std::vector<io::TensorInfo> carried;  // `parameters` has them too, after the others.
};

// Refuses a source that lacks one of the `parameters`, or has it in another shape. `checks_ties` also reads a
// tied weight that is stored twice, to see that both copies agree. `origin` names the source in messages.
ImportedTensors import_tensors(const io::TensorSource& stored, const std::string& origin,
                               const TensorMap& map, const std::vector<io::TensorInfo>& parameters,
                               bool checks_ties);

}  // namespace weft::hf
