// A rank's weights and gradients. Layers declare parameters and ask for views; they never see a bucket.
#pragma once

#include <exception>
#include <memory>

#include "parallel/zero/gradient_buffers.hpp"
#include "parallel/zero/weight_buffers.hpp"

namespace weft::parallel {

class ParameterStore : public ParameterRegistry {
 public:
  // With a `host`, that holds the masters and the optimiser's state.
  ParameterStore(Device& device, Mesh& mesh, StoreOptions options, Device* host = nullptr)
      : device_(device), host_(host), mesh_(mesh), options_(std::move(options)) {}
  // Waits for the last update's all-gathers.
  ~ParameterStore() noexcept(false) {
    if (weights_ && std::uncaught_exceptions() == 0) weights_->settle();
  }

  ParameterId declare(UnitId unit, ParameterSpec spec) {
    spec.frozen |= spec.role == Role::buffer || (options_.freezes && options_.freezes(spec));
    spec.nf4 = options_.nf4 && spec.frozen && spec.role == Role::hidden;
    spec.takes_muon = options_.muon && (spec.role == Role::hidden || spec.role == Role::adapter);
    spec.frozen |= !options_.trains;
    return add(unit, spec, mesh_.place().tp, mesh_.shape().tp);
  }
  // Collective, after the last declaration. The master weights must then be filled and published.
  void allocate() {
    buckets_ = std::make_unique<Buckets>(*this, mesh_, options_);
    weights_ = std::make_unique<WeightBuffers>(device_, host_, *this, *buckets_, options_);
    gradients_ = std::make_unique<GradientBuffers>(device_, *this, *buckets_, options_);
  }

  Device& device() const { return device_; }
  Device* host() const { return host_; }
  // Where the bucket's masters and optimiser state are.
  bool is_offloaded(int bucket) const { return host_ != nullptr && !buckets()[bucket].frozen; }
  Device& state_device(int bucket) const { return is_offloaded(bucket) ? *host_ : device_; }
  Mesh& mesh() const { return mesh_; }
  const StoreOptions& options() const { return options_; }
  const Buckets& buckets() const { return *buckets_; }
  WeightBuffers& weights() { return *weights_; }
  GradientBuffers& gradients() { return *gradients_; }

 private:
  Device& device_;
  Device* host_;
  Mesh& mesh_;
  StoreOptions options_;
  std::unique_ptr<Buckets> buckets_;
  std::unique_ptr<WeightBuffers> weights_;
  std::unique_ptr<GradientBuffers> gradients_;
};

}  // namespace weft::parallel
