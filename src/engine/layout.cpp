#include "engine/layout.hpp"

#include <fmt/ranges.h>

namespace weft::engine {

std::string describe(const Layout& layout) {
  const parallel::MeshShape& mesh = layout.mesh;
  std::string text = fmt::format("dp={}", mesh.dp);
  for (const auto& [axis, size] :
       {std::pair{"tp", mesh.tp}, {"sp", mesh.cp}, {"pp", mesh.pp}, {"ep", mesh.ep}}) {
    if (size > 1) text += fmt::format(" {}={}", axis, size);
  }
  if (mesh.inner_ring < mesh.cp) text += fmt::format(" inner_ring={}", mesh.inner_ring);
  if (layout.decoder.stage_layers.size() > 1)
    text += fmt::format(" stage_layers={}", layout.decoder.stage_layers);
  return layout.store.zero > 0 ? text + fmt::format(" zero={} over {}", layout.store.zero, mesh.zero_size)
                               : text;
}

}  // namespace weft::engine
