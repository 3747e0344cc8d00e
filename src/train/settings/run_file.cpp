#include "train/settings/run_file.hpp"

#include <toml++/toml.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <set>
#include <sstream>

#include "core/error.hpp"
#include "core/text.hpp"
#include "io/files.hpp"
#include "train/models/hub_cache.hpp"
#include "train/settings/toml_text.hpp"
#include "train/state/moved_run.hpp"

namespace weft {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMaxFileBytes = 1 << 20;
constexpr int kMaxKeyParts = 64;
constexpr int64_t kMaxStep = 100'000'000'000;
constexpr size_t kMaxSources = 4096;
constexpr int kMaxValueDepth = 32;
constexpr std::string_view kOverridePrefix = "model.override.";
constexpr std::string_view kColumnsPrefix = "data.columns.";

// The parser limits the nesting of values but not of dotted keys, and frees both by recursion.
void check_key_depth(std::string_view text, const std::string& origin) {
  int dots = 0;
  bool in_comment = false;
  for (const char letter : text) {
    in_comment = letter == '#' || (in_comment && letter != '\n');
    if (letter == '\n' || letter == '=' || letter == ',') dots = 0;
    if (letter == '.' && !in_comment && ++dots > kMaxKeyParts) {
      refuse("{}: a key has more than {} parts", origin, kMaxKeyParts);
    }
  }
}

std::string shown(const toml::node& node) {
  if (node.is_table()) return "a table";
  if (node.is_array()) return "a list";
  if (node.is_string()) return '"' + node.as_string()->get().substr(0, 80) + '"';
  std::ostringstream text;
  node.visit([&](const auto& value) { text << value; });
  return text.str();
}

// Adds the ranges of a text such as "100-120, 305". False if it has another form.
bool parse_ranges(std::string text, std::vector<StepRange>& ranges) {
  std::erase(text, ' ');
  const char* const end = text.data() + text.size();
  for (const char* next = text.data(); next != end;) {
    StepRange range;
    next = std::from_chars(next, end, range.first).ptr;
    range.last = range.first;
    if (next != end && *next == '-') {
      range.last = 0;
      next = std::from_chars(next + 1, end, range.last).ptr;
    }
    if (range.first < 1 || range.last < range.first || range.last > kMaxStep) return false;
    if (next != end) {
      if (*next != ',') return false;
      ++next;
    }
    ranges.push_back(range);
  }
  return true;
}

// Backslashes that are no escapes are taken for those of a Windows path.
toml::table parse_document(std::string text) {
  for (size_t repairs = 0;; ++repairs) {
    try {
      return toml::parse(text);
    } catch (const toml::parse_error& error) {
      if (repairs == kMaxSources || !replace_backslashes(text, error.source().begin.line)) throw;
    }
  }
}

// A table whose key "value" holds `text`, read as TOML or else as JSON. Empty if it is neither.
toml::table parse_value(const std::string& text, const std::string& origin) {
  check_key_depth(text, origin);
  try {
    return toml::parse((text.starts_with('.') ? "value = 0" : "value = ") + text);
  } catch (const toml::parse_error&) {  // NOLINT(bugprone-empty-catch): then it may be JSON.
  }
  try {
    if (text.starts_with('[') || text.starts_with('{'))
      return toml::parse("value = " + toml_text(Json::parse(text, origin)));
  } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch): then it is plain text.
  }
  return {};
}

// Takes values from one place, a file or the command line.
class Reader {
 public:
  Reader(Options& options, std::string origin, fs::path base)
      : table_(option_table(options)),
        config_values_(options.model.override),
        columns_(options.data.columns),
        origin_(std::move(origin)),
        base_(std::move(base)) {}

  void read_table(const toml::table& table, const std::string& prefix) {
    for (const auto& [name, node] : table) {
      const std::string key = prefix + std::string(name.str());
      where_ = fmt::format("{}, line {}", origin_, node.source().begin.line);
      if (node.is_table() && prefix.empty()) {
        read_table(*node.as_table(), key + ".");
      } else if (key.starts_with(kOverridePrefix)) {
        store_config_value(key.substr(kOverridePrefix.size()), node);
      } else {
        assign(find(key), node);
      }
    }
  }

