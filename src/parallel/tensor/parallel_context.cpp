#include "parallel/tensor/parallel_context.hpp"

namespace weft::parallel {
namespace {

// Blocks travel from each rank to the next.
struct Ring {
  Group& group;
  int64_t tokens;

  int behind(int distance) const {
    return (group.rank() - distance % group.size() + group.size()) % group.size();
  }
  Range block_from_behind(int distance) const { return part_of(tokens, group.size(), behind(distance)); }
  Handle pass(const Tensor& outgoing, const Tensor& incoming) const {
    return group.exchange({{outgoing, (group.rank() + 1) % group.size()}}, {{incoming, behind(1)}});
  }
};

}  // namespace

Tensor ParallelContext::gradient_to_add_to(ParameterId id) const {
  const Gradient gradient = store.gradients().of(id);
  return gradient.values
             ? store.gradients().to_add_to(gradient)
             : device.zeros(DType::fp32, gradient.values.rows, gradient.values.cols, Purpose::workspace);
}

Tensor ParallelContext::gather_tokens(const Tensor& own, int64_t tokens, const BlockWork& use) const {
  if (!sequence_parallel) {
    if (use) use({0, tokens}, own);
    return own;
  }
  const Ring ring{mesh.tp(), tokens};
  Tensor all = activation(tokens, own.cols);
  device.copy(own, all.slice_rows(own_part(tokens)));
  for (int hop = 0; hop < ring.group.size(); ++hop) {
    const Range rows = ring.block_from_behind(hop);
    Handle travelling;
    if (hop + 1 < ring.group.size()) {
      travelling =
          overlapped(ring.pass(all.slice_rows(rows), all.slice_rows(ring.block_from_behind(hop + 1))));
    }
    if (use) use(rows, all.slice_rows(rows));
    travelling.wait();
  }
  return all;
}

Handle ParallelContext::start_gather_tokens(const Tensor& own, int64_t tokens, Tensor& all) const {
  all = sequence_parallel ? activation(tokens, own.cols) : own;
  if (!sequence_parallel) return {};
  const Ring ring{mesh.tp(), tokens};
  device.copy(own, all.slice_rows(own_part(tokens)));
  std::vector<Transfer> sends;
  std::vector<Transfer> receives;
  for (int distance = 1; distance < ring.group.size(); ++distance) {
    sends.push_back({own, ring.behind(distance)});
    receives.push_back({all.slice_rows(ring.block_from_behind(distance)), ring.behind(distance)});
  }
  return overlapped(ring.group.exchange(sends, receives));
}

Tensor ParallelContext::reduce_tokens(int64_t tokens, int64_t width, const BlockWork& produce,
                                      const std::function<void()>& meanwhile) const {
  if (!sequence_parallel) {
    Tensor sum = activation(tokens, width);
    produce({0, tokens}, sum);
    Handle travelling = overlapped(mesh.tp().all_reduce(sum));
    if (meanwhile) meanwhile();
    travelling.wait();
    return sum;
  }
  // A block's sum starts at the rank after its owner, and collects a term at each hop.
  const Ring ring{mesh.tp(), tokens};
  Handle travelling;
  Tensor incoming;
  for (int hop = 1;; ++hop) {
    const Range rows = ring.block_from_behind(hop);
    const bool last = hop == ring.group.size();
    Tensor sum = activation(rows.size(), width);
    produce(rows, sum);
    if (last && meanwhile) meanwhile();
    travelling.wait();
    if (incoming) device.bias_dropout_add({.x = sum, .y = sum, .addend = incoming});
    if (last) return sum;
    incoming = activation(ring.block_from_behind(hop + 1).size(), width);
    travelling = overlapped(ring.pass(sum, incoming));
  }
}

Tensor ParallelContext::reduce_tokens(const Tensor& partial) const {
  if (sequence_parallel) {
    return reduce_tokens(partial.rows, partial.cols, [&](Range rows, const Tensor& block) {
      device.copy(partial.slice_rows(rows), block);
    });
  }
  mesh.tp().all_reduce(partial).wait();
  return partial;
}

void ParallelContext::gather_columns(const Tensor& own, const Tensor& whole) const {
  Group& group = mesh.tp();
  const Tensor parts =
      device.allocate(own.dtype, group.size() * own.rows, ceil_div(whole.cols, group.size()));
  const auto part = [&](int rank) {
    return parts.slice(
        {part_of(parts.rows, group.size(), rank), {0, part_of(whole.cols, group.size(), rank).size()}});
  };
  device.copy(own, part(group.rank()));
  group.all_gather(parts).wait();
  for (int rank = 0; rank < group.size(); ++rank) {
    device.copy(part(rank), whole.slice_cols(part_of(whole.cols, group.size(), rank)));
  }
}

}  // namespace weft::parallel
