// Writes the index of a checkpoint of a job of any size, without its shards, and prints what that costs.
//
// usage: checkpoint_scale RUN_FILE RANKS FOLDER [KEY=VALUE...]
#include <fmt/core.h>

#include <chrono>

#include "engine/state_transfer.hpp"
#include "hf/model_source.hpp"
#include "io/checkpoint/checkpoint_format.hpp"
#include "model/decoder.hpp"
#include "model/trace/counting_device.hpp"
#include "model/trace/counting_group.hpp"
#include "options/resolve_layout.hpp"
#include "options/run_file.hpp"

namespace weft {
namespace {

void measure(const options::Options& options, int ranks, const std::filesystem::path& folder) {
  const model::DecoderConfig config = hf::ModelSource::from_config(options.model.config).config();
  std::vector<int> nodes(ranks);
  for (int rank = 0; rank < ranks; ++rank) nodes[rank] = rank / 8;
  engine::Layout layout = options::plan_layout(options, config, nodes, hints_of(DeviceKind::cuda));
  layout.decoder.seq_len = 1;  // Or each rank would compute a long RoPE table.

  io::Contents contents;
  std::vector<std::string> tables;
  int64_t all_pieces = 0, writers = 0;
  for (int rank = 0; rank < ranks; ++rank) {
    model::CallLog log;
    model::CountingDevice device({DeviceKind::cuda});
    parallel::Mesh mesh(model::counting_groups(log), layout.mesh, rank);
    model::Decoder decoder(device, mesh, config, layout.decoder, layout.store);
    std::vector<io::checkpoint::Piece> pieces;
    const optim::Optimizer optimizer(decoder.store(), {});
    const engine::ModelState state{decoder.store(), optimizer};
    state.fetch_owned([](const io::PiecePlace& /*place*/) -> float* { return nullptr; },
                      [&](const io::PiecePlace& place) {
                        pieces.push_back({place.section, place.tensor, place.box, rank, std::ssize(pieces)});
                      });
    all_pieces += std::ssize(pieces);
    writers += pieces.empty() ? 0 : 1;
    tables.push_back(io::checkpoint::pack_table({.rank = rank}, pieces));
    if (rank == 0) contents = state.contents();
  }

  const auto start = std::chrono::steady_clock::now();
  io::write_checkpoint_index(folder, contents, tables, 1, {});
  const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
  fmt::print(
      "{}: {} shards with data, {} pieces, a table of {:.0f} MB, an index of {:.0f} MB, written in {:.0f} "
      "s\n",
      engine::describe(layout), writers, all_pieces,
      static_cast<double>(all_pieces * sizeof(io::checkpoint::Piece)) / 1e6,
      static_cast<double>(std::filesystem::file_size(folder / io::checkpoint::kIndexFile)) / 1e6,
      took.count());
}

}  // namespace
}  // namespace weft

int main(int argc, char** argv) try {
  if (argc < 4) weft::refuse("usage: checkpoint_scale RUN_FILE RANKS FOLDER [KEY=VALUE...]");
  weft::options::Options options = weft::options::read_run_file(argv[1], {argv + 4, argv + argc});
  options.train.precision = "bf16";
  weft::measure(options, std::stoi(argv[2]), argv[3]);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