  void read_override(const std::string& setting) {
    where_ = origin_;
    const size_t equals = setting.find('=');
    const std::string key = setting.substr(0, equals);
    const Option& option = find(key.starts_with(kOverridePrefix)  ? "model.override"
                                : key.starts_with(kColumnsPrefix) ? "data.columns"
                                                                  : key);
    if (equals == std::string::npos) refuse("--{0} needs a value, as in --{0}=VALUE", key);
    std::string text = setting.substr(equals + 1);
    if (key.starts_with(kOverridePrefix)) return read_config_value(key.substr(kOverridePrefix.size()), text);
    if (key.starts_with(kColumnsPrefix)) {
      columns_[key.substr(kColumnsPrefix.size())] = text;
      return;
    }
    if (option.key == "data.columns" && !text.starts_with('{'))
      return assign(option, toml::value<std::string>(text));
    if (std::holds_alternative<std::vector<DataSource>*>(option.value)) return read_sources(option, text);
    if (std::holds_alternative<std::vector<StepRange>*>(option.value) && !text.starts_with('['))
      return assign(option, toml::value<std::string>(text));
    if (std::holds_alternative<std::vector<int64_t>*>(option.value) && !text.starts_with('['))
      text = "[" + text + "]";
    const bool wants_text = std::holds_alternative<std::string*>(option.value) ||
                            std::holds_alternative<fs::path*>(option.value) ||
                            std::holds_alternative<Secret*>(option.value);
    if (!wants_text || text.starts_with('"')) {
      if (const toml::table parsed = parse_value(text, origin_); !parsed.empty())
        return assign(option, *parsed.get("value"));
    }
    assign(option, toml::value<std::string>(text));
  }

 private:
  void read_config_value(const std::string& name, const std::string& text) {
    check_key_depth(name, origin_);
    const toml::table parsed = parse_value(text, origin_);
    if (!parsed.empty()) return store_config_value(name, *parsed.get("value"));
    if (text.starts_with('[') || text.starts_with('{'))
      refuse("{}: model.override.{} is {:.80}, which is neither JSON nor TOML", where_, name, text);
    store_config_value(name, toml::value<std::string>(text));
  }

  void read_sources(const Option& option, const std::string& text) {
    const bool is_list = text.starts_with('[') || text.starts_with('{');
    toml::table parsed = is_list || text.starts_with('"') ? parse_value(text, origin_) : toml::table();
    if (parsed.empty() && is_list) parsed = parse_value(with_quoted_paths(text), origin_);
    if (!parsed.empty()) return assign(option, *parsed.get("value"));
    if (text.starts_with("[{")) {
      refuse(
          "{0}: {1} is {2:.80}; write a list as --{1}='[{{path=a.txt, weight=3}}, {{path=b.txt, weight=1}}]'",
          where_, option.key, text);
    }
    assign(option, toml::value<std::string>(text));
  }

  const Option& find(const std::string& key) const {
    std::vector<std::string> keys;
    for (const Option& option : table_) {
      if (option.key == key) return option;
      keys.emplace_back(option.key);
    }
    // A right name in the wrong section is the commonest slip.
    const std::string name = "." + key.substr(key.rfind('.') + 1);
    const auto moved =
        std::find_if(keys.begin(), keys.end(), [&](const auto& other) { return other.ends_with(name); });
    refuse("{}: unknown key {}{}", where_, key.substr(0, 80),
           moved != keys.end() ? "; did you mean " + *moved + "?" : did_you_mean(key, keys));
  }

  [[noreturn]] void reject(const Option& option, const toml::node& node, std::string_view wanted) const {
    refuse("{}: {} is {}; it must be {}", where_, option.key, shown(node), wanted);
  }

  void check_range(const Option& option, const toml::node& node, double value) const {
    if (std::isnan(value)) reject(option, node, "a number");
    if (value < option.least) {
      reject(option, node,
             option.least > 0 && option.least < 1 ? "above 0" : fmt::format("at least {}", option.least));
    }
    if (value > option.most)
      reject(option, node, option.most < 1 ? "below 1" : fmt::format("at most {}", option.most));
  }

  void store(const Option& option, const toml::node& node, bool& place) const {
    if (!node.is_boolean()) reject(option, node, "true or false");
    place = node.as_boolean()->get();
  }

