#include "parallel/ordered_group.hpp"

namespace weft::parallel {
namespace {

class OrderedGroup final : public Group {
 public:
  OrderedGroup(Device& device, std::unique_ptr<Group> inner)
      : Group(inner->rank(), inner->size()), device_(device), inner_(std::move(inner)) {}

  void set_name(const char* name) override {
    Group::set_name(name);
    inner_->set_name(name);
  }
  void connect(const Peers& peers) override { inner_->connect(peers); }

  // Each rank adds up one part and hands it round, which is the traffic of a ring.
  Handle all_reduce(const Tensor& x) override {
    if (x.dtype != DType::fp32 && size_of(x.dtype) != 2) return inner_->all_reduce(x);
    if (x.size() == 0) return {};
    const auto part = [&](int peer) { return x.flat().slice_cols(part_of(x.size(), size(), peer)); };
    const Tensor own = part(rank()), copies = device_.allocate(x.dtype, size(), own.cols, Purpose::workspace);
    const auto copy_of = [&](int peer) { return copies.slice_rows({peer, peer + 1}); };
    std::vector<Transfer> parts, terms, sums;
    for (int peer = 0; peer < size(); ++peer) {
      if (peer == rank()) continue;
      parts.push_back({part(peer), peer});
      terms.push_back({copy_of(peer), peer});
      sums.push_back({own, peer});
    }
    device_.copy(own, copy_of(rank()));
    inner_->exchange(parts, terms).wait();
    for (int peer = 1; peer < size(); ++peer)
      device_.bias_dropout_add({.x = copy_of(peer), .y = own, .addend = peer == 1 ? copy_of(0) : own});
    return inner_->exchange(sums, parts);
  }

  Handle reduce_scatter(const Tensor& x) override { return inner_->reduce_scatter(x); }
  Handle all_gather(const Tensor& x) override { return inner_->all_gather(x); }
  Handle exchange(const std::vector<Transfer>& sends, const std::vector<Transfer>& receives) override {
    return inner_->exchange(sends, receives);
  }

 private:
  Device& device_;
  std::unique_ptr<Group> inner_;
};

}  // namespace

std::unique_ptr<Group> with_ordered_sums(Device& device, std::unique_ptr<Group> inner) {
  if (inner->size() <= 2) return inner;  // a + b = b + a
  return std::make_unique<OrderedGroup>(device, std::move(inner));
}

}  // namespace weft::parallel
