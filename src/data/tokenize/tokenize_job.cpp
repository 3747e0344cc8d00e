#include "data/tokenize/tokenize_job.hpp"

#include <algorithm>
#include <future>
#include <random>
#include <set>
#include <utility>

#include "base/error.hpp"
#include "data/tokenize/tokenize_phase.hpp"
#include "io/tokens/megatron_writer.hpp"

namespace weft::data {
namespace {

PartList list_parts(job::Job& job, const std::vector<io::RawFile>& files, const RecordEncoder& encoder,
                    const TokenizeOutput& output) {
  PartList parts{output.parts, output.part_bytes > 0 ? output.part_bytes : choose_part_bytes(files), {}, {}};
  std::string ranged;
  on_leader(job, [&] {
    for (const io::RawFile& file : files)
      ranged += static_cast<char>(file.bytes > parts.part_bytes && io::can_read_ranges(file));
  });
  parts.spans = cut_into_spans(files, job.broadcast(ranged), parts.part_bytes);

  // Nothing tells whether a pipe gives what it gave before, so its parts are never reused.
  const std::string this_launch =
      job.broadcast(fmt::format("{} {}", std::random_device()(), std::random_device()()));
  const std::string settings = encoder.fingerprint();
  for (const InputSpan& span : parts.spans) {
    Digest key;
    key.add(fmt::format("{} {} {} {};", settings, parts.part_bytes, span.begin, span.bytes));
    for (size_t index = span.first_file; index < span.first_file + span.file_count; ++index) {
      const io::RawFile& file = files[index];
      key.add(file.path.filename().native());
      key.add(file.is_pipe() ? fmt::format("{} {}", this_launch, index) : file.stamp);
    }
    parts.keys.push_back(key.hex());
  }
  return parts;
}

// The refused file will be mended, which outdates all its parts.
void remove_useless_parts(const PartList& parts, const std::vector<io::RawFile>& files,
                          const PhaseFailure& failure) {
  const size_t failed_file = parts.spans.at(failure.place >> kRecordPlaceBits).first_file;
  std::set<std::string> useless;
  for (size_t span = 0; span < parts.spans.size(); ++span) {
    const size_t file = parts.spans[span].first_file;
    if (files[file].is_pipe() || (failure.bad_input && file == failed_file)) useless.insert(parts.keys[span]);
  }
  remove_parts(parts.folder,
               [&](const std::string& key, bool /*finished*/) { return useless.contains(key); });
}

void check_unchanged(const std::vector<io::RawFile>& files) {
  for (const io::RawFile& file : files) {
    if (file.is_pipe() || io::examine_file(file.path).stamp == file.stamp) continue;
    refuse("{} changed while it was being tokenized; try again once it is complete", file.name());
  }
}

void copy_block(const TokenBlock& block, io::MegatronWriter& writer) {
  const std::string_view tokens = block.tokens;
  int64_t begin = 0;
  for (const int64_t end : block.ends) {
    writer.append_packed(tokens.substr(begin, end - begin));
    writer.end_document();
    begin = end;
  }
  writer.append_packed(tokens.substr(begin));
}

TokenizeTotals join_parts(const PartList& parts, const std::vector<io::RawFile>& files,
                          const RecordEncoder& encoder, const TokenizeOutput& output,
                          std::future<std::string>& info, RankProgress& progress) {
  io::MegatronWriter writer(output.prefix, encoder.largest_id());
  io::AtomicFile* loss = encoder.conversations() ? &writer.add_sidecar(".loss") : nullptr;
  if (info.valid()) writer.add_sidecar(".info").write(info.get());

  TokenizeTotals totals;
  io::Remarks of_part;
  const auto copy = [&](const TokenBlock& block) {
    of_part.add(block.remarks);
    copy_block(block, writer);
    if (loss != nullptr) loss->write(block.loss);
    totals.documents += std::ssize(block.ends);
    totals.tokens += std::ssize(block.tokens) / io::token_width(encoder.largest_id());
    totals.loss_tokens += std::ssize(block.loss) - std::ranges::count(block.loss, '\0');
    progress.tokens = totals.tokens;
  };
  for (size_t span = 0; span < parts.spans.size(); ++span) {
    for (int64_t part = 0;; ++part) {
      const std::optional<fs::path> path = parts.names(span).find(part);
      if (!path) fail("a part is missing from {}; all ranks must share that folder", parts.folder.string());
      if (!read_part(*path, copy)) fail("{} is damaged; the same command will make it again", path->string());
      totals.remarks.add(std::exchange(of_part, {}), static_cast<int64_t>(parts.spans[span].first_file));
      if (PartNames::is_last(*path)) break;
    }
    progress.bytes += parts.spans[span].bytes;
  }
  for (io::Remarks::Entry& entry : totals.remarks.entries())
    io::resolve_line(files.at(entry.first.file), entry.first);
  if (totals.documents == 0) {
    remove_parts(parts.folder,
                 [&](const std::string& key, bool) { return std::ranges::count(parts.keys, key) > 0; });
    std::string why;
    for (const std::string& line : describe_remarks(totals.remarks, files)) why += "\n  " + line;
    refuse("{}{} holds no record{}{}", files.front().name(),
           files.size() > 1 ? ", like the other inputs," : "", why.empty() ? "" : " that can be used", why);
  }
  writer.commit({".loss", ".info"});
  return totals;
}

}  // namespace

std::vector<std::string> describe_remarks(const io::Remarks& remarks, const std::vector<io::RawFile>& files) {
  return remarks.lines("record", [&](const io::Remarks::Entry& entry) {
    return describe_place(files.at(entry.first.file), entry.first) +
           (entry.detail.empty() ? "" : ": " + entry.detail);
  });
}

TokenizeTotals tokenize_files(job::Job& job, RawInput& input, const RecordEncoder& encoder,
                              const TokenizeOutput& output) {
  const std::vector<io::RawFile>& files = input.files();
  WEFT_ASSERT(!files.empty());
  // It hashes the whole vocabulary, which would hold up a short job.
  std::future<std::string> info;
  if (output.info && job.leads()) info = std::async(std::launch::async, output.info);
  const PartList parts = list_parts(job, files, encoder, output);
  int64_t total_bytes = 0;
  for (const io::RawFile& file : files) total_bytes += file.bytes;
  if (std::ranges::any_of(files, &io::RawFile::is_pipe)) total_bytes = 0;

  const PhaseResult written = run_phase(job, "tokenizing", total_bytes, [&](RankProgress& progress) {
    const std::vector<SpanShare> shares =
        assign_spans(files, parts.spans, parts.part_bytes, job.rank(), job.size());
    write_parts(input, encoder, parts, shares, output.threads, progress);
  });
  if (written.failure && job.leads()) remove_useless_parts(parts, files, *written.failure);
  written.raise_failure();

  TokenizeTotals totals;
  run_phase(job, "joining parts", total_bytes, [&](RankProgress& progress) {
    if (!job.leads()) return;
    check_unchanged(files);
    totals = join_parts(parts, files, encoder, output, info, progress);
  }).raise_failure();
  totals.reused_parts = written.reused_parts;
  return totals;
}

}  // namespace weft::data
