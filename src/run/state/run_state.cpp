#include "run/state/run_state.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace weft::run {
namespace {

constexpr int64_t kFormatVersion = 1;

Json json_of_states(const std::vector<data::SourceState>& sources) {
  Json list = Json::array();
  for (const data::SourceState& source : sources) {
    Json entry = Json::object().set("path", source.path).set("identity", source.identity);
    list.push(entry.set("share", source.share).set("start", source.start).set("shuffle", source.shuffle));
  }
  return list;
}

std::vector<data::SourceState> read_source_states(const Json& list) {
  std::vector<data::SourceState> sources;
  for (const Json& entry : list.items()) {
    const data::SourceState& source = sources.emplace_back(
        data::SourceState{entry.get_string("identity"), entry.get_string("path"), entry.get_int("share"),
                          entry.get_int("start"), entry.get_int("shuffle")});
    if (source.share < 1 || source.share > INT32_MAX || source.start < 0)
      refuse("{} is damaged: its share or its start is out of range", entry.where());
  }
  return sources;
}

}  // namespace

Json json_of(const data::BlendState& blend) {
  return Json::object()
      .set("since", blend.since)
      .set("sources", json_of_states(blend.sources))
      .set("retired", json_of_states(blend.retired));
}

data::BlendState read_blend_state(const Json& json) {
  return {json.get_int("since", 0), read_source_states(json["sources"]), read_source_states(json["retired"])};
}

std::string format_run_state(const RunState& state) {
  Json settings = Json::object();
  for (const auto& [key, setting] : state.settings) {
    Json entry = Json::object().set("text", setting.text);
    if (!setting.identity.empty()) entry.set("identity", setting.identity);
    settings.set(key, entry);
  }
  const Progress& progress = state.progress;
  return Json::object()
      .set("format_version", kFormatVersion)
      .set("step", progress.step)
      .set("updates", progress.updates)
      .set("windows_taken", progress.sequences_taken)
      .set("batches_skipped", progress.batches_skipped)
      .set("mixture", json_of(progress.blend))
      .set("bad_steps_in_a_row", progress.bad_steps_in_a_row)
      .set("loss_scale", progress.scaler.scale)
      .set("loss_scale_good", progress.scaler.good)
      .set("loss_scale_bad", progress.scaler.bad)
      .set("gradient_range", progress.gradient_range)
      .set("owes_validation", progress.owes_validation)
      .set("last_unmarked_step", progress.last_unmarked_step)
      .set("tokens_seen", progress.tokens_seen)
      .set("best_step", progress.best_step)
      .set("best_loss", progress.best_loss)
      .set("best_by", progress.best_by)
      .set("precision", state.precision)
      .set("total_steps", state.total_steps)
      .set("settings", settings)
      .dump(2);
}

RunState read_run_state(const io::CheckpointReader& checkpoint) {
  const Json json =
      Json::parse(checkpoint.document(kStateDocument), (checkpoint.folder() / kStateDocument).string());
  if (json.get_int("format_version") > kFormatVersion) {
    refuse("{} was written by a newer weft; use that release", checkpoint.folder().string());
  }
  RunState state{.precision = json.get_string("precision"), .total_steps = json.get_int("total_steps")};
  Progress& progress = state.progress;
  progress.step = json.get_int("step");
  progress.updates = json.get_int("updates");
  progress.sequences_taken = json.get_int("windows_taken");
  progress.batches_skipped = json.get_int("batches_skipped", 0);
  progress.bad_steps_in_a_row = json.get_int("bad_steps_in_a_row");
  progress.scaler = {.scale = json.get_double("loss_scale"),
                     .good = json.get_int("loss_scale_good"),
                     .bad = json.get_int("loss_scale_bad")};
  progress.gradient_range = static_cast<int>(json.get_int("gradient_range", 0));
  progress.owes_validation = json.get_bool("owes_validation", false);
  progress.blend = read_blend_state(json["mixture"]);
  progress.last_unmarked_step = json.get_int("last_unmarked_step", progress.step);
  const Json settings = json.at("settings");
  for (const std::string& key : settings.keys()) {
    state.settings[key] = {settings[key].get_string("text"), settings[key].get_string("identity", "")};
  }
  // An earlier release counted no tokens, so its sequences are taken as full.
  const auto number = [&](const char* key) {
    return settings.has(key) ? Json::parse(state.settings[key].text, settings.where()).as_int() : 0;
  };
  progress.tokens_seen = json.has("tokens_seen")
                             ? json.get_int("tokens_seen")
                             : progress.step * number("train.global_batch") * number("data.seq_len");
  progress.best_step = json.get_int("best_step", 0);
  progress.best_loss = json.get_double("best_loss", 0);
  progress.best_by = json.get_string("best_by", "");
  // An earlier release read one source, from the start.
  if (progress.blend.sources.empty() && settings.has("data.train")) {
    const Setting& data = state.settings["data.train"];
    progress.blend.sources.push_back(
        {data.identity, Json::parse(data.text, settings.where()).as_string(), 1});
  }
  return state;
}

}  // namespace weft::run
