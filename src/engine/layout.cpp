#include "engine/layout.hpp"

#include <fmt/ranges.h>

#include "model/decoder.hpp"

namespace weft::engine {

void open_groups(parallel::Mesh& mesh, const model::DecoderConfig& model, const Layout& layout) {
  model::Decoder::open_groups(mesh, model, layout.decoder);
  if (layout.store.muon) mesh.connect_weight_shards();
  // For their ordered sums.
  if (layout.store.exact && layout.mesh.tp > 2) mesh.connect_tensor_ranks();
  if (layout.store.exact && layout.mesh.cp > 2) mesh.connect_context_ranks();
}

std::string describe(const Layout& layout) {
  const parallel::MeshShape& mesh = layout.mesh;
  std::string text = fmt::format("dp={}", mesh.dp);
  for (const auto& [axis, size] : {std::pair{"tp", mesh.tp},
                                   {"sp", mesh.cp},
                                   {"ulysses", mesh.ulysses},
                                   {"pp", mesh.pp},
                                   {"ep", mesh.ep}}) {
    if (size > 1) text += fmt::format(" {}={}", axis, size);
  }
  if (mesh.inner_ring < mesh.ring()) text += fmt::format(" inner_ring={}", mesh.inner_ring);
  if (layout.decoder.stage_layers.size() > 1)
    text += fmt::format(" stage_layers={}", layout.decoder.stage_layers);
  return layout.store.zero > 0 ? text + fmt::format(" zero={} over {}", layout.store.zero, mesh.zero_size)
                               : text;
}

}  // namespace weft::engine