  void store(const Option& option, const toml::node& node, double& place) const {
    if (!node.is_number()) reject(option, node, "a number");
    place =
        node.is_integer() ? static_cast<double>(node.as_integer()->get()) : node.as_floating_point()->get();
    check_range(option, node, place);
  }

  void store(const Option& option, const toml::node& node, int64_t& place) const {
    double number = 0.5;
    if (node.is_number()) store(option, node, number);
    if (number != std::floor(number) || (!node.is_integer() && number > 9e18))
      reject(option, node, "a whole number");
    place = node.is_integer() ? node.as_integer()->get() : static_cast<int64_t>(number);
  }

  void store(const Option& option, const toml::node& node, std::vector<int64_t>& place) const {
    if (!node.is_array()) reject(option, node, "a list of whole numbers, such as [3, 4]");
    place.clear();
    for (const toml::node& item : *node.as_array()) store(option, item, place.emplace_back());
  }

  // A range is [first, last], "first-last", or one step. A text may hold several, with commas between them.
  void store(const Option& option, const toml::node& node, std::vector<StepRange>& place) const {
    constexpr std::string_view kWanted =
        "a list of ranges of steps from 1 on, such as [[100, 120], [305, 305]] or \"100-120,305\"";
    place.clear();
    const auto add = [&](const toml::node& item) {
      if (item.is_string()) {
        if (!parse_ranges(item.as_string()->get(), place)) reject(option, item, kWanted);
        return;
      }
      std::vector<int64_t> ends;
      if (item.is_array()) store(option, item, ends);
      if (item.is_integer()) ends.assign(2, item.as_integer()->get());
      if (ends.size() != 2 || ends[0] < 1 || ends[0] > ends[1] || ends[1] > kMaxStep)
        reject(option, item, kWanted);
      place.push_back({ends[0], ends[1]});
    };
    const toml::array* list = node.as_array();
    if (list == nullptr) return add(node);
    if (list->size() == 2 && list->is_homogeneous<int64_t>()) {
      refuse(
          "{0}: {1} is [{2}, {3}], which could be one range or two steps; write [[{2}, {3}]] or \"{2},{3}\"",
          where_, option.key, shown((*list)[0]), shown((*list)[1]));
    }
    for (const toml::node& item : *list) add(item);
  }

  void store(const Option& option, const toml::node& node, Secret& place) const {
    place.text = node.value_or(std::string());
    if (node.is_string() &&
        (place.empty() || place.text.starts_with("http://") || place.text.starts_with("https://")))
      return;
    refuse("{}: {} must be an address that starts with http:// or https://", where_, option.key);
  }

  void store(const Option& option, const toml::node& node, std::string& place) const {
    if (option.or_path) {
      place = path_of(option, node);
      std::error_code absent;
      if (place.empty() || is_choice(option, place) ||
          node.value_or(std::string()).find_first_of("./\\") != std::string::npos ||
          fs::exists(place, absent))
        return;
      reject(option, node, fmt::format("a file's path, {}", list_choices(option.choices)));
    }
    place = node.value_or(std::string());
    if (!is_choice(option, place)) reject(option, node, list_choices(option.choices));
  }

  void store(const Option& option, const toml::node& node, fs::path& place) const {
    const bool may_be_on_hub = option.key.starts_with("model.") || option.key == "data.tokenizer";
    const std::string text = node.value_or(std::string());
    place = may_be_on_hub && is_hub_name(text, base_) ? fs::path(text) : path_of(option, node);
  }

  fs::path path_of(const Option& option, const toml::node& node) const {
    if (!node.is_string()) reject(option, node, "a path in quotes");
    std::string text = node.as_string()->get();
    if (text.empty() || is_choice(option, text)) return text;
    std::error_code unreadable;
    if (!fs::exists(base_ / text, unreadable)) text = native_path(with_escapes_undone(text), base_);
    // The shell leaves a ~ alone after "--key=".
    if (const char* home = std::getenv("HOME"); home != nullptr && text.starts_with("~/"))
      text = home + text.substr(1);
    fs::path path =
        fs::weakly_canonical((base_ / text).parent_path(), unreadable) / (base_ / text).filename();
    path = (unreadable ? base_ / text : path).lexically_normal();
    return path.has_filename() ? path : path.parent_path();
  }

