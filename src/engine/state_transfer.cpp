#include "engine/state_transfer.hpp"

#include <algorithm>
#include <cmath>

#include "base/activity.hpp"
#include "base/error.hpp"

namespace weft::engine {
namespace {

// Given an `origin`, values that are not finite are refused.
void fill_from(parallel::ParameterStore& store, const parallel::BucketTensors& tensors,
               const io::TensorSource& source, const std::string* origin = nullptr) {
  std::vector<float> buffer;
  for (const parallel::Piece& piece : store.buckets().owned_pieces(kPieceElements)) {
    if (!tensors[piece.bucket]) continue;
    const std::string& name = store.spec(piece.id).name;
    buffer.resize(piece.box.size());
    source.read(name, piece.box, buffer.data());
    const auto bad = std::ranges::find_if_not(buffer, [](float value) { return std::isfinite(value); });
    if (origin != nullptr && bad != buffer.end()) {
      refuse("{}: the tensor {} holds {}; these weights are damaged, so get them again or take earlier ones",
             *origin, name, std::isnan(*bad) ? "NaN" : "infinity");
    }
    parallel::fill_as_fp32(store.device(), piece.in(tensors),
                           [&](const Tensor& view) { store.device().upload(buffer.data(), view); });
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

}  // namespace

std::vector<io::TensorInfo> tensor_list(const parallel::ParameterStore& store) {
  std::vector<io::TensorInfo> tensors(store.parameter_count());
  for (parallel::ParameterId id = 0; id < store.parameter_count(); ++id)
    tensors[id] = {store.spec(id).name, store.spec(id).shape};
  return tensors;
}

void draw_fresh_weights(Device& device, parallel::ParameterStore& store, uint64_t seed) {
  const parallel::BucketTensors& masters = store.weights().masters();
  for (const parallel::Piece& piece : store.buckets().held_pieces(kPieceElements)) {
    const parallel::ParameterSpec& spec = store.spec(piece.id);
    const parallel::Initializer& initializer = spec.initializer;
    parallel::fill_as_fp32(device, piece.in(masters), [&](const Tensor& view) {
      if (initializer.init_std == 0)
        return device.upload(std::vector<float>(view.size(), initializer.constant).data(), view);
      device.fill_normal({.x = view,
                          .key = subkey(subkey(seed, "weights"), spec.name),
                          .first_row = piece.box.rows.begin,
                          .first_col = piece.box.cols.begin,
                          .init_std = initializer.init_std});
      if (piece.box.rows.contains(initializer.zero_row))
        device.zero(view.slice_rows(Range{0, 1}.shifted(initializer.zero_row - piece.box.rows.begin)));
    });
  }
  store.weights().publish_masters();
}

io::Contents ModelState::contents() const {
  io::Contents contents{tensor_list(store), {{io::kModelSection}}};
  std::vector<int64_t> trained;
  for (parallel::ParameterId id = 0; id < store.parameter_count(); ++id) {
    contents.sections.front().tensors.push_back(id);
    if (!store.spec(id).frozen) trained.push_back(id);
  }
  for (const optim::Optimizer::State& state : optimizer.state())
    contents.sections.push_back({section_name(state), trained});
  return contents;
}

void ModelState::for_each_owned(
    const std::function<void(const io::PiecePlace&, const Tensor&)>& visit) const {
  const std::vector<parallel::Piece> pieces = store.buckets().owned_pieces(kPieceElements);
  const std::vector<const parallel::BucketTensors*> sections = tensors_by_section(*this);
  for (int64_t section = 0; section < std::ssize(sections); ++section) {
    for (const parallel::Piece& piece : pieces) {
      const Tensor view = piece.in(*sections[section]);
      if (!view) continue;
      visit({.section = section, .tensor = piece.id, .box = piece.box},
            parallel::as_fp32(store.device(), view.dense() ? view.flat() : view));  // Long rows copy faster.
    }
  }
}

int64_t ModelState::owned_bytes() const {
  int64_t elements = 0;
  for (const parallel::Piece& piece : store.buckets().owned_pieces())
    elements += piece.box.size() * (store.spec(piece.id).frozen ? 1 : 1 + std::ssize(optimizer.state()));
  return elements * size_of(DType::fp32);
}

void ModelState::write(io::ShardWriter& shard) const {
  std::vector<float> buffer;
  for_each_owned([&](const io::PiecePlace& place, const Tensor& view) {
    buffer.resize(view.size());
    store.device().download(view, buffer.data());
    shard.write(place, buffer.data());
  });
}

void ModelState::read_weights(const io::TensorSource& source, const std::string& origin) const {
  fill_from(store, store.weights().masters(), source, &origin);
}

void ModelState::read_optimizer(const io::CheckpointReader& checkpoint) const {
  for (const optim::Optimizer::State& state : optimizer.state()) {
    const io::TensorSource& source = checkpoint.source(section_name(state));
    for (parallel::ParameterId id = 0; id < store.parameter_count(); ++id) {
      if (store.spec(id).frozen || source.find(store.spec(id).name) != nullptr) continue;
      refuse("the checkpoint {} holds no /{}/{}; to start from its weights alone, give it as model.from",
             checkpoint.folder().string(), section_name(state), store.spec(id).name);
    }
    fill_from(store, state.tensors, source);
  }
}

void ModelState::share_what_was_read(bool with_optimizer) const {
  for (const parallel::BucketTensors* tensors : tensors_by_section(*this)) {
    store.buckets().spread(store.device(), *tensors);
    if (!with_optimizer) break;
  }
  store.weights().publish_masters();
}

}  // namespace weft::engine
