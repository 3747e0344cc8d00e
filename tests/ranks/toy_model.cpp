#include "toy_model.hpp"

#include <cmath>

namespace weft::test {
namespace {

struct ToyRecord final : parallel::Saved {
  Tensor x;
  std::vector<float> slopes;  // Of the sigmoid or the loss, at each output.
};

class ToyLayer final : public parallel::Layer {
 public:
  ToyLayer(ToyModel& model, parallel::UnitId unit, size_t index)
      : parallel::Layer(unit),
        model_(model),
        linear_(model.context, unit, model.spec.layers[index]),
        first_(index == 0),
        last_(index + 1 == model.spec.layers.size()) {}

  parallel::LayerOutput forward(int micro_batch, const Tensor& x, parallel::Mode /*mode*/) override {
    const ToySpec& spec = model_.spec;
    const Range rows = model_.context.own_tokens(spec.rows);
    const auto input_at = [&](int64_t i, int64_t cols) {
      return spec.input(micro_batch, rows.begin + i / cols, i % cols);
    };
    auto record = std::make_unique<ToyRecord>();
    record->x = x;
    if (first_) {
      const int64_t cols = spec.layers.front().in_features;
      std::vector<float> values(rows.size() * cols);
      for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = input_at(i, cols);
      record->x = upload(values, model_.store.options().compute_type, rows.size(), cols);
    }
    Tensor y = linear_.forward(record->x, spec.rows);
    shape_of_output_ = Tensor::borrow(nullptr, y.dtype, y.rows, y.cols);
    if (!last_ && !spec.sigmoids) return {y, std::move(record)};

    std::vector<float> values = download(y);
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      if (last_) {
        const auto [term, slope] = spec.loss(values[i], input_at(i, y.cols));
        model_.loss += term;
        record->slopes.push_back(static_cast<float>(slope));
      } else {
        values[i] = 1 / (1 + std::exp(-values[i]));
        record->slopes.push_back(values[i] * (1 - values[i]));
      }
    }
    return {as_output(values), std::move(record)};
  }

  Tensor backward(int /*micro_batch*/, parallel::Saved& saved, const Tensor& dy,
                  parallel::WgradQueue& queue) override {
    auto& record = static_cast<ToyRecord&>(saved);
    if (!last_ && !model_.spec.sigmoids) return linear_.backward(record.x, dy, queue);
    if (!last_) {
      const std::vector<float> outer = download(dy);
      for (size_t i = 0; i < outer.size(); ++i) record.slopes[i] *= outer[i];
    }
    return linear_.backward(record.x, as_output(record.slopes), queue);
  }

 private:
  Tensor as_output(const std::vector<float>& values) const {
    return upload(values, shape_of_output_.dtype, shape_of_output_.rows, shape_of_output_.cols);
  }

  ToyModel& model_;
  model::Linear linear_;
  bool first_, last_;
  Tensor shape_of_output_;
};

std::vector<float> joined(const std::vector<Tensor>& outputs) {
  std::vector<float> all;
  for (const Tensor& output : outputs) {
    if (!output) continue;
    const std::vector<float> values = download(output);
    all.insert(all.end(), values.begin(), values.end());
  }
  return all;
}

}  // namespace

model::LinearSpec toy_linear(const std::string& name, int64_t in, int64_t out, bool has_bias,
                             parallel::Split split) {
  return {.projections = {{name, out}},
          .in_features = in,
          .has_bias = has_bias,
          .init_std = 0.4F,
          .split = split};
}

ToyModel::ToyModel(const parallel::MeshShape& shape, const parallel::StoreOptions& options, ToySpec toy)
    : mesh(shape, shape.ranks() > 1 ? machine().job.rank() : 0, machine().make_group),
      store(machine().device, mesh, options),
      context{machine().device, mesh, store, toy.sequence_parallel},
      spec(std::move(toy)) {
  std::vector<parallel::Stage> stages;
  for (int stage = 0; stage < spec.pipeline.stages(); ++stage) {
    std::vector<parallel::Layer*> layers;
    const Range indices = part_of(std::ssize(spec.layers), spec.pipeline.stages(), stage);
    for (int64_t i = indices.begin; i < indices.end; ++i) {
      const parallel::UnitId unit = store.add_unit(spec.pipeline.rank_of(stage));
      layers.push_back(layers_.emplace_back(std::make_unique<ToyLayer>(*this, unit, i)).get());
    }
    stages.emplace_back(store, layers, false);
  }
  store.allocate();
  optimizer_ = std::make_unique<optim::Optimizer>(store, spec.optimizer);
  engine::draw_fresh_weights(context.device, store, 1);
  pipeline_ = std::make_unique<parallel::Pipeline>(
      mesh, store, spec.pipeline, std::move(stages), [this](int /*stage*/, int /*micro_batch*/) {
        return context.activation(spec.rows, spec.layers.back().in_features);
      });
}

std::vector<float> ToyModel::train(int micro_batches) {
  loss = 0;
  return joined(pipeline_->train(micro_batches));
}

std::vector<float> ToyModel::evaluate(int micro_batches) {
  loss = 0;
  return joined(pipeline_->evaluate(micro_batches));
}

double ToyModel::update() {
  parallel::Metrics metrics(context.device, {{{"loss"}}, optim::Optimizer::metrics()});
  optimizer_->step(mesh.world(), metrics, {.number = ++updates_, .lr = spec.optimizer.lr});
  metrics.download();
  return std::sqrt(metrics["gradient_squares"][0]);
}

}  // namespace weft::test
