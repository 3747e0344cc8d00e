#include "engine/state_transfer.hpp"

#include <algorithm>
#include <cmath>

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

void fill_from(model::Decoder& decoder, const io::TensorSource& source,
               Tensor parallel::StateViews::* section, const std::string& origin = {}) {
  std::vector<float> buffer;
  for (const parallel::Piece& piece : decoder.store().owned_pieces()) {
    const std::string& name = decoder.store().spec(piece.id).name;
    in_parts(piece, piece.*section, [&](const Box& box, const Tensor& view) {
      buffer.resize(box.size());
      source.read(name, box, buffer.data());
      const auto bad = std::ranges::find_if_not(buffer, [](float value) { return std::isfinite(value); });
      if (section == &parallel::StateViews::master && bad != buffer.end()) {
        refuse(
            "{}: the tensor {} holds {}; these weights are damaged, so get them again or take earlier ones",
            origin, name, std::isnan(*bad) ? "NaN" : "infinity");
      }
      decoder.device().upload(buffer.data(), view);
      note_progress();
    });
  }
}

}  // namespace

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

void read_weights(model::Decoder& decoder, const io::TensorSource& source, const std::string& origin) {
  fill_from(decoder, source, &parallel::StateViews::master, origin);
}

void read_moments(model::Decoder& decoder, const io::CheckpointReader& checkpoint) {
  fill_from(decoder, checkpoint.source(io::Section::exp_avg), &parallel::StateViews::exp_avg);
  fill_from(decoder, checkpoint.source(io::Section::exp_avg_sq), &parallel::StateViews::exp_avg_sq);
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
