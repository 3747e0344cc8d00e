// The examples' configs and layouts.
#include <gtest/gtest.h>

#include "hf/config_override.hpp"
#include "io/files.hpp"
#include "options/resolve_layout.hpp"
#include "options/run_file.hpp"

namespace weft {
namespace {

TEST(Examples, each_model_and_layout_is_accepted_on_its_ranks) {
  for (const auto& [name, ranks] :
       {std::pair{"gpt2-124m", 8}, {"llama3-8b-long", 32}, {"mixtral-8x7b", 64}}) {
    const options::Options options = options::read_run_file(
        std::filesystem::path(WEFT_EXAMPLES) / name / "run.toml", {"train.precision=bf16"});
    const Json config = hf::overridden_config(io::read_json(options.model.config), options.model.override);
    std::vector<int> nodes(ranks);
    for (int rank = 0; rank < ranks; ++rank) nodes[rank] = rank / 8;
    EXPECT_EQ(
        options::plan_layout(options, hf::read_decoder_config(config), nodes, {16384, 1 << 30}).mesh.ranks(),
        ranks);
  }
}

}  // namespace
}  // namespace weft
