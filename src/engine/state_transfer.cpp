#include "engine/state_transfer.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "base/activity.hpp"
#include "base/error.hpp"

namespace weft::engine {
namespace {

// Calls `move(box, view)` for bounded parts of one of a piece's tensors.
template <class Move>
void in_parts(const parallel::Piece& piece, const Tensor& tensor, const Move& move) {
  for (const Box& box : cut_into_pieces(piece.box)) {
    move(box,
         tensor.slice({box.rows.shifted(-piece.box.rows.begin), box.cols.shifted(-piece.box.cols.begin)}));
  }
}

void fill_from(model::Decoder& decoder, const io::TensorSource& source, const std::vector<std::string>& names,
               Tensor parallel::StateViews::* section, const std::string& origin = {}) {
  std::vector<float> buffer;
  for (const parallel::Piece& piece : decoder.store().owned_pieces()) {
    in_parts(piece, piece.*section, [&](const Box& box, const Tensor& view) {
      buffer.resize(box.size());
      source.read(names[piece.id], box, buffer.data());
      const auto bad = std::ranges::find_if_not(buffer, [](float value) { return std::isfinite(value); });
      if (section == &parallel::StateViews::master && bad != buffer.end()) {
        refuse(
            "{}: the tensor {} holds {}; these weights are damaged, so get them again or take earlier ones",
            origin, names[piece.id], std::isnan(*bad) ? "NaN" : "infinity");
      }
      decoder.device().upload(buffer.data(), view);
      note_progress();
    });
  }
}

// A parameter's tensor in the source, which may have been saved without the head, or with only the head of a
// tied pair.
const io::TensorInfo* find_stored(const io::TensorSource& source, const model::DecoderConfig& config,
                                  const std::string& name) {
  const io::TensorInfo* stored = source.find(name);
  if (stored == nullptr && name.starts_with(config.names.base))
    stored = source.find(name.substr(config.names.base.size()));
  if (stored == nullptr && config.tied_head && name == config.names.token_embedding + ".weight") {
    stored = source.find(config.names.head + ".weight");
  }
  return stored;
}

bool same_values(const io::TensorSource& source, const io::TensorInfo& a, const io::TensorInfo& b) {
  if (a.shape != b.shape) return false;
  const auto values = [&](const io::TensorInfo& tensor, const Box& box) {
    std::vector<float> buffer(box.size());
    source.read(tensor.name, box, buffer.data());
    note_progress();
    return buffer;
  };
  const std::vector<Box> boxes = cut_into_pieces(a.whole());
  return std::all_of(boxes.begin(), boxes.end(),
                     [&](const Box& box) { return values(a, box) == values(b, box); });
}

}  // namespace

bool is_buffer(const std::string& name) {
  return name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias") || name.ends_with(".inv_freq");
}

void draw_fresh_weights(Device& device, parallel::ParameterStore& store, uint64_t seed) {
  for (const parallel::Piece& piece : store.held_pieces()) {
    const parallel::ParameterSpec& spec = store.spec(piece.id);
    const parallel::Initializer& initializer = spec.initializer;
    if (initializer.init_std == 0) {
      device.upload(std::vector<float>(piece.box.size(), initializer.constant).data(), piece.master);
      continue;
    }
    device.fill_normal({.x = piece.master,
                        .key = subkey(subkey(seed, "weights"), spec.name),
                        .first_row = piece.box.rows.begin,
                        .first_col = piece.box.cols.begin,
                        .init_std = initializer.init_std});
    if (piece.box.rows.contains(initializer.zero_row)) {
      device.zero(piece.master.slice_rows(Range{0, 1}.shifted(initializer.zero_row - piece.box.rows.begin)));
    }
  }
  store.publish_master();
}

std::vector<std::string> read_weights(model::Decoder& decoder, const io::TensorSource& source,
                                      const std::string& origin, bool checks_ties) {
  const model::DecoderConfig& config = decoder.config();
  std::vector<std::string> names;
  for (const io::TensorInfo& wanted : tensor_list(decoder.store())) {
    const io::TensorInfo* stored = find_stored(source, config, wanted.name);
    if (stored == nullptr) refuse("{} lacks the tensor {}, which its config calls for", origin, wanted.name);
    if (stored->shape != wanted.shape) {
      refuse("{}: {} has the shape {}, but the config calls for {}", origin, stored->name, stored->shape,
             wanted.shape);
    }
    names.push_back(stored->name);
  }
  std::set<std::string> used(names.begin(), names.end());
  if (const io::TensorInfo* head = source.find(config.names.head + ".weight");
      head != nullptr && used.insert(head->name).second) {
    const io::TensorInfo& embedding = *find_stored(source, config, config.names.token_embedding + ".weight");
    if (checks_ties && !same_values(source, *head, embedding)) {
      refuse("{}: {} differs from {}, but the config ties them; set tie_word_embeddings to false", origin,
             head->name, embedding.name);
    }
  }
  fill_from(decoder, source, names, &parallel::StateViews::master, origin);

  std::vector<std::string> unused;
  for (const io::TensorInfo& tensor : source.tensors()) {
    if (!used.contains(tensor.name) && !is_buffer(tensor.name)) unused.push_back(tensor.name);
  }
  return unused;
}

void read_moments(model::Decoder& decoder, const io::CheckpointReader& checkpoint) {
  std::vector<std::string> names;
  for (const io::TensorInfo& tensor : tensor_list(decoder.store())) names.push_back(tensor.name);
  fill_from(decoder, checkpoint.source(io::Section::exp_avg), names, &parallel::StateViews::exp_avg);
  fill_from(decoder, checkpoint.source(io::Section::exp_avg_sq), names, &parallel::StateViews::exp_avg_sq);
}

void share_read_state(parallel::ParameterStore& store, bool with_moments) {
  store.spread(&parallel::StateViews::master);
  if (with_moments) {
    store.spread(&parallel::StateViews::exp_avg);
    store.spread(&parallel::StateViews::exp_avg_sq);
  }
  store.publish_master();
}

std::vector<StatePart> owned_state(parallel::ParameterStore& store) {
  std::vector<StatePart> parts;
  const std::vector<parallel::Piece> pieces = store.owned_pieces();
  const auto add = [&](io::Section section, Tensor parallel::StateViews::* member) {
    for (const parallel::Piece& piece : pieces) {
      in_parts(piece, piece.*member, [&](const Box& box, const Tensor& view) {
        // Long rows copy faster.
        parts.push_back({{piece.id, box, section}, view.dense() ? view.flat() : view});
      });
    }
  };
  add(io::Section::model, &parallel::StateViews::master);
  add(io::Section::exp_avg, &parallel::StateViews::exp_avg);
  add(io::Section::exp_avg_sq, &parallel::StateViews::exp_avg_sq);
  return parts;
}

void write_state(model::Decoder& decoder, io::ShardWriter& shard) {
  std::vector<float> buffer;
  for (const auto& [place, view] : owned_state(decoder.store())) {
    buffer.resize(view.size());
    decoder.device().download(view, buffer.data());
    shard.write(place.id, place.box, place.section, buffer.data());
  }
}

std::vector<io::TensorInfo> tensor_list(const parallel::ParameterStore& store) {
  std::vector<io::TensorInfo> tensors(store.parameter_count());
  for (parallel::ParameterId id = 0; id < store.parameter_count(); ++id)
    tensors[id] = {store.spec(id).name, store.spec(id).shape};
  return tensors;
}

}  // namespace weft::engine
