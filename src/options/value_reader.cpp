#include "options/value_reader.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <set>

#include "base/error.hpp"
#include "base/strings.hpp"
#include "options/run_file.hpp"
#include "options/typed_path.hpp"

namespace weft::options {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMaxStep = 100'000'000'000;
constexpr size_t kMaxSources = 4096, kMaxNames = 4096;
constexpr int kMaxValueDepth = 32;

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

bool is_choice(const Option& option, const std::string& text) {
  return std::ranges::count(option.choices, text) > 0;
}

class ValueReader {
 public:
  explicit ValueReader(const ValueOrigin& origin) : origin_(origin) {}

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
      reject(option, node,
             node.is_number() && number < 1 && option.key.ends_with("_steps")
                 ? (option.key == "schedule.warmup_steps"
                        ? "a whole number of steps, not a share of the run, which is schedule.warmup_ratio"
                        : "a whole number of steps, not a share of the run")
                 : "a whole number");
    place = node.is_integer() ? node.as_integer()->get() : static_cast<int64_t>(number);
  }

  void store(const Option& option, const toml::node& node, std::vector<int64_t>& place) const {
    if (!node.is_array()) reject(option, node, "a list of whole numbers, such as [3, 4]");
    place.clear();
    for (const toml::node& item : *node.as_array()) store(option, item, place.emplace_back());
  }

  // One name needs no list.
  void store(const Option& option, const toml::node& node, std::vector<std::string>& place) const {
    place.clear();
    for (const toml::node* item : items_of(option, node)) {
      place.push_back(item->value_or(std::string()));
      if (place.back().empty()) reject(option, *item, R"(a list of names in quotes, such as ["a", "b"])");
    }
  }

  void store(const Option& option, const toml::node& node, std::vector<optim::ParameterGroup>& place) const {
    place.clear();
    for (const toml::node* item : items_of(option, node)) {
      constexpr std::string_view kWanted = R"(a list of {match = "*.bias", lr_scale = 1, weight_decay = 0})";
      if (!item->is_table()) reject(option, *item, kWanted);
      optim::ParameterGroup& group = place.emplace_back();
      for (const auto& [name, value] : *item->as_table()) {
        const std::string key = fmt::format("the {:.80} of a group of {}", name.str(), option.key);
        if (name == "match") {
          group.match = value.value_or(std::string());
        } else if (name == "lr_scale" || name == "weight_decay") {
          store({.key = key, .on_resume = option.on_resume}, value,
                name == "lr_scale" ? group.lr_scale : group.weight_decay.emplace());
        } else {
          refuse("{}: a group of {} has the unknown key {:.80}; it takes match, lr_scale and weight_decay",
                 origin_.where, option.key, name.str());
        }
      }
      if (group.match.empty()) reject(option, *item, kWanted);
    }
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
          origin_.where, option.key, origin_.document.shown((*list)[0]), origin_.document.shown((*list)[1]));
    }
    for (const toml::node& item : *list) add(item);
  }

  void store(const Option& option, const toml::node& node, Secret& place) const {
    place.text = node.value_or(std::string());
    if (node.is_string() &&
        (place.empty() || place.text.starts_with("http://") || place.text.starts_with("https://")))
      return;
    refuse("{}: {} must be an address that starts with http:// or https://", origin_.where, option.key);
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
    if (!is_choice(option, place))
      reject(option, node, list_choices(option.choices) + did_you_mean(place, option.choices));
  }

  void store(const Option& option, const toml::node& node, fs::path& place) const {
    place = path_of(option, node);
  }

  void store(const Option& option, const toml::node& node, std::vector<DataSource>& place) const {
    place.clear();
    if (const toml::array* list = node.as_array()) {
      if (list->size() > kMaxSources)
        refuse("{}: {} has more than {} sources; join some in a folder", origin_.where, option.key,
               kMaxSources);
      for (const toml::node& item : *list) place.push_back(source_of(option, item));
    } else {
      place.push_back(source_of(option, node));
      if (place[0].path.empty()) place.clear();
    }
    std::set<fs::path> paths;
    for (const auto& [path, weight] : place) {
      if (path.empty()) refuse("{}: a source of {} has no path", origin_.where, option.key);
      if (!paths.insert(path).second)
        refuse("{}: {} names {} twice; name it once, with a larger weight", origin_.where, option.key,
               path.string());
      if ((weight > 0) != (place[0].weight > 0)) {
        refuse("{}: only some sources of {} have a weight; give one to each, or to none to mix them by size",
               origin_.where, option.key);
      }
    }
  }

  void store(const Option& option, const toml::node& node, ConfigValues& place) const {
    if (!node.is_table()) reject(option, node, "a table, as in model.override.rope_theta = 1e6");
    place.clear();
    for (const auto& [name, value] : *node.as_table())
      read_config_value(place, std::string(name.str()), value, origin_);
  }

  void store(const Option& option, const toml::node& node, ColumnNames& place) const {
    if (node.is_string()) {
      place = parse_columns(node.as_string()->get(), fmt::format("{}: {}", origin_.where, option.key));
      return;
    }
    if (!node.is_table()) reject(option, node, R"(a table, as in {prompt = "question"})");
    place.clear();
    for (const auto& [name, value] : *node.as_table()) {
      if (!value.is_string())
        reject({fmt::format("{}.{}", option.key, name.str()), option.on_resume}, value, "a name in quotes");
      if (!value.as_string()->get().empty()) place[std::string(name.str())] = value.as_string()->get();
    }
  }

 private:
  [[noreturn]] void reject(const Option& option, const toml::node& node, std::string_view wanted) const {
    refuse("{}: {} is {}; it must be {}", origin_.where, option.key, origin_.document.shown(node), wanted);
  }

  std::vector<const toml::node*> items_of(const Option& option, const toml::node& node) const {
    if (!node.is_array()) return {&node};
    if (node.as_array()->size() > kMaxNames)
      refuse("{}: {} has more than {} entries", origin_.where, option.key, kMaxNames);
    std::vector<const toml::node*> items;
    for (const toml::node& item : *node.as_array()) items.push_back(&item);
    return items;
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

  fs::path path_of(const Option& option, const toml::node& node) const {
    if (!node.is_string()) reject(option, node, "a path in quotes");
    const std::string& text = node.as_string()->get();
    if (text.empty() || is_choice(option, text)) return text;
    if (text.find('\0') != std::string::npos)
      refuse("{}: {} holds a zero byte, which no path can", origin_.where, option.key);
    // A new run folder names nothing in either reading, so it takes more to doubt its spelling.
    const bool is_output = option.key == "train.out" && !origin_.document.has_bad_escape(node);
    const bool in_file = origin_.document.is_file();
    const WindowsGuess guess = is_output == in_file ? WindowsGuess::kNeedsFolder
                               : in_file            ? WindowsGuess::kAnyRelative
                                                    : WindowsGuess::kNeedsFile;
    return resolved_path(
        text,
        {.base = origin_.base, .guess = guess, .from_toml = in_file, .may_be_on_hub = option.may_be_on_hub});
  }

  DataSource source_of(const Option& option, const toml::node& node) const {
    if (node.is_string()) return {path_of(option, node)};
    if (!node.is_table()) reject(option, node, "a path in quotes, or a list of {path = \"...\", weight = 1}");
    DataSource source;
    for (const auto& [name, value] : *node.as_table()) {
      const std::string key = fmt::format("the {} of a source of {}", name.str(), option.key);
      if (name == "path") {
        source.path = path_of({.key = key, .on_resume = option.on_resume, .choices = option.choices}, value);
      } else if (name == "weight") {
        store({.key = key, .on_resume = option.on_resume, .least = 1e-15}, value, source.weight);
      } else {
        refuse("{}: a source of {} has the unknown key {:.80}; it takes path and weight", origin_.where,
               option.key, name.str());
      }
    }
    if (source.path.empty()) refuse("{}: a source of {} has no path", origin_.where, option.key);
    return source;
  }

  const ValueOrigin& origin_;
};

