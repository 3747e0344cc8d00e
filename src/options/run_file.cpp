#include "options/run_file.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "base/error.hpp"
#include "io/files.hpp"
#include "options/key_advice.hpp"
#include "options/moved_run.hpp"
#include "options/typed_path.hpp"
#include "options/value_reader.hpp"

namespace weft::options {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMaxFileBytes = 1 << 20;
constexpr std::string_view kOverridePrefix = "model.override.";
constexpr std::string_view kColumnsPrefix = "data.columns.";

template <class... Types>
bool is_of_type(const Option& option) {
  return (std::holds_alternative<Types*>(option.value) || ...);
}

// "a,b" or "[a, b]", as a shell leaves a list.
std::string names_as_toml(std::string_view text) {
  if (text.starts_with('[') && text.ends_with(']')) text = text.substr(1, text.size() - 2);
  Json names = Json::array();
  for (size_t begin = 0, end = 0; (begin = text.find_first_not_of(", ", end)) != std::string_view::npos;) {
    end = std::min(text.find_first_of(", ", begin), text.size());
    names.push(text.substr(begin, end - begin));
  }
  return toml_text(names);
}

// Takes settings from one place, a file or the command line.
class Reader {
 public:
  Reader(Options& options, std::string origin, fs::path base)
      : options_(options),
        table_(option_table_with_aliases(options)),
        origin_(std::move(origin)),
        base_(std::move(base)) {}

  void read_table(const TomlDocument& document, const toml::table& table, const std::string& prefix) {
    for (const auto& [name, node] : table) {
      const std::string key = prefix + std::string(name.str());
      const ValueOrigin origin{document, fmt::format("{}, line {}", origin_, node.source().begin.line),
                               base_};
      if (node.is_table() && prefix.empty()) {
        read_table(document, *node.as_table(), key + ".");
        continue;
      }
      const bool is_config_value = key.starts_with(kOverridePrefix);
      const Option& option = find(is_config_value ? "model.override" : key, origin.where);
      if (!option.takes_paths() && document.has_bad_escape(node)) {
        refuse(
            "{}: not valid TOML: {} has a backslash that starts no escape; double it, or use 'single quotes'",
            origin.where, option.key);
      }
      if (is_config_value) {
        read_config_value(options_.model.override, key.substr(kOverridePrefix.size()), node, origin);
      } else {
        assign(option, node, origin);
      }
    }
  }

  void read_override(const std::string& setting) {
    const size_t equals = setting.find('=');
    const std::string key = setting.substr(0, equals);
    const Option& option = find(key.starts_with(kOverridePrefix)  ? "model.override"
                                : key.starts_with(kColumnsPrefix) ? "data.columns"
                                                                  : key,
                                origin_);
    if (equals == std::string::npos) refuse("--{0} needs a value, as in --{0}=VALUE", key);
    const std::string text = setting.substr(equals + 1);
    if (key.starts_with(kOverridePrefix)) return override_config(key.substr(kOverridePrefix.size()), text);
    if (key.starts_with(kColumnsPrefix)) return override_column(key.substr(kColumnsPrefix.size()), text);
    const TomlDocument document = flag_value(option, text);
    assign(option, document.value(), {document, origin_, base_});
  }

 private:
  const Option& find(std::string_view key, const std::string& where) const {
    const auto found = std::ranges::find(table_, key, &Option::key);
    if (found == table_.end()) refuse("{}: unknown key {:.80}; {}", where, key, advice_on_key(key));
    return *found;
  }

