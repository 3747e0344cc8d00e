#include "hf/served_files.hpp"

#include <algorithm>

#include "text/chat/template_source.hpp"
#include "text/tokenizer/end_token.hpp"
#include "text/tokenizer/listed_tokens.hpp"
#include "text/tokenizer/tokenizer_class.hpp"
#include "text/tokenizer/tokenizer_files.hpp"

namespace weft::hf {
namespace {

// For settings that were written for another tokenizer, or for none.
Json with_ids_of(const text::Tokenizer& tokenizer, Json settings) {
  std::vector<int64_t> ends = text::listed_end_ids(settings);
  const size_t listed = ends.size();
  std::erase_if(ends, [&](int64_t id) { return !text::may_end_text(tokenizer, id); });
  const bool is_foreign = ends.size() < listed;
  ends.push_back(*tokenizer.end_token());
  settings.set("eos_token_id", ends.size() == 1 ? Json(ends.front()) : Json::array_of(ends));
  const Json named = text::named_tokens(text::token_settings(tokenizer.files()));
  for (const std::string token : {"bos_token", "pad_token"}) {
    if (!is_foreign || !settings.has(token + "_id")) continue;
    const std::optional<int32_t> id =
        named.has(token) ? tokenizer.id_of(text::token_content(named[token])) : std::nullopt;
    settings.set(token + "_id", id ? Json(*id) : Json());
  }
  return settings;
}

void name_end_token(const text::Tokenizer& tokenizer, ServedFiles& served) {
  const auto lists_end = [&](const Json& settings) {
    return std::ranges::count(text::listed_end_ids(settings), *tokenizer.end_token()) > 0;
  };
  if (lists_end(served.config)) return;
  // Settings that stop only at the end of a turn, beside a config that names no end, are weft's own.
  if (served.config.has("eos_token_id") && served.tokenizer_files.contains(kGenerationFile)) {
    const Json settings = text::parse_tokenizer_file(served.tokenizer_files, kGenerationFile);
    if (!lists_end(settings))
      served.tokenizer_files[kGenerationFile] = with_ids_of(tokenizer, settings).dump(2) + "\n";
  }
  served.config = with_ids_of(tokenizer, served.config);
}

// Whether the config's `eos_token_id` lacks the tokenizer's end token, and not by an override.
bool doubts_listed_ends(const ModelSource& model) {
  const std::optional<int32_t> end = model.tokenizer() ? model.tokenizer()->end_token() : std::nullopt;
  return end && *end < model.config().vocab_size && !was_overridden(model, "eos_token_id") &&
         std::ranges::count(model.config().end_tokens, *end) == 0;
}

}  // namespace

ServedFiles served_files(const ModelSource& model) {
  ServedFiles served{.tokenizer_files = text::last_contents(companion_files(model)),
                     .config = model.config_file.json};
  const std::shared_ptr<const text::Tokenizer> tokenizer = model.own_tokenizer.readable();
  if (!tokenizer) return served;
  text::keep_one_chat_template(served.tokenizer_files);
  if (std::string warning = text::make_class_agree(served.tokenizer_files, model.config().family);
      !warning.empty())
    served.warnings.push_back(std::move(warning));
  if (doubts_listed_ends(model)) name_end_token(*tokenizer, served);
  return served;
}

std::vector<int32_t> stop_tokens(const ModelSource& model) {
  const std::shared_ptr<const text::Tokenizer> tokenizer = model.tokenizer();
  std::vector<int32_t> ids = model.config().end_tokens;
  if (tokenizer && tokenizer->end_token()) ids.insert(ids.begin(), *tokenizer->end_token());
  for (const int64_t id : text::listed_end_ids(model.generation.settings(model.config_file.json)))
    ids.push_back(static_cast<int32_t>(id));
  if (doubts_listed_ends(model))
    std::erase_if(ids, [&](int32_t id) { return !text::may_end_text(*tokenizer, id); });
  return ids;
}

}  // namespace weft::hf