Json json_of(const std::string& name, const toml::node& node, int depth, const ValueOrigin& origin) {
  if (depth > kMaxValueDepth)
    refuse("{}: model.override.{} is nested more than {} deep", origin.where, name, kMaxValueDepth);
  if (node.is_boolean()) return node.as_boolean()->get();
  if (node.is_integer()) return node.as_integer()->get();
  if (node.is_string()) return node.as_string()->get() == "null" ? Json() : Json(node.as_string()->get());
  if (node.is_floating_point() && std::isfinite(node.as_floating_point()->get()))
    return node.as_floating_point()->get();
  Json json = node.is_array() ? Json::array() : Json::object();
  if (node.is_array()) {
    for (const toml::node& item : *node.as_array()) json.push(json_of(name, item, depth + 1, origin));
  } else if (node.is_table()) {
    for (const auto& [part, value] : *node.as_table())
      json.set(part.str(), json_of(name, value, depth + 1, origin));
  } else {
    refuse("{}: model.override.{} holds {}, which a config cannot; give a finite number or a text in quotes",
           origin.where, name, origin.document.shown(node));
  }
  return json;
}

}  // namespace

void read_value(const Option& option, const toml::node& node, const ValueOrigin& origin) {
  std::visit([&](auto* place) { ValueReader(origin).store(option, node, *place); }, option.value);
}

void read_config_value(ConfigValues& values, const std::string& name, const toml::node& node,
                       const ValueOrigin& origin) {
  if (name.empty() || name.starts_with('.') || name.ends_with('.') || name.find("..") != std::string::npos ||
      std::ranges::count(name, '.') > kMaxValueDepth) {
    refuse("{}: model.override.{:.80} is no key of a config, such as rope_theta or rope_scaling.factor",
           origin.where, name);
  }
  if (const toml::table* table = node.as_table(); table != nullptr && !table->empty()) {
    for (const auto& [part, value] : *table)
      read_config_value(values, fmt::format("{}.{}", name, part.str()), value, origin);
    return;
  }
  std::erase_if(values, [&](const auto& other) {
    return other.first.starts_with(name + ".") || name.starts_with(other.first + ".");
  });
  values[name] = json_of(name, node, 0, origin).dump();
}

}  // namespace weft::options
