#include "model/stage_edge.hpp"

#include <set>

#include "model/attention/attention_core.hpp"

namespace weft::model {
namespace {

constexpr int64_t kPartAlignment = 8;  // Elements: 16 bytes, as the fastest kernels need.

struct ExitRecord final : parallel::Saved {
  std::map<SideChannel, Tensor> values;
};

}  // namespace

BlockBoundary::BlockBoundary(const parallel::ParallelContext& context, const DecoderConfig& config, int block)
    : context_(context), hidden_size_(config.hidden_size) {
  std::set<int> lenders;
  for (int later = block; later < config.layers(); ++later) {
    const BlockSpec& spec = config.blocks[later];
    if (spec.layer_input)
      crossings_.push_back({{SideChannel::Kind::layer_input, later}, config.layer_inputs.value().width});
    const int lender = spec.attention.kv_lender.value_or(block);
    if (lender >= block || !lenders.insert(lender).second) continue;
    const HeadShare heads(spec.attention, context.plan, context.mesh.shape().tp, context.mesh.place().tp);
    for (const SideChannel::Kind kind : {SideChannel::Kind::keys, SideChannel::Kind::values})
      crossings_.push_back({{kind, lender}, heads.keys.size() * spec.attention.head_dim});
  }
}

std::vector<Box> BlockBoundary::shapes(int64_t tokens) const {
  const Range own{0, context_.own_tokens(tokens).size()};
  std::vector<Box> all{{own, {0, hidden_size_}}};
  for (const auto& [channel, width] : crossings_)
    all.push_back({channel.kind == SideChannel::Kind::layer_input ? own : Range{0, tokens}, {0, width}});
  return all;
}

Tensor BlockBoundary::allocate(int64_t tokens) const {
  if (crossings_.empty()) return context_.activation(context_.own_tokens(tokens).size(), hidden_size_);
  int64_t size = 0, used = 0;
  for (const Box& shape : shapes(tokens)) {
    size += round_up(shape.size(), kPartAlignment);
    used += shape.size();
  }
  Tensor packed = context_.activation(1, size);
  // The gaps travel too.
  if (used < size) context_.device.zero(packed);
  return packed;
}

std::vector<Tensor> BlockBoundary::parts_of(const Tensor& packed, int64_t tokens) const {
  std::vector<Tensor> parts;
  Range place;
  for (const Box& shape : shapes(tokens)) {
    place = Range{0, shape.size()}.shifted(round_up(place.end, kPartAlignment));
    parts.push_back(packed.flat().slice_cols(place).reshape(shape.rows.size(), shape.cols.size()));
  }
  return parts;
}

Tensor StageEdge::pack(ForwardContext& forward, const Tensor& stream, bool of_gradients) const {
  if (boundary_.crossings().empty()) return stream;
  Tensor packed = boundary_.allocate(forward.batch.tokens());
  const std::vector<Tensor> parts = boundary_.parts_of(packed, forward.batch.tokens());
  device_.copy(stream, parts.front());
  for (size_t i = 1; i < parts.size(); ++i) {
    const SideChannel channel = boundary_.crossings()[i - 1].channel;
    of_gradients ? forward.side.take_gradient(device_, channel, parts[i])
                 : device_.copy(forward.side.values.at(channel), parts[i]);
  }
  return packed;
}

Tensor StageEdge::unpack(const Tensor& packed, int64_t tokens,
                         std::map<SideChannel, Tensor>& channels) const {
  if (boundary_.crossings().empty()) return packed;
  const std::vector<Tensor> parts = boundary_.parts_of(packed, tokens);
  for (size_t i = 1; i < parts.size(); ++i) channels[boundary_.crossings()[i - 1].channel] = parts[i];
  return parts.front();
}

parallel::LayerOutput StageEdge::forward(int micro_batch, const Tensor& x, parallel::Mode /*mode*/) {
  ForwardContext& forward = micro_batches_[micro_batch];
  if (side_ == Side::entry)
    return {unpack(x, forward.batch.tokens(), forward.side.values), std::make_unique<parallel::Saved>()};
  const Tensor packed = pack(forward, x, false);
  auto record = std::make_unique<ExitRecord>();
  record->values = std::exchange(forward.side.values, {});
  return {packed, std::move(record)};
}

Tensor StageEdge::backward(int micro_batch, parallel::Saved& saved, const Tensor& dy,
                           parallel::WgradQueue& /*queue*/) {
  ForwardContext& forward = micro_batches_[micro_batch];
  if (side_ == Side::exit) {
    forward.side.values = std::move(static_cast<ExitRecord&>(saved).values);
    return unpack(dy, forward.batch.tokens(), forward.side.gradients);
  }
  Tensor packed = pack(forward, dy, true);
  forward.side = {};
  return packed;
}

}  // namespace weft::model