  // A flag's value needs no quotes around a text, and no brackets around a list.
  TomlDocument flag_value(const Option& option, const std::string& text) const {
    const bool is_list = text.starts_with('[') || text.starts_with('{');
    std::error_code absent;
    if (text.empty() || (option.takes_paths() && fs::exists(base_ / text, absent)))
      return TomlDocument::of_text(text);
    const bool is_toml = is_of_type<bool, int64_t, double, ConfigValues>(option) || text.starts_with('"') ||
                         (is_list && !is_of_type<std::string, fs::path, Secret>(option));
    std::optional<TomlDocument> document = is_toml ? TomlDocument::of_value(text, origin_) : std::nullopt;
    if (!document && !is_list && is_of_type<std::vector<int64_t>>(option))
      document = TomlDocument::of_value("[" + text + "]", origin_);
    if (!document && is_of_type<std::vector<std::string>>(option))
      document = TomlDocument::of_value(names_as_toml(text), origin_);
    if (!document && is_list && is_of_type<std::vector<DataSource>>(option)) {
      document = TomlDocument::of_value(with_quoted_paths(text), origin_);
      if (!document && text.starts_with("[{")) {
        refuse(
            "{0}: {1} is {2:.80}; write a list as --{1}='[{{path=a.txt, weight=3}}, {{path=b.txt, "
            "weight=1}}]'",
            origin_, option.key, text);
      }
    }
    return document ? *std::move(document) : TomlDocument::of_text(text);
  }

  void override_config(const std::string& name, const std::string& text) {
    ConfigValues& values = options_.model.override;
    if (text.empty()) {
      std::erase_if(values,
                    [&](const auto& one) { return one.first == name || one.first.starts_with(name + "."); });
      return;
    }
    std::optional<TomlDocument> document = TomlDocument::of_value(text, origin_);
    if (!document && (text.starts_with('[') || text.starts_with('{')))
      refuse("{}: model.override.{} is {:.80}, which is neither JSON nor TOML", origin_, name, text);
    if (!document) document = TomlDocument::of_text(text);
    read_config_value(values, name, document->value(), {*document, origin_, base_});
  }

  void override_column(const std::string& name, const std::string& text) {
    options_.data.columns.erase(name);
    if (!text.empty()) options_.data.columns[name] = text;
  }

  // In one place, the two names of a key must agree.
  void assign(const Option& option, const toml::node& node, const ValueOrigin& origin) {
    std::string_view& last_name = last_names_[option.alias_of.empty() ? option.key : option.alias_of];
    const bool clears = node.is_string() && node.as_string()->get().empty();
    const std::string_view other = std::exchange(last_name, clears ? "" : option.key);
    if (clears || other.empty() || other == option.key) return store(option, node, origin);
    const std::string before = option.text();
    store(option, node, origin);
    if (option.text() != before) {
      refuse("{}: {} is {} and {} is {}, but they are two names of one key; keep one", origin.where, other,
             before, option.key, option.text());
    }
  }

  // Some keys say one thing in different ways. One on the command line replaces its rivals in the file.
  void store(const Option& option, const toml::node& node, const ValueOrigin& origin) {
    if (node.is_string() && node.as_string()->get().empty()) {
      seen_.erase(option.key);
      return option.clear();
    }
    read_value(option, node, origin);
    if (!option.given() || (option.key == "data.valid_fraction" && option.text() == "0")) return;
    static const std::vector<std::set<std::string_view>> rival_sets{
        {"model.from", "model.config"},
        {"data.valid", "data.valid_fraction"},
        {"schedule.warmup_steps", "schedule.warmup_ratio"},
        {"train.steps", "train.epochs", "train.tokens"}};
    for (const auto& rivals : rival_sets) {
      if (!rivals.contains(option.key)) continue;
      for (const std::string_view rival : rivals) {
        if (rival == option.key) continue;
        if (seen_.contains(rival))
          refuse("{}: {} and {} are both given; keep one", origin.where, rival, option.key);
        find(rival, origin.where).clear();
      }
    }
    seen_.insert(option.key);
  }

