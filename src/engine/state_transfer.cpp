#include "engine/state_transfer.hpp"

#include <algorithm>
#include <cmath>

#include "base/activity.hpp"
#include "base/error.hpp"
#include "engine/nf4.hpp"

namespace weft::engine {
namespace {

// Collectives cannot reach a host's memory, so there each rank reads all that it holds.
std::vector<parallel::Piece> pieces_to_read(const parallel::ParameterStore& store) {
  std::vector<parallel::Piece> pieces = store.buckets().owned_pieces(kPieceElements);
  if (store.host() == nullptr) return pieces;
  std::erase_if(pieces, [&](const parallel::Piece& piece) { return store.is_offloaded(piece.bucket); });
  std::ranges::copy_if(store.buckets().held_pieces(kPieceElements), std::back_inserter(pieces),
                       [&](const parallel::Piece& piece) { return store.is_offloaded(piece.bucket); });
  return pieces;
}

// Given an `origin`, the tensors are weights, and values that are not finite are refused.
void fill_from(parallel::ParameterStore& store, const parallel::BucketTensors& tensors,
               const io::TensorSource& source, const std::string* origin = nullptr) {
  std::vector<float> buffer;
  for (const parallel::Piece& piece : pieces_to_read(store)) {
    const parallel::ParameterSpec& spec = store.spec(piece.id);
    if (!tensors[piece.bucket] || (origin == nullptr && spec.frozen)) continue;
    buffer.resize(piece.box.size());
    origin != nullptr ? read_as_used(source, spec, piece.box, *origin, buffer.data())
                      : source.read(spec.name, piece.box, buffer.data());
    Device& device = store.state_device(piece.bucket);
    parallel::fill_as_fp32(device, piece.in(tensors),
                           [&](const Tensor& view) { device.upload(buffer.data(), view); });
    note_progress();
  }
}

std::string section_name(const optim::Optimizer::State& state) {
  return fmt::format("optimizer/{}", state.name);
}

// In the order of the sections.
std::vector<const parallel::BucketTensors*> tensors_by_section(const ModelState& model) {
  std::vector all{&model.store.weights().masters()};
  for (const optim::Optimizer::State& state : model.optimizer.state()) all.push_back(&state.tensors);
  return all;
}

template <class Visit>
void for_each_owned(const ModelState& model, int64_t most, const Visit& visit) {
  const std::vector<parallel::Piece> pieces = model.store.buckets().owned_pieces(most);
  const std::vector<const parallel::BucketTensors*> sections = tensors_by_section(model);
  for (int64_t section = 0; section < std::ssize(sections); ++section) {
    for (const parallel::Piece& piece : pieces) {
      const parallel::ParameterSpec& spec = model.store.spec(piece.id);
      if (section > 0 ? spec.frozen : spec.never_changes() && !model.writes_frozen) continue;
      if (const Tensor view = piece.in(*sections[section])) visit(section, piece, view);
    }
  }
}

}  // namespace

std::vector<io::TensorInfo> tensor_list(const parallel::ParameterStore& store) {
  std::vector<io::TensorInfo> tensors(store.parameter_count());
  for (parallel::ParameterId id = 0; id < store.parameter_count(); ++id)
    tensors[id] = {store.spec(id).name, store.spec(id).shape};
  return tensors;
}

void draw_box(Device& device, const parallel::ParameterSpec& spec, uint64_t seed, const Box& box,
              const Tensor& view) {
  const parallel::Initializer& initializer = spec.initializer;
  if (initializer.init_std == 0)
    return device.upload(std::vector<float>(view.size(), initializer.constant).data(), view);
  device.fill_normal({.x = view,
                      .key = subkey(subkey(seed, "weights"), spec.name),
                      .first_row = box.rows.begin,
                      .first_col = box.cols.begin,
                      .init_std = initializer.init_std});
  if (initializer.constant != 0) {
    const Tensor constant = device.allocate(DType::fp32, 1, view.cols, Purpose::workspace);
    device.upload(std::vector<float>(view.cols, initializer.constant).data(), constant);
    device.bias_dropout_add({.x = view, .y = view, .bias = constant});
  }
  if (box.rows.contains(initializer.zero_row))
    device.zero(view.slice_rows(Range{0, 1}.shifted(initializer.zero_row - box.rows.begin)));
}

void draw_fresh_weights(Device& device, parallel::ParameterStore& store, uint64_t seed) {
  const parallel::BucketTensors& masters = store.weights().masters();
  for (const parallel::Piece& piece : store.buckets().held_pieces(kPieceElements)) {
    parallel::fill_as_fp32(device, piece.in(masters), [&](const Tensor& view) {
      draw_box(device, store.spec(piece.id), seed, piece.box, view);
    });
  }
  store.weights().publish_masters();
}

io::Contents ModelState::contents() const {
  io::Contents contents{tensor_list(store), {{io::kModelSection}}};
  for (const optim::Optimizer::State& state : optimizer.state())
    contents.sections.push_back({section_name(state)});
  for (parallel::ParameterId id = 0; id < store.parameter_count(); ++id) {
    contents.sections.front().tensors.push_back(id);
    for (size_t i = 0; i < optimizer.state().size(); ++i) {
      if (optimizer.state()[i].covers(store.spec(id))) contents.sections[1 + i].tensors.push_back(id);
    }
  }
  return contents;
}

void ModelState::fetch_owned(const std::function<float*(const io::PiecePlace&)>& room_for,
                             const std::function<void(const io::PiecePlace&)>& filled) const {
  for_each_owned(
      *this, kPieceElements, [&](int64_t section, const parallel::Piece& piece, const Tensor& view) {
        const io::PiecePlace place{.section = section, .tensor = piece.id, .box = piece.box};
        Device& device = store.state_device(piece.bucket);
        // Long rows copy faster.
        device.download(parallel::as_fp32(device, view.dense() ? view.flat() : view), room_for(place));
        filled(place);
      });
}

int64_t ModelState::owned_bytes() const {
  int64_t elements = 0;
  for_each_owned(*this, INT64_MAX / 2,
                 [&](int64_t /*section*/, const parallel::Piece& /*piece*/, const Tensor& view) {
                   elements += view.size();
                 });
  return elements * size_of(DType::fp32);
}

void ModelState::write(io::ShardWriter& shard) const {
  std::vector<float> buffer;
  const auto room_for = [&](const io::PiecePlace& place) {
    buffer.resize(place.box.size());
    return buffer.data();
  };
  fetch_owned(room_for, [&](const io::PiecePlace& place) { shard.write(place, buffer.data()); });
}

void ModelState::read_weights(const io::TensorSource& source, const std::string& origin) const {
  fill_from(store, store.weights().masters(), source, &origin);
  pack_nf4_weights(store, source, origin);
}

void ModelState::read_optimizer(const io::CheckpointReader& checkpoint) const {
  for (const optim::Optimizer::State& state : optimizer.state()) {
    const io::TensorSource& source = checkpoint.source(section_name(state));
    for (parallel::ParameterId id = 0; id < store.parameter_count(); ++id) {
      if (!state.covers(store.spec(id)) || source.find(store.spec(id).name) != nullptr) continue;
      refuse("the checkpoint {} holds no /{}/{}; to start from its weights alone, give it as model.from",
             checkpoint.folder().string(), section_name(state), store.spec(id).name);
    }
    fill_from(store, state.tensors, source);
  }
}

void ModelState::share_what_was_read(bool with_optimizer) const {
  for (const parallel::BucketTensors* tensors : tensors_by_section(*this)) {
    parallel::BucketTensors on_device = *tensors;
    for (int i = 0; i < store.buckets().size(); ++i) {
      if (store.is_offloaded(i)) on_device[i] = {};
    }
    store.buckets().spread(store.device(), on_device);
    if (!with_optimizer) break;
  }
  store.weights().publish_masters();
}

}  // namespace weft::engine
