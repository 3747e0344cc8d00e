// The decoder on one rank: its layers, their parameters, and passes through them.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "model/config.hpp"
#include "model/decoder_options.hpp"
#include "model/head/objective.hpp"
#include "parallel/pipeline/pipeline.hpp"

namespace weft::model {

class Decoder {
 public:
  // Collective. Makes and connects the groups that the constructor would ask the mesh for, and allocates
  // nothing.
  static void open_groups(parallel::Mesh& mesh, const DecoderConfig& config, const DecoderOptions& options);

  // Collective. The weights are allocated, and still have to be filled through `store()`. `host` is as in
  // `ParameterStore`.
  Decoder(Device& device, parallel::Mesh& mesh, DecoderConfig config, const DecoderOptions& options,
          const parallel::StoreOptions& store_options, Device* host = nullptr);
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;

  const DecoderConfig& config() const { return config_; }
  Device& device() const { return context_.device; }
  parallel::Mesh& mesh() const { return context_.mesh; }
  parallel::ParameterStore& store() { return store_; }
  // Those that the layers add to in training.
  parallel::Metrics::Fields metrics() const;

  // Every rank gives the same number of micro-batches, some of which may be empty. `train` leaves the reduced
  // gradients in the store.
  void train(const Pass& pass, const std::vector<MicroBatch>& micro_batches) {
    run(pass, micro_batches, true);
  }
  void evaluate(const Pass& pass, const std::vector<MicroBatch>& micro_batches) {
    run(pass, micro_batches, false);
  }
  // On one rank: adds `ids` to the text in `cache`, and returns the logits after the last, fp32 [1,
  // vocabulary].
  Tensor extend(KvCache& cache, std::span<const int32_t> ids);

 private:
  void run(const Pass& pass, const std::vector<MicroBatch>& micro_batches, bool trains);

  DecoderConfig config_;
  DecoderOptions options_;
  parallel::ParameterStore store_;
  parallel::ParallelContext context_;
  std::vector<Tensor> rope_tables_;
  ForwardContexts micro_batches_;
  std::vector<std::unique_ptr<parallel::Layer>> layers_;
  std::unique_ptr<parallel::Pipeline> pipeline_;
};

}  // namespace weft::model
