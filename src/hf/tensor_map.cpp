#include "hf/tensor_map.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "base/activity.hpp"
#include "base/error.hpp"

namespace weft::hf {
namespace {

// A parameter in a stored tensor.
struct StoredPart {
  size_t parameter = 0;
  int64_t expert = -1;  // -1 unless the tensor is a stack.
  size_t order = 0;     // Among its rule's parts.
  Box box;
};

struct StoredTensor {
  io::TensorInfo info;
  std::vector<StoredPart> parts;
};

// The stored name of a parameter. Sets the part's expert and order.
std::string stored_name(const std::string& name, const TensorRules& rules, StoredPart& part) {
  for (const TensorRule& rule : rules) {
    for (part.order = 0; part.order < rule.parts.size(); ++part.order) {
      std::string end = "." + rule.parts[part.order], number;
      if (const size_t star = end.find('*'); star != std::string::npos) {
        const size_t at = name.rfind(end.substr(0, star));
        if (at == std::string::npos) continue;
        number = name.substr(at + star, name.find('.', at + star) - (at + star));
        end.replace(star, 1, number);
      }
      if (!name.ends_with(end)) continue;
      if (!number.empty()) part.expert = std::stoll(number);
      return name.substr(0, name.size() - end.size() + 1) + rule.stored;
    }
  }
  return name;
}

// The tensors that the rules make of the parameters, each where its first parameter stood.
std::vector<StoredTensor> apply_rules(const std::vector<io::TensorInfo>& parameters, const TensorRules& rules,
                                      const TensorMap& map) {
  std::vector<StoredTensor> tensors;
  std::map<std::string, size_t> positions;
  for (size_t i = 0; i < parameters.size(); ++i) {
    StoredPart part{.parameter = i, .box = parameters[i].whole()};
    const std::string& name = parameters[i].name;
    const auto [entry, is_new] =
        positions.try_emplace(map.carries(name) ? name : stored_name(name, rules, part), tensors.size());
    if (is_new) tensors.push_back({{entry->first}});
    tensors[entry->second].parts.push_back(part);
  }
  for (auto& [info, parts] : tensors) {
    std::ranges::sort(parts, {}, [](const StoredPart& part) { return std::pair(part.expert, part.order); });
    info.shape = parameters[parts[0].parameter].shape;
    for (size_t i = 1; i < parts.size() && parts[i].expert == parts[0].expert; ++i)
      info.shape[0] += parameters[parts[i].parameter].shape[0];
    if (parts[0].expert >= 0) info.shape.insert(info.shape.begin(), parts.back().expert + 1);
    // Each part's elements follow those of the one before.
    for (int64_t i = 1, elements = 0; i < std::ssize(parts); ++i) {
      elements += parts[i - 1].box.size();
      Box& box = parts[i].box;
      box = {box.rows.shifted(elements / info.cols()), box.cols.shifted(elements % info.cols())};
    }
  }
  return tensors;
}

// Tensors that are pieced together from those of another source.
struct MappedTensors final : io::TensorSource {
  struct Piece {
    std::string from;
    Box there;
    Box here;  // Whole rows, or a part of one row.
  };

  explicit MappedTensors(const io::TensorSource& other) : source(other) {}
  explicit MappedTensors(std::unique_ptr<io::TensorSource> other) : owned(std::move(other)), source(*owned) {}
  const std::vector<io::TensorInfo>& tensors() const override { return list; }
  void read(std::string_view name, const Box& box, float* dense_out) const override {
    for (const auto& [from, there, here] : pieces[&locate(name, box) - list.data()]) {
      const auto [rows, cols] = box.overlap(here);
      if (rows.empty() || cols.empty()) continue;
      source.read(
          from,
          {rows.shifted(there.rows.begin - here.rows.begin),
           cols.shifted(there.cols.begin - here.cols.begin)},
          dense_out + (rows.begin - box.rows.begin) * box.cols.size() + (cols.begin - box.cols.begin));
    }
  }