  DataSource source_of(const Option& option, const toml::node& node) const {
    if (node.is_string()) return {path_of(option, node)};
    if (!node.is_table()) reject(option, node, "a path in quotes, or a list of {path = \"...\", weight = 1}");
    DataSource source;
    for (const auto& [name, value] : *node.as_table()) {
      const std::string key = fmt::format("the {} of a source of {}", name.str(), option.key);
      if (name == "path") {
        source.path = path_of({.key = key, .choices = option.choices}, value);
      } else if (name == "weight") {
        store({.key = key, .least = 1e-15}, value, source.weight);
      } else {
        refuse("{}: a source of {} has the unknown key {:.80}; it takes path and weight", where_, option.key,
               name.str());
      }
    }
    if (source.path.empty()) refuse("{}: a source of {} has no path", where_, option.key);
    return source;
  }

  void store(const Option& option, const toml::node& node, std::vector<DataSource>& place) const {
    place.clear();
    if (const toml::array* list = node.as_array()) {
      if (list->size() > kMaxSources)
        refuse("{}: {} has more than {} sources; join some in a folder", where_, option.key, kMaxSources);
      for (const toml::node& item : *list) place.push_back(source_of(option, item));
    } else {
      place.push_back(source_of(option, node));
      if (place[0].path.empty()) place.clear();
    }
    std::set<fs::path> paths;
    for (const auto& [path, weight] : place) {
      if (path.empty()) refuse("{}: a source of {} has no path", where_, option.key);
      if (!paths.insert(path).second)
        refuse("{}: {} names {} twice; name it once, with a larger weight", where_, option.key,
               path.string());
      if ((weight > 0) != (place[0].weight > 0)) {
        refuse("{}: only some sources of {} have a weight; give one to each, or to none to mix them by size",
               where_, option.key);
      }
    }
  }

  void store(const Option& option, const toml::node& node, ConfigValues& place) {
    if (!node.is_table()) reject(option, node, "a table, as in model.override.rope_theta = 1e6");
    place.clear();
    for (const auto& [name, value] : *node.as_table()) store_config_value(std::string(name.str()), value);
  }

  void store(const Option& option, const toml::node& node, ColumnNames& place) const {
    if (node.is_string()) {
      place = parse_columns(node.as_string()->get(), fmt::format("{}: {}", where_, option.key));
      return;
    }
    if (!node.is_table()) reject(option, node, R"(a table, as in {prompt = "question"})");
    place.clear();
    for (const auto& [name, value] : *node.as_table()) {
      if (!value.is_string())
        reject({.key = fmt::format("{}.{}", option.key, name.str())}, value, "a name in quotes");
      place[std::string(name.str())] = value.as_string()->get();
    }
  }

  // A table is taken apart, so that it changes only the keys that it names.
  void store_config_value(const std::string& name, const toml::node& node) {
    if (name.empty() || name.starts_with('.') || name.ends_with('.') ||
        name.find("..") != std::string::npos || std::ranges::count(name, '.') > kMaxValueDepth) {
      refuse("{}: model.override.{:.80} is no key of a config, such as rope_theta or rope_scaling.factor",
             where_, name);
    }
    if (const toml::table* table = node.as_table(); table != nullptr && !table->empty()) {
      for (const auto& [part, value] : *table)
        store_config_value(fmt::format("{}.{}", name, part.str()), value);
      return;
    }
    std::erase_if(config_values_, [&](const auto& other) {
      return other.first.starts_with(name + ".") || name.starts_with(other.first + ".");
    });
    config_values_[name] = json_of(name, node, 0).dump();
  }

  Json json_of(const std::string& name, const toml::node& node, int depth) const {
    if (depth > kMaxValueDepth)
      refuse("{}: model.override.{} is nested more than {} deep", where_, name, kMaxValueDepth);
    if (node.is_boolean()) return node.as_boolean()->get();
    if (node.is_integer()) return node.as_integer()->get();
    if (node.is_string()) return node.as_string()->get() == "null" ? Json() : Json(node.as_string()->get());
    if (node.is_floating_point() && std::isfinite(node.as_floating_point()->get()))
      return node.as_floating_point()->get();
    Json json = node.is_array() ? Json::array() : Json::object();
    if (node.is_array()) {
      for (const toml::node& item : *node.as_array()) json.push(json_of(name, item, depth + 1));
    } else if (node.is_table()) {
      for (const auto& [part, value] : *node.as_table())
        json.set(part.str(), json_of(name, value, depth + 1));
    } else {
      refuse(
          "{}: model.override.{} holds {}, which a config cannot; give a finite number or a text in quotes",
          where_, name, shown(node));
    }
    return json;
  }

