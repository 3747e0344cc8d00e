// A rank's weights and gradients. Layers declare parameters and ask for views; they never see a bucket.
#pragma once

#include <exception>
#include <memory>

#include "parallel/zero/gradient_buffers.hpp"
#include "parallel/zero/weight_buffers.hpp"

namespace weft::parallel {

class ParameterStore : public ParameterRegistry {
 public:
  ParameterStore(Device& device, Mesh& mesh, StoreOptions options)
      : device_(device), mesh_(mesh), options_(std::move(options)) {}
  // Waits for the last update's all-gathers.
  ~ParameterStore() noexcept(false) {
    if (weights_ && std::uncaught_exceptions() == 0) weights_->settle();
  }

  ParameterId declare(UnitId unit, ParameterSpec spec) {
    spec.frozen |= !options_.trains || (options_.freezes && options_.freezes(spec));
    return add(unit, spec, mesh_.place().tp, mesh_.shape().tp);
  }
  // Collective, after the last declaration. The master weights must then be filled and published.
  void allocate() {
    buckets_ = std::make_unique<Buckets>(*this, mesh_, options_);
    weights_ = std::make_unique<WeightBuffers>(device_, *this, *buckets_, options_);
    gradients_ = std::make_unique<GradientBuffers>(device_, *this, *buckets_, options_);
  }

  Device& device() const { return device_; }
  const StoreOptions& options() const { return options_; }
  const Buckets& buckets() const { return *buckets_; }
  WeightBuffers& weights() { return *weights_; }
  GradientBuffers& gradients() { return *gradients_; }

 private:
  Device& device_;
  Mesh& mesh_;
  StoreOptions options_;
  std::unique_ptr<Buckets> buckets_;
  std::unique_ptr<WeightBuffers> weights_;
  std::unique_ptr<GradientBuffers> gradients_;
};

}  // namespace weft::parallel
