#include "hf/tensor_map.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "base/activity.hpp"
#include "base/error.hpp"

namespace weft::hf {
namespace {

// A parameter's place in a stored tensor.
struct StoredPart {
  int64_t expert = -1;  // -1 unless the tensor is a stack.
  size_t order = 0;     // Among its rule's parts.
  size_t parameter = 0;
  int64_t first_row = 0, first_col = 0;

  auto operator<=>(const StoredPart&) const = default;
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
std::vector<StoredTensor> apply_rules(const std::vector<io::TensorInfo>& parameters,
                                      const TensorRules& rules) {
  std::vector<StoredTensor> tensors;
  std::map<std::string, size_t> positions;
  for (size_t i = 0; i < parameters.size(); ++i) {
    StoredPart part{.parameter = i};
    const auto [entry, is_new] =
        positions.try_emplace(stored_name(parameters[i].name, rules, part), tensors.size());
    if (is_new) tensors.push_back({{entry->first}});
    tensors[entry->second].parts.push_back(part);
  }
  for (auto& [info, parts] : tensors) {
    std::ranges::sort(parts);
    info.shape = parameters[parts[0].parameter].shape;
    for (size_t i = 1; i < parts.size() && parts[i].expert == parts[0].expert; ++i)
      info.shape[0] += parameters[parts[i].parameter].shape[0];
    if (parts[0].expert >= 0) info.shape.insert(info.shape.begin(), parts.back().expert + 1);
    int64_t elements = 0;
    const int64_t cols = std::max<int64_t>(1, info.cols());
    for (StoredPart& part : parts) {
      part.first_row = elements / cols;
      part.first_col = elements % cols;
      elements += parameters[part.parameter].size();
    }
  }
  return tensors;
}

Box moved(const Box& box, int64_t rows, int64_t cols) {
  return {box.rows.shifted(rows), box.cols.shifted(cols)};
}

// Tensors that are pieced together from those of another source.
class MappedTensors final : public io::TensorSource {
 public:
  struct Piece {
    std::string from;
    Box box;                       // Whole rows of the new tensor, or a part of one row.
    int64_t row_shift, col_shift;  // From there to the source's tensor.
  };

  MappedTensors(const io::TensorSource& source, std::vector<io::TensorInfo> tensors,
                std::vector<std::vector<Piece>> pieces)
      : source_(source), tensors_(std::move(tensors)), pieces_(std::move(pieces)) {}

  const std::vector<io::TensorInfo>& tensors() const override { return tensors_; }
  void read(std::string_view name, const Box& box, float* dense_out) const override {
    for (const Piece& piece : pieces_[&locate(name, box) - tensors_.data()]) {
      const Box shared = box.overlap(piece.box);
      if (shared.size() == 0) continue;
      const Box within = moved(shared, -box.rows.begin, -box.cols.begin);
      source_.read(piece.from, moved(shared, piece.row_shift, piece.col_shift),
                   dense_out + within.rows.begin * box.cols.size() + within.cols.begin);
    }
  }

 private:
  const io::TensorSource& source_;
  std::vector<io::TensorInfo> tensors_;
  std::vector<std::vector<Piece>> pieces_;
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

std::unique_ptr<io::TensorSource> export_tensors(const io::TensorSource& parameters, const TensorMap& map) {
  std::vector<io::TensorInfo> tensors;
  std::vector<std::vector<MappedTensors::Piece>> pieces;
  for (const auto& [info, parts] : apply_rules(parameters.tensors(), map.exported)) {
    tensors.push_back(info);
    pieces.emplace_back();
    for (const StoredPart& part : parts) {
      const io::TensorInfo& from = parameters.tensors()[part.parameter];
      pieces.back().push_back(
          {from.name, moved(from.whole(), part.first_row, part.first_col), -part.first_row, -part.first_col});
    }
  }
  return std::make_unique<MappedTensors>(parameters, std::move(tensors), std::move(pieces));
}

ImportedTensors import_tensors(const io::TensorSource& stored, const std::string& origin,
                               const TensorMap& map, const std::vector<io::TensorInfo>& parameters,
                               bool checks_ties) {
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
  std::vector<std::vector<MappedTensors::Piece>> pieces(parameters.size());
  for (const TensorRules& rules : ways) {
    for (const auto& [wanted, parts] : apply_rules(parameters, rules)) {
      if (!pieces[parts[0].parameter].empty()) continue;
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
      for (const StoredPart& part : parts)
        pieces[part.parameter] = {
            {found->name, parameters[part.parameter].whole(), part.first_row, part.first_col}};
    }
  }
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (StoredPart part; pieces[i].empty()) {
      refuse("{} lacks the tensor {}, which its config calls for", origin,
             stored_name(parameters[i].name, map.exported, part));
    }
  }

  ImportedTensors result{std::make_unique<MappedTensors>(stored, parameters, std::move(pieces))};
  for (const io::TensorInfo& tensor : stored.tensors()) {
    if (!used.contains(&tensor) && !map.ignores(unwrapped(tensor.name))) result.unused.push_back(tensor.name);
  }
  return result;
}

}  // namespace weft::hf