  std::unique_ptr<io::TensorSource> owned;
  const io::TensorSource& source;
  std::vector<io::TensorInfo> list;
  std::vector<std::vector<Piece>> pieces;  // Of each tensor.
};

// Without the parts that torch.compile, DDP, FSDP and activation checkpointing add to a name, at any depth.
std::string unwrapped(std::string_view name) {
  constexpr std::string_view kWrappers[] = {
      "_orig_mod.",      "module.", "_fsdp_wrapped_module.", "_fpw_module.", "_checkpoint_wrapped_module.",
      "_forward_module."};
  std::string plain;
  while (!name.empty()) {
    const std::string_view part = name.substr(0, std::min(name.find('.'), name.size() - 1) + 1);
    if (std::ranges::count(kWrappers, part) == 0) plain += part;
    name.remove_prefix(part.size());
  }
  return plain;
}

auto forms_in(const TensorMap& map) {
  return [&map](const std::string& name) -> const StoredForm* {
    const auto found =
        std::ranges::find_if(map.forms, [&](const StoredForm& form) { return name.ends_with(form.end); });
    return found == map.forms.end() || map.carries(unwrapped(name)) ? nullptr : &*found;
  };
}

bool same_values(const io::TensorSource& source, const io::TensorInfo& a, const io::TensorInfo& b) {
  const auto values = [&](const io::TensorInfo& tensor, const Box& box) {
    std::vector<float> buffer(box.size());
    source.read(tensor.name, box, buffer.data());
    note_progress();
    return buffer;
  };
  return a.shape == b.shape && std::ranges::all_of(cut_into_pieces(a.whole()), [&](const Box& box) {
           return values(a, box) == values(b, box);
         });
}

}  // namespace

bool TensorMap::ignores(std::string_view name) const {
  return std::ranges::any_of(ignored, [&](const std::string& part) { return name.find(part) != name.npos; });
}

bool TensorMap::carries(std::string_view name) const {
  return std::ranges::any_of(carried, [&](const std::string& start) { return name.starts_with(start); });
}

bool TensorMap::stays_fp32(std::string_view name) const {
  return std::ranges::any_of(in_fp32, [&](const std::string& end) { return name.ends_with(end); });
}

std::unique_ptr<io::TensorSource> export_tensors(const io::TensorSource& parameters, const TensorMap& map) {
  auto view = std::make_unique<MappedTensors>(parameters);
  for (const auto& [info, parts] : apply_rules(parameters.tensors(), map.exported, map)) {
    view->list.push_back(info);
    view->pieces.emplace_back();
    for (const StoredPart& part : parts) {
      const io::TensorInfo& from = parameters.tensors()[part.parameter];
      view->pieces.back().push_back({.from = from.name, .there = from.whole(), .here = part.box});
    }
  }
  return rearranged(std::move(view), forms_in(map), true);
}

ImportedTensors import_tensors(const io::TensorSource& as_stored, const std::string& origin,
                               const TensorMap& map, const std::vector<io::TensorInfo>& parameters,
                               bool checks_ties) {
  auto view = std::make_unique<MappedTensors>(
      rearranged({std::shared_ptr<void>(), &as_stored}, forms_in(map), false));
  const io::TensorSource& stored = view->source;
  std::map<std::string, const io::TensorInfo*> by_name;
  for (const io::TensorInfo& tensor : stored.tensors()) {
    if (const auto [entry, is_new] = by_name.emplace(unwrapped(tensor.name), &tensor); !is_new)
      refuse("{} holds both {} and {}, which are one weight; keep one", origin, entry->second->name,
             tensor.name);
  }
  std::set<const io::TensorInfo*> used;
  const auto take = [&](const std::string& name) -> const io::TensorInfo* {
    auto entry = by_name.find(name);
    if (entry == by_name.end() && name.starts_with(map.base_prefix))
      entry = by_name.find(name.substr(map.base_prefix.size()));
    return entry == by_name.end() ? nullptr : *used.insert(entry->second).first;
  };

  std::vector<TensorRules> ways = map.also_imported;
  ways.insert(ways.begin(), map.exported);
  if (!map.exported.empty()) ways.emplace_back();  // As a checkpoint has them.
  view->list = parameters;
  view->pieces.resize(parameters.size());
  for (const TensorRules& rules : ways) {
    for (const auto& [wanted, parts] : apply_rules(parameters, rules, map)) {
      if (!view->pieces[parts[0].parameter].empty()) continue;
      const io::TensorInfo* own = take(wanted.name);
      const io::TensorInfo* twin = map.tied.contains(wanted.name) ? take(map.tied.at(wanted.name)) : nullptr;
      const io::TensorInfo* found = own != nullptr ? own : twin;
      if (found == nullptr) continue;
      if (found->shape != wanted.shape) {
        refuse("{}: {} has the shape {}, but the config calls for {}", origin, found->name, found->shape,
               wanted.shape);
      }
      if (checks_ties && own != nullptr && twin != nullptr && !same_values(stored, *twin, *own)) {
        refuse("{}: {} differs from {}, but the config ties them; set tie_word_embeddings to false", origin,
               twin->name, own->name);
      }
      for (const auto& [i, expert, order, box] : parts)
        view->pieces[i] = {{.from = found->name, .there = box, .here = parameters[i].whole()}};
    }
  }
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (StoredPart part; view->pieces[i].empty()) {
      refuse("{} lacks the tensor {}, which its config calls for", origin,
             stored_name(parameters[i].name, map.exported, part));
    }
  }

  ImportedTensors result;
  for (const io::TensorInfo& tensor : stored.tensors()) {
    const std::string name = unwrapped(tensor.name);
    if (used.contains(&tensor) || map.ignores(name)) continue;
    if (!map.carries(name) || !tensor.readable()) {
      result.unused.push_back(tensor.name);
      continue;
    }
    view->list.push_back(result.carried.emplace_back(io::TensorInfo{name, tensor.shape}));
    view->pieces.push_back({{.from = tensor.name, .there = tensor.whole(), .here = tensor.whole()}});
  }
  result.parameters = std::move(view);
  return result;
}

}  // namespace weft::hf
