// One step of trace.json, cut down to what a page can draw.
#include "tools/report/report.hpp"

#include <algorithm>
#include <map>

#include "base/error.hpp"
#include "base/strings.hpp"
#include "io/files.hpp"
#include "tools/report/thinning.hpp"

namespace weft::tools {
namespace {

constexpr size_t kMostRanksDrawnInFull = 16;
constexpr size_t kMostTracks = 64;
constexpr size_t kMostSpans = 16384;

struct TracedSpan {
  std::string name;
  double start_us = 0, length_us = 0;
  bool waits = false;
};

struct Track {
  std::string name;
  TracedSpan step;
  std::vector<TracedSpan> spans;  // Of `step`.
};

// A trace can hold gigabytes. TraceFile writes an event to a line, so only the lines with `mark` are parsed.
template <class Visit>
void for_each_event(const io::MappedFile& file, std::string_view mark, const Visit& visit) {
  std::string_view rest = file.bytes();
  for (int64_t number = 1; !rest.empty(); ++number) {
    std::string_view line = take_line(rest);
    if (!contains(line, mark)) continue;
    if (line.ends_with(',')) line.remove_suffix(1);
    visit(Json::parse(line, "trace.json", number));
  }
}

TracedSpan span_of(const Json& event) {
  return {event.get_string("name"), event.get_double("ts"), event.get_double("dur"),
          event.get_string("cat") == "wait"};
}

Json track_json(const Track& track, double origin_us) {
  Json spans = Json::array();
  for (const TracedSpan& span : track.spans) {
    Json item = Json::array().push(span.name).push(with_digits((span.start_us - origin_us) / 1e3));
    spans.push(item.push(with_digits(span.length_us / 1e3, 4)).push(span.waits));
  }
  return Json::object().set("name", track.name).set("spans", spans);
}

}  // namespace

Json summarize_trace(const fs::path& path, std::vector<std::string>& notes) {
  const io::MappedFile file(path);
  std::map<int64_t, Track> tracks;
  for_each_event(file, R"("ph": "M")", [&](const Json& event) {
    tracks[event.get_int("pid")].name = event.at("args").get_string("name");
  });
  const size_t ranks = tracks.size();
  if (ranks > kMostRanksDrawnInFull)
    std::erase_if(tracks,
                  [](const auto& track) { return !track.second.name.ends_with("dp 0, sp 0, tp 0)"); });
  while (tracks.size() > kMostTracks) tracks.erase(std::prev(tracks.end()));

  for_each_event(file, R"("cat": "step")", [&](const Json& event) {
    if (const auto found = tracks.find(event.get_int("pid")); found != tracks.end())
      found->second.step = span_of(event);
  });
  if (tracks.empty() || tracks.begin()->second.step.name.empty()) refuse("trace.json holds no step");

  double origin_us = tracks.begin()->second.step.start_us;
  for (const auto& [rank, track] : tracks) origin_us = std::min(origin_us, track.step.start_us);
  for_each_event(file, R"("ph": "X")", [&](const Json& event) {
    const auto found = tracks.find(event.get_int("pid"));
    if (found == tracks.end() || event.get_string("cat") == "step") return;
    Track& track = found->second;
    TracedSpan span = span_of(event);
    if (span.start_us >= track.step.start_us && span.start_us <= track.step.start_us + track.step.length_us)
      track.spans.push_back(std::move(span));
  });

  Json drawn = Json::array();
  bool crowded = false;
  for (auto& [rank, track] : tracks) {
    if (const size_t room = kMostSpans / tracks.size(); track.spans.size() > room) {
      std::ranges::sort(track.spans, std::greater(), &TracedSpan::length_us);
      track.spans.resize(room);
      crowded = true;
    }
    drawn.push(track_json(track, origin_us));
  }
  if (crowded) notes.emplace_back("the timeline leaves out its shortest spans; trace.json has them all");
  return Json::object()
      .set("name", tracks.begin()->second.step.name)
      .set("ranks_in_all", ranks)
      .set("ranks", drawn);
}

}  // namespace weft::tools