  static bool is_choice(const Option& option, const std::string& text) {
    return std::find(option.choices.begin(), option.choices.end(), text) != option.choices.end();
  }

  // Some keys say one thing in different ways. One on the command line replaces its rivals in the file.
  void assign(const Option& option, const toml::node& node) {
    std::visit([&](auto* place) { store(option, node, *place); }, option.value);
    if (!option.given() || (option.key == "data.valid_fraction" && option.text() == "0")) return;
    static const std::vector<std::set<std::string_view>> rival_sets{
        {"model.from", "model.config"},
        {"data.valid", "data.valid_fraction"},
        {"train.steps", "train.epochs", "train.tokens"}};
    for (const auto& rivals : rival_sets) {
      if (!rivals.contains(option.key)) continue;
      for (const std::string_view rival : rivals) {
        if (rival == option.key) continue;
        if (seen_.contains(rival))
          refuse("{}: {} and {} are both given; keep one", where_, rival, option.key);
        find(std::string(rival)).clear();
      }
    }
    seen_.insert(option.key);
  }

  std::vector<Option> table_;
  ConfigValues& config_values_;
  ColumnNames& columns_;
  std::string origin_;
  fs::path base_;
  std::string where_;
  std::set<std::string_view> seen_;
};

}  // namespace

Options read_run_file(const fs::path& path, const std::vector<std::string>& overrides) {
  // weft's own spelling of a long data.skip can be several times the user's.
  const bool is_in_run_folder = fs::exists(path.parent_path() / "launches.jsonl");
  return parse_run_file(read_text(path, (is_in_run_folder ? 16 : 1) * kMaxFileBytes), path, overrides);
}

Options parse_run_file(std::string_view text, const fs::path& path,
                       const std::vector<std::string>& overrides) {
  check_key_depth(text, path);
  Options options;
  try {
    Reader(options, path, fs::absolute(path).parent_path()).read_table(parse_document(std::string(text)), "");
  } catch (const toml::parse_error& error) {
    refuse("{}, line {}: not valid TOML: {}", path.string(), error.source().begin.line, error.description());
  }
  if (text.starts_with(kResolvedHeader.substr(0, 17)))
    follow_moved_run(options, fs::absolute(path).parent_path());
  apply_overrides(options, overrides);
  if (options.train.out.empty()) options.train.out = fs::current_path() / "runs" / path.stem();
  return options;
}

void apply_overrides(Options& options, const std::vector<std::string>& overrides) {
  Reader command_line(options, "command line", fs::current_path());
  for (const std::string& setting : overrides) {
    command_line.read_override(setting);
    options.parallel.held_keys.push_back(setting.substr(0, setting.find('=')));
  }
}

ColumnNames parse_columns(std::string_view text, std::string_view what) {
  ColumnNames columns;
  for (size_t begin = 0, end = 0; begin < text.size(); begin = end + 1) {
    end = std::min(text.find(',', begin), text.size());
    std::string_view pair = text.substr(begin, end - begin);
    while (pair.starts_with(' ')) pair.remove_prefix(1);
    const size_t equals = pair.find('=');
    if (equals == std::string_view::npos || equals == 0 || equals + 1 == pair.size()) {
      refuse("{} is \"{:.80}\"; write it as prompt=question,completion=answer, with weft's names on the left",
             what, text);
    }
    if (!columns.emplace(pair.substr(0, equals), pair.substr(equals + 1)).second)
      refuse("{} names {:.80} twice; keep one", what, pair.substr(0, equals));
  }
  return columns;
}

std::string format_run_file(Options options) {
  std::string text(kResolvedHeader);
  std::string_view section;
  for (const Option& option : option_table(options)) {
    if (!option.given() || std::holds_alternative<Secret*>(option.value)) continue;
    const size_t dot = option.key.find('.');
    if (option.key.substr(0, dot) != section) {
      section = option.key.substr(0, dot);
      text += fmt::format("\n[{}]\n", section);
    }
    text += fmt::format("{} = {}\n", option.key.substr(dot + 1), option.text());
  }
  return text;
}

}  // namespace weft
