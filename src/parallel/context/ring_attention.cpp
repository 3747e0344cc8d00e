#include "parallel/context/ring_attention.hpp"

#include "parallel/context/ulysses.hpp"

namespace weft::parallel {
namespace {

// The ranks form `size / inner` inner rings of consecutive ranks, as a rule those of one node. Blocks go once
// round an inner ring, and only then on to the next, so most hops stay within a node.
struct DoubleRing {
  const Mesh& mesh;
  int size = mesh.shape().ring(), inner = mesh.shape().inner_ring;

  int moved(int rings, int places) const { return mesh.ring_neighbour(rings, places); }
  // The place in the ring whose block this rank has at a hop. After the last hop it is its own again.
  int source(int hop) const { return moved(-(hop / inner), -(hop % inner)) / mesh.shape().ulysses; }
  bool ends_a_lap(int hop) const { return (hop + 1) % inner == 0; }
};

Tensor keys_of(const Tensor& block, const AttentionInputs& in) { return block.slice_cols({0, in.k.cols}); }
Tensor values_of(const Tensor& block, const AttentionInputs& in) {
  return block.slice_cols({in.k.cols, block.cols});
}

AttentionInputs with_block(AttentionInputs in, const Tensor& block) {
  in.k = keys_of(block, in);
  in.v = values_of(block, in);
  return in;
}

}  // namespace

void RingAttention::go_round(const AttentionInputs& own,
                             const std::function<void(int, int, const Tensor&)>& visit) {
  const DoubleRing ring{context_.mesh};
  const auto room_for = [&](int hop) {
    return context_.device.allocate(own.k.dtype, layout_.zigzag().tokens(ring.source(hop)),
                                    own.k.cols + own.v.cols);
  };
  Tensor block = room_for(0);
  context_.device.copy(own.k, keys_of(block, own));
  context_.device.copy(own.v, values_of(block, own));

  struct Incoming {
    Tensor block;
    Handle handle;
  } inner, outer;
  const auto pass_on = [&](Group& group, int rings, int places, int for_hop) {
    const Tensor room = room_for(for_hop);
    return Incoming{room, context_.overlapped(group.exchange({{block, ring.moved(rings, places)}},
                                                             {{room, ring.moved(-rings, -places)}}))};
  };
  for (int hop = 0; hop < ring.size; ++hop) {
    // The slow hop to the next inner ring has a whole lap to arrive.
    if (hop % ring.inner == 0 && hop + ring.inner < ring.size)
      outer = pass_on(context_.mesh.outer_ring(), 1, 0, hop + ring.inner);
    if (!ring.ends_a_lap(hop)) inner = pass_on(context_.mesh.cp(), 0, 1, hop + 1);
    visit(hop, ring.source(hop), block);
    Incoming& next = ring.ends_a_lap(hop) ? outer : inner;
    next.handle.wait();
    block = std::move(next.block);
  }
}

void RingAttention::forward(int /*layer*/, const Attention& call, int64_t sliding_window) {
  // The output stays in fp32 until every block is in it. A query always sees itself, in the first block.
  const bool rounds = call.out.dtype != DType::fp32;
  const Tensor out = rounds ? context_.device.allocate(DType::fp32, call.out.rows, call.out.cols) : call.out;
  go_round(call.in, [&](int hop, int source, const Tensor& block) {
    const AttentionInputs in = layout_.against(with_block(call.in, block), source, sliding_window);
    if (in.visible) context_.device.attention({.in = in, .out = out, .lse = call.lse, .merge = hop > 0});
  });
  if (rounds) context_.device.copy(out, call.out);
}

// A block's fp32 gradient follows it a hop behind, collects each rank's term, and ends at its owner.
void RingAttention::backward(const AttentionBackward& call, int64_t sliding_window) {
  AttentionBackward part = call;
  const DoubleRing ring{context_.mesh};
  part.accumulate = true;
  part.dq = context_.device.zeros(DType::fp32, call.dq.rows, call.dq.cols);
  Tensor incoming;
  Handle travelling;
  go_round(call.in, [&](int hop, int source, const Tensor& block) {
    const Tensor sum = context_.device.zeros(DType::fp32, block.rows, block.cols);
    part.in = layout_.against(with_block(call.in, block), source, sliding_window);
    part.dk = keys_of(sum, call.in);
    part.dv = values_of(sum, call.in);
    if (part.in.visible) context_.device.attention_backward(part);
    travelling.wait();
    if (incoming) context_.device.bias_dropout_add({.x = sum, .y = sum, .addend = incoming});

    // At the end of a lap, the last inner hop and the outer hop are made as one.
    const int rings = ring.ends_a_lap(hop) ? 1 : 0;
    incoming =
        context_.device.allocate(DType::fp32, layout_.zigzag().tokens(ring.source(hop + 1)), block.cols);
    travelling = context_.overlapped(
        context_.mesh.cp().exchange({{sum, ring.moved(rings, 1)}}, {{incoming, ring.moved(-rings, -1)}}));
  });
  context_.device.copy(part.dq, call.dq);
  travelling.wait();
  context_.device.copy(keys_of(incoming, call.in), call.dk);
  context_.device.copy(values_of(incoming, call.in), call.dv);
}

std::unique_ptr<AttentionBackend> make_attention(const ParallelContext& context, TokenLayout& layout) {
  const MeshShape& shape = context.mesh.shape();
  std::unique_ptr<AttentionBackend> ring;
  if (shape.ring() == 1) {
    ring = std::make_unique<LocalAttention>(context.device, layout);
  } else {
    ring = std::make_unique<RingAttention>(context, layout);
  }
  if (shape.ulysses == 1) return ring;
  return std::make_unique<UlyssesAttention>(context, layout, std::move(ring));
}

}  // namespace weft::parallel
