// All that the report shows of one run folder.
#include "tools/report/report.hpp"

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/strings.hpp"
#include "io/files.hpp"
#include "io/metrics/webhook.hpp"
#include "run/state/launches.hpp"

namespace weft::tools {
namespace {

bool is_setting_name(std::string_view key) {
  return key.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_.") == std::string_view::npos;
}

// A resolved run file has a setting to a line. Read as text, it shows what the run was given, whichever
// release wrote it. weft saves no webhook there, but a user may have added one.
Json settings_in(std::string_view rest) {
  Json settings = Json::object();
  std::string section;
  while (!rest.empty()) {
    const std::string_view line = take_line(rest);
    if (line.starts_with('[')) {
      section = fmt::format("{}.", trimmed(line.substr(1, line.find(']') - 1)));
    } else if (const size_t equals = line.find('='); equals != std::string_view::npos) {
      const std::string key = fmt::format("{}{}", section, trimmed(line.substr(0, equals)));
      if (!is_setting_name(key) || !contains(key, '.') || key.ends_with("webhook")) continue;
      settings.set(key, io::hide_addresses(std::string(trimmed(line.substr(equals + 1)))));
    }
  }
  return settings;
}

// Each is [key, old, new], with null for a setting that is absent.
Json changes_between(const Json& before, const Json& after) {
  Json changes = Json::array();
  const auto add = [&](const std::string& key) {
    changes.push(Json::array().push(key).push(before[key]).push(after[key]));
  };
  for (const std::string& key : after.keys()) {
    if (before[key] != after[key]) add(key);
  }
  for (const std::string& key : before.keys()) {
    if (!after.has(key)) add(key);
  }
  return changes;
}

Json summarize_launches(const fs::path& folder) {
  Json launches = Json::array();
  Json before;
  for (const run::Launch& launch : run::read_launches(folder)) {
    const Json settings = settings_in(launch.settings);
    Json item = Json::object().set("time", launch.unix_seconds).set("after_step", launch.from.step);
    item.set("layout", launch.layout).set("device", launch.device);
    launches.push(item.set("changes", changes_between(before.is_null() ? settings : before, settings)));
    before = settings;
  }
  return launches;
}

}  // namespace

Json summarize_run(const fs::path& folder, const std::string& name) {
  std::vector<std::string> notes;
  Json run = Json::object().set("name", name).set("folder", folder.string());
  run.set("metrics", summarize_metrics(folder / "metrics.jsonl", notes));
  const auto add = [&](std::string_view key, std::string_view file, const Json& fallback, const auto& read) {
    run.set(key, fallback);
    try {
      if (fs::exists(folder / file)) run.set(key, read(folder / file));
    } catch (const InputError& error) {
      notes.push_back(fmt::format("{} is left out: {}", file, io::hide_addresses(error.what())));
    }
  };
  add("settings", "run.toml", Json::object(),
      [](const auto& path) { return settings_in(io::read_text(path)); });
  add("launches", "launches.jsonl", Json::array(), [&](const auto&) { return summarize_launches(folder); });
  add("trace", "trace.json", Json(), [&](const auto& path) { return summarize_trace(path, notes); });
  for (const std::string& note : notes) log_line(fmt::format("warning: {}: {}", folder.string(), note));
  return run.set("notes", Json::array_of(notes));
}

}  // namespace weft::tools