  Options& options_;
  std::vector<Option> table_;
  std::string origin_;
  fs::path base_;
  std::set<std::string_view> seen_;
  std::map<std::string_view, std::string_view> last_names_;  // By main key: the name that it was last given.
};

// Takes a name, bare or in quotes, and the sign after it. Empty if that is none of `signs`.
std::string take_column_name(std::string_view& rest, std::string_view signs) {
  const auto skip_spaces = [&] { rest.remove_prefix(std::min(rest.find_first_not_of(' '), rest.size())); };
  skip_spaces();
  const bool is_quoted = rest.starts_with('"') || rest.starts_with('\'');
  const size_t end = is_quoted ? rest.find(rest[0], 1) : rest.find_first_of(signs);
  if (end == std::string_view::npos) return {};
  std::string name(is_quoted ? rest.substr(1, end - 1) : rest.substr(0, end));
  if (!is_quoted) name.erase(name.find_last_not_of(' ') + 1);
  rest.remove_prefix(is_quoted ? end + 1 : end);
  skip_spaces();
  if (rest.find_first_of(signs) != 0) return {};
  rest.remove_prefix(1);
  return name;
}

// `inside` stood between braces.
ColumnNames parse_column_table(std::string_view inside, std::string_view what) {
  ColumnNames columns;
  const std::string pairs = std::string(inside) + ",";
  for (std::string_view rest = pairs; rest.find_first_not_of(", ") != std::string_view::npos;) {
    const std::string name = take_column_name(rest, "=:");
    const std::string key = take_column_name(rest, ",");
    if (name.empty() || key.empty())
      refuse("{} is {{{:.80}}}; write it as {{prompt=question, completion=answer}}", what, inside);
    if (!columns.emplace(name, key).second) refuse("{} names {:.80} twice; keep one", what, name);
  }
  return columns;
}

}  // namespace

Options read_run_file(const fs::path& path, const std::vector<std::string>& overrides) {
  // weft's own spelling of a long data.skip can be several times the user's.
  const bool is_in_run_folder = fs::exists(path.parent_path() / kLaunchesFile);
  return parse_run_file(io::read_text(path, (is_in_run_folder ? 16 : 1) * kMaxFileBytes), path, overrides);
}

Options parse_run_file(std::string_view text, const fs::path& path,
                       const std::vector<std::string>& overrides) {
  const TomlDocument document = TomlDocument::of_file(std::string(text), path);
  const fs::path folder = fs::absolute(path).parent_path();
  Options options;
  Reader(options, path, folder).read_table(document, document.table(), "");
  if (text.starts_with(kResolvedHeader.substr(0, 17))) follow_moved_run(options, folder);
  apply_overrides(options, overrides);
  if (options.train.out.empty()) options.train.out = fs::current_path() / "runs" / path.stem();
  return options;
}

void apply_overrides(Options& options, const std::vector<std::string>& overrides) {
  Reader command_line(options, "command line", fs::current_path());
  for (const std::string& setting : overrides) {
    command_line.read_override(setting);
    const std::string key = main_key(setting.substr(0, setting.find('=')));
    std::erase(options.parallel.held_keys, key);
    if (setting.find('=') + 1 < setting.size()) options.parallel.held_keys.push_back(key);
  }
}

ColumnNames parse_columns(std::string_view text, std::string_view what) {
  if (const size_t first = text.find_first_not_of(' ');
      first != std::string_view::npos && text[first] == '{') {
    const size_t last = text.find_last_not_of(' ');
    if (text[last] != '}')
      refuse("{} is {:.80}, which lacks its closing brace; put it all in quotes", what, text);
    return parse_column_table(text.substr(first + 1, last - first - 1), what);
  }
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

namespace {

bool is_recorded(const Option& option) {
  return option.given() && !std::holds_alternative<Secret*>(option.value);
}

}  // namespace

Json flat_settings(Options options) {
  Json settings = Json::object();
  for (const Option& option : option_table(options)) {
    if (!is_recorded(option)) continue;
    const std::string text = option.text();
    settings.set(option.key,
                 text.starts_with('[') || text.starts_with('{') ? Json(text) : Json::parse(text, option.key));
  }
  return settings;
}

std::string format_run_file(Options options) {
  std::string text(kResolvedHeader);
  std::string_view section;
  for (const Option& option : option_table(options)) {
    if (!is_recorded(option)) continue;
    const size_t dot = option.key.find('.');
    if (option.key.substr(0, dot) != section) {
      section = option.key.substr(0, dot);
      text += fmt::format("\n[{}]\n", section);
    }
    text += fmt::format("{} = {}\n", option.key.substr(dot + 1), option.text());
  }
  return text;
}

}  // namespace weft::options
