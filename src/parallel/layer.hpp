// What the step knows of a model: layers with an explicit backward pass.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "parallel/zero/parameter_store.hpp"

namespace weft::parallel {

enum class Mode : uint8_t {
  evaluate,
  train,
  replay,  // Repeats a training pass to get back what it saved. The output is not needed.
};

// Where a backward pass puts its wgrad work, which nothing downstream waits for.
class WgradQueue {
 public:
  explicit WgradQueue(bool defers) : defers_(defers) {}

  // The work must hold its tensors by value, and the backward pass must not overwrite them.
  void add(std::function<void()> work);
  // For work whose operands are too large to keep: it waits only until the input's gradient is on its way.
  void add_urgent(std::function<void()> work);
  void run_urgent();
  void run();

 private:
  bool defers_;
  std::vector<std::function<void()>> work_, urgent_work_;
};

// What a forward pass keeps for its backward pass. Each layer derives its own record.
struct Saved {
  virtual ~Saved() = default;
};

struct LayerOutput {
  Tensor y;
  std::unique_ptr<Saved> saved;
};

class Layer {
 public:
  explicit Layer(UnitId unit) : unit_(unit) {}
  virtual ~Layer() = default;
  Layer(const Layer&) = delete;
  Layer& operator=(const Layer&) = delete;

  UnitId unit() const { return unit_; }
  // The model's first layer gets no x and gives no dx. Its last one computes the loss, and gets no dy.
  virtual LayerOutput forward(int micro_batch, const Tensor& x, Mode mode) = 0;
  virtual Tensor backward(int micro_batch, Saved& saved, const Tensor& dy, WgradQueue& queue) = 0;
  // False for a layer that is never replayed, and whose backward pass reads no weights.
  virtual bool is_block() const { return true; }

  // Nothing in it or before it is trained, so it has no backward pass.
  bool is_inert = false;

 private:
  UnitId unit_;
};

}  // namespace weft::parallel
