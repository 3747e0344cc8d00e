#include "core/staged_group.hpp"

namespace weft::inline core {
namespace {

Tensor host_twin(const Tensor& tensor) {
  const std::shared_ptr<std::byte[]> memory(new std::byte[tensor.bytes()]);
  Tensor twin = Tensor::borrow(memory.get(), tensor.dtype, tensor.rows, tensor.cols);
  twin.owner = memory;
  return twin;
}

class Delivery final : public Handle::Pending {
 public:
  // `arrivals` are the host's twins of `receives`.
  Delivery(Device& device, Handle on_host, std::vector<Transfer> arrivals, std::vector<Transfer> receives)
      : device_(device),
        on_host_(std::move(on_host)),
        arrivals_(std::move(arrivals)),
        receives_(std::move(receives)) {}

  void wait() override {
    on_host_.wait();
    for (size_t i = 0; i < receives_.size(); ++i)
      device_.upload(arrivals_[i].tensor.data, receives_[i].tensor);
  }

 private:
  Device& device_;
  Handle on_host_;
  std::vector<Transfer> arrivals_, receives_;
};

class StagedGroup final : public Group {
 public:
  StagedGroup(Device& device, std::unique_ptr<Group> on_host)
      : Group(on_host->rank(), on_host->size()), device_(device), on_host_(std::move(on_host)) {}

  void set_name(const char* name) override {
    Group::set_name(name);
    on_host_->set_name(name);
  }

  Handle all_reduce(const Tensor& x) override { return round_trip(&Group::all_reduce, x); }
  Handle reduce_scatter(const Tensor& x) override { return round_trip(&Group::reduce_scatter, x); }
  Handle all_gather(const Tensor& x) override { return round_trip(&Group::all_gather, x); }

  Handle exchange(const std::vector<Transfer>& sends, const std::vector<Transfer>& receives) override {
    std::vector<Transfer> departures = sends;
    std::vector<Transfer> arrivals = receives;
    for (Transfer& departure : departures) departure.tensor = downloaded(departure.tensor);
    for (Transfer& arrival : arrivals) arrival.tensor = host_twin(arrival.tensor);
    Handle on_host = on_host_->exchange(departures, arrivals);
    return {std::make_unique<Delivery>(device_, std::move(on_host), std::move(arrivals), receives), {}};
  }

 private:
  Tensor downloaded(const Tensor& x) {
    Tensor twin = host_twin(x);
    device_.download(x, twin.data);
    return twin;
  }

  Handle round_trip(Handle (Group::*collective)(const Tensor&), const Tensor& x) {
    const Tensor twin = downloaded(x);
    ((*on_host_).*collective)(twin).wait();
    device_.upload(twin.data, x);
    return {};
  }

  Device& device_;
  std::unique_ptr<Group> on_host_;
};

}  // namespace

std::unique_ptr<Group> stage_through_host(Device& device, std::unique_ptr<Group> on_host) {
  if (on_host->size() == 1) return make_solo_group();
  return std::make_unique<StagedGroup>(device, std::move(on_host));
}

}  // namespace weft::inline core
