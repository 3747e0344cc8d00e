#include "run/watch/trace_file.hpp"

#include <fmt/core.h>

namespace weft::run {
namespace {

constexpr int kTracedSteps = 20;

}  // namespace

TraceFile::TraceFile(job::HostGroup& job, Timeline& timeline, const parallel::MeshShape& shape,
                     const std::filesystem::path& path)
    : job_(job), timeline_(timeline) {
  if (job.leads()) {
    file_.emplace(path);
    std::string text = R"({"displayTimeUnit": "ms", "otherData": {"format_version": 1}, "traceEvents": [)";
    for (int rank = 0; rank < job.size(); ++rank) {
      const parallel::MeshPlace place = parallel::place_of(rank, shape);
      text += fmt::format(
          R"x({0}{{"ph": "M", "pid": {1}, "name": "process_name", "args": {{"name": "rank {1} (pp {2}, dp {3}, sp {4}, tp {5})"}}}})x",
          rank == 0 ? "\n" : ",\n", rank, place.pp, place.dp, place.cp, place.tp);
    }
    file_->write(text);
  }
  job.barrier();  // The ranks' clocks start together.
  timeline.start();
}

void TraceFile::add_step(bool last) {
  if (!timeline_.running()) return;
  std::string text;
  for (const Timeline::Entry& entry : timeline_.take()) {
    // The names are weft's own, and hold nothing that JSON must escape.
    const auto add = [&](char phase, double seconds, const std::string& more) {
      text += fmt::format(
          ",\n"
          R"({{"ph": "{}", "pid": {}, "tid": 0, "cat": "{}", "name": "{}", "ts": {:.3f}, {}}})",
          phase, job_.rank(), entry.category, entry.name, seconds * 1e6, more);
    };
    if (entry.category != "transfer") {
      add('X', entry.start_seconds,
          fmt::format(R"("dur": {:.3f})", (entry.end_seconds - entry.start_seconds) * 1e6));
      continue;
    }
    const std::string id = fmt::format(R"("id2": {{"local": "{:#x}"}})", ++transfers_);
    add('b', entry.start_seconds, id);
    add('e', entry.end_seconds, id);
  }
  for (const std::string& part : job_.gather(text)) file_->write(part);
  if (!last && ++steps_ < kTracedSteps) return;
  timeline_.stop();
  if (!file_) return;
  file_->write("\n]}\n");
  file_->commit();
}

}  // namespace weft::run
