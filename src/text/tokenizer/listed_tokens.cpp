#include "text/tokenizer/listed_tokens.hpp"

#include <charconv>
#include <map>
#include <set>

#include "base/error.hpp"
#include "text/tokenizer/tokenizer_files.hpp"

namespace weft::text {
namespace {

constexpr const char* kDecoderKey = "added_tokens_decoder";

std::vector<Json> extra_tokens(const Json& settings) {
  const Json list =
      settings[settings.has("extra_special_tokens") ? "extra_special_tokens" : "additional_special_tokens"];
  return list.is_array() ? list.items() : std::vector<Json>{};
}

// With every flag spelled out, in the order in which `tokenizers` writes them.
Json full_entry(const Json& entry, int64_t id, bool special) {
  const Json flags = entry.is_object() ? entry : Json::object();
  special = flags.get_bool("special", special);
  Json result = Json::object().set("id", id).set("content", token_content(entry));
  for (const char* key : {"single_word", "lstrip", "rstrip"}) result.set(key, flags.get_bool(key, false));
  return result.set("normalized", flags.get_bool("normalized", !special)).set("special", special);
}

// The added tokens of a tokenizer.json. A new one takes the next id, whatever id its list gives it.
class AddedTokenList {
 public:
  explicit AddedTokenList(const Json& rules)
      : vocabulary_(rules["model"]["vocab"]),
        entries_(rules["added_tokens"].items()),
        next_id_(vocabulary_.size()) {
    for (size_t index = 0; index < entries_.size(); ++index) {
      const std::string content = token_content(entries_[index]);
      if (!content.empty() && !places_.contains(content)) places_[content] = {index, take_id(content)};
    }
  }

  void add_if_new(const Json& entry, bool special) {
    const std::string content = token_content(entry);
    if (content.empty() || places_.contains(content)) return;
    const Place place = places_[content] = {entries_.size(), take_id(content)};
    entries_.push_back(full_entry(entry, place.id, special));
    changed_ = true;
  }

  void add_or_replace(const Json& entry) {
    const auto found = places_.find(token_content(entry));
    if (found == places_.end()) return add_if_new(entry, false);
    const auto [index, id] = found->second;
    const Json wanted = full_entry(entry, id, false);
    // Whether a token is special changes no id.
    if (full_entry(entries_[index], id, false).set("special", wanted["special"]) == wanted) return;
    entries_[index] = wanted;
    changed_ = true;
  }

  std::optional<int64_t> id_of(const std::string& content) const {
    if (const auto found = places_.find(content); found != places_.end()) return found->second.id;
    return vocabulary_.has(content) ? std::optional(vocabulary_.get_int(content)) : std::nullopt;
  }
  bool changed() const { return changed_; }
  Json entries() const { return Json::array_of(entries_); }

 private:
  struct Place {
    size_t index = 0;
    int64_t id = 0;
  };

  int64_t take_id(const std::string& content) {
    return vocabulary_.has(content) ? vocabulary_.get_int(content) : next_id_++;
  }

  Json vocabulary_;
  std::vector<Json> entries_;
  int64_t next_id_;
  std::map<std::string, Place> places_;
  bool changed_ = false;
};

std::multimap<int64_t, Json> decoder_by_id(const Json& decoder) {
  std::multimap<int64_t, Json> entries;
  for (const std::string& key : decoder.keys()) {
    int64_t id = 0;
    if (std::from_chars(key.data(), key.data() + key.size(), id).ec != std::errc())
      refuse("{} has the key \"{:.40}\"; its keys must be ids", decoder.where(), key);
    entries.emplace(id, decoder[key]);
  }
  return entries;
}

}  // namespace

Json token_settings(const TokenizerFiles& files, const fs::path& folder) {
  Json settings = parse_tokenizer_file(files, kTokenizerConfigFile, folder);
  if (settings.has(kDecoderKey)) return settings;
  const Json older = parse_tokenizer_file(files, kSpecialTokensFile, folder);
  for (const std::string& key : older.keys()) settings.set(key, older[key]);
  return settings;
}

Json named_tokens(const Json& settings) {
  Json named = Json::object();
  const auto take = [&](const Json& from, const std::string& key) {
    const Json entry = from[key];
    if (entry.is_string() || (entry.is_object() && entry["content"].is_string())) named.set(key, entry);
  };
  // In this order they get their ids, if they are new.
  for (const char* role : {"bos", "eos", "unk", "sep", "pad", "cls", "mask"})
    take(settings, fmt::format("{}_token", role));
  const auto take_all = [&](const Json& from) {
    for (const std::string& key : from.is_object() ? from.keys() : std::vector<std::string>{})
      take(from, key);
  };
  // `transformers` puts any other named tokens in the place of `model_specific_special_tokens`.
  const Json extra = settings["extra_special_tokens"];
  bool has_others = extra.is_object() && extra.size() > 0;
  for (const std::string& key : settings.keys()) {
    if (!key.ends_with("_token") || named.has(key)) continue;
    has_others |= settings[key].is_string();
    take(settings, key);
  }
  take_all(extra);
  if (!has_others) take_all(settings["model_specific_special_tokens"]);
  return named;
}

std::string token_content(const Json& entry) {
  return entry.is_object() ? entry.get_string("content") : entry.as_string();
}

std::optional<int64_t> id_in_rules(const Json& rules, const std::string& content) {
  return AddedTokenList(rules).id_of(content);
}

bool add_listed_tokens(Json& rules, const TokenizerFiles& files, const fs::path& folder) {
  const Json settings = token_settings(files, folder);
  const Json named = named_tokens(settings);
  std::vector<Json> special;
  for (const std::string& key : named.keys()) special.push_back(named[key]);
  for (const Json& entry : extra_tokens(settings)) special.push_back(entry);

  AddedTokenList list(rules);
  if (settings.has(kDecoderKey)) {
    for (const auto& [id, entry] : decoder_by_id(settings[kDecoderKey])) list.add_or_replace(entry);
  } else {
    const Json ids = parse_tokenizer_file(files, kAddedTokensFile, folder);
    std::multimap<int64_t, std::string> by_id;
    for (const std::string& content : ids.keys()) by_id.emplace(ids.get_int(content), content);
    std::set<std::string> special_contents;
    for (const Json& entry : special) special_contents.insert(token_content(entry));
    for (const auto& [id, content] : by_id) list.add_if_new(content, special_contents.contains(content));
  }
  for (const Json& entry : special) list.add_if_new(entry, true);
  if (list.changed()) rules.set("added_tokens", list.entries());
  return list.changed();
}

}  // namespace weft::text
