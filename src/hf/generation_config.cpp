#include "hf/generation_config.hpp"

#include <algorithm>

#include "text/tokenizer/end_token.hpp"

namespace weft::hf {

Json GenerationConfig::settings(const Json& config) const {
  if (file) return Json::parse(*file, origin);
  Json ids = Json::object();
  for (const char* key : kTokenIdKeys) {
    if (config.has(key)) ids.set(key, config[key]);
  }
  return ids;
}

void GenerationConfig::stop_at(int32_t end_of_turn, const Json& config) {
  Json values = settings(config);
  std::vector<int64_t> ends = text::listed_end_ids(values);
  if (std::ranges::count(ends, end_of_turn) == 0) {
    ends.insert(ends.begin(), end_of_turn);
    set(values.set("eos_token_id", Json::array_of(ends)).erase("_from_model_config"));
  } else if (!file) {
    set(values);
  }
}

}  // namespace weft::hf
