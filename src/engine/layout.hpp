// How a run is split over its ranks.
#pragma once

#include <string>

#include "model/config.hpp"
#include "model/decoder_options.hpp"
#include "parallel/zero/parameter_store.hpp"

namespace weft::engine {

struct Layout {
  parallel::MeshShape mesh;
  parallel::StoreOptions store;
  model::DecoderOptions decoder;
  int64_t micro_batch = 1;
  bool traces = false;
};

// Validation holds this many micro-batches on the host at once.
constexpr int64_t kValidationMicroBatches = 64;

// Collective. Makes and connects all the groups that a trainer will ask the mesh for.
void open_groups(parallel::Mesh& mesh, const model::DecoderConfig& model, const Layout& layout);

// "dp=4 tp=2", leaving out the axes of size 1.
std::string describe(const Layout& layout);

}  // namespace weft::engine
