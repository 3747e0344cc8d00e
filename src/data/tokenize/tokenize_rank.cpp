#include "data/tokenize/tokenize_rank.hpp"

#include <boost/asio/packaged_task.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/thread_pool.hpp>
#include <deque>
#include <future>
#include <thread>
#include <utility>

#include "base/activity.hpp"
#include "base/error.hpp"
#include "io/tokens/megatron_writer.hpp"

namespace weft::data {
namespace {

// A few milliseconds of work: enough to hide the hand-over, and little enough to keep every thread busy.
constexpr int64_t kBatchBytes = 128 << 10;
constexpr int64_t kRecordCostBytes = 64;
constexpr int64_t kBatchesPerThread = 8;
constexpr int64_t kMostWaitingBytes = int64_t{256} << 20;
constexpr size_t kTextBlockBytes = 1 << 20;

// Thrown to leave work that lies past an error.
struct WorkAbandoned : std::exception {};

using EncodingTask = std::packaged_task<TokenBlock()>;

class RankWork {
 public:
  RankWork(RawInput& input, const RecordEncoder& encoder, const PartList& parts, int threads,
           RankProgress& progress)
      : input_(input),
        encoder_(encoder),
        parts_(parts),
        progress_(progress),
        most_pending_(kBatchesPerThread * threads),
        threads_(threads) {}

  void run(const std::vector<SpanShare>& shares) {
    try {
      for (const SpanShare& share : shares) do_share(share);
      finish_pending();
    } catch (const WorkAbandoned&) {
      finish_pending();
    } catch (...) {
      if (oldest_failed_) throw;
      // The reader is ahead of the encoders, which may yet find an earlier error.
      if (!batch_.empty()) submit_batch(false, false);
      finish_pending();
      progress_.failed_at = place_;
      throw;
    }
  }

 private:
  // A text file has no record, and is read by the thread that encodes it.
  struct Document {
    const io::RawFile* file;
    int64_t index;  // Of the file, in its span.
    std::optional<io::Record> record;
  };

  struct Pending {
    InputPlace place;
    int64_t bytes;
    std::future<TokenBlock> block;
    std::shared_ptr<PartWriter> part{};  // Null if the task writes its own.
    bool ends_part = false, ends_span = false;
  };

  void do_share(const SpanShare& share) {
    share_ = share;
    place_ = static_cast<int64_t>(share.span) << kRecordPlaceBits;
    abandon_if_past_error(place_);
    const InputSpan& span = parts_.spans[share.span];
    if (is_finished()) {
      progress_.bytes += span.bytes / share.team;
      progress_.reused_bytes += span.bytes / share.team;
      return;
    }
    if (span.kind == InputSpan::Kind::long_text) return submit_long_text(input_.files()[span.first_file]);

    begin_part(0);
    for (size_t index = span.first_file; index < span.first_file + span.file_count; ++index) {
      const io::RawFile& file = input_.files()[index];
      const auto in_span = static_cast<int64_t>(index - span.first_file);
      if (file.format() == io::RawFormat::text) {
        add({&file, in_span, std::nullopt}, file.bytes);
        continue;
      }
      const bool is_range = span.kind == InputSpan::Kind::range;
      const auto reader = is_range ? io::read_record_range(file, span.begin, span.begin + span.bytes)
                                   : input_.open(index, encoder_.conversations(), meter(share.team));
      while (std::optional<io::Record> record = reader->next()) {
        const int64_t bytes = std::ssize(record->json);
        add({&file, in_span, std::move(record)}, bytes);
      }
      if (is_range) progress_.bytes += span.bytes;
    }
    if (part_) submit_batch(true, true);
  }

  io::ByteMeter meter(int team) const {
    return [&bytes = progress_.bytes, team](int64_t more) { bytes += more / team; };
  }

  bool is_mine(int64_t part) const { return part % share_.team == share_.member; }

  // A damaged part is removed.
  static bool is_sound(const std::optional<fs::path>& part) {
    if (!part) return false;
    if (read_part(*part, [](const TokenBlock&) {})) return true;
    fs::remove(*part);
    return false;
  }

  bool is_finished() {
    int64_t mine = 0;
    for (int64_t part = 0;; ++part) {
      const std::optional<fs::path> path = parts_.names(share_.span).find(part);
      if (!path || (is_mine(part) && !is_sound(path))) return false;
      mine += is_mine(part) ? 1 : 0;
      if (PartNames::is_last(*path)) break;
    }
    progress_.reused_parts += mine;
    return true;
  }

  // The records of another rank's part, or of one that is already there, are read and dropped.
  void begin_part(int64_t part) {
    abandon_if_past_error(place_);
    part_index_ = part;
    part_bytes_ = 0;
    part_.reset();
    if (!is_mine(part)) return;
    const PartNames names = parts_.names(share_.span);
    if (is_sound(names.find(part))) {
      ++progress_.reused_parts;
    } else {
      part_ = std::make_shared<PartWriter>(names, part);
    }
  }

  void add(Document document, int64_t bytes) {
    // Only now is it known that the full part was not the last. A range is a single part, and so is a pipe,
    // whose parts are never reused.
    if (part_bytes_ >= parts_.part_bytes && parts_.spans[share_.span].kind != InputSpan::Kind::range &&
        !document.file->is_pipe()) {
      if (part_) submit_batch(true, false);
      begin_part(part_index_ + 1);
    }
    ++place_;
    part_bytes_ += bytes + kRecordCostBytes;
    if (!part_) return;
    batch_.push_back(std::move(document));
    batch_bytes_ += bytes + kRecordCostBytes;
    if (batch_bytes_ >= kBatchBytes) submit_batch(false, false);
  }

  void submit_batch(bool ends_part, bool ends_span) {
    const InputPlace place = place_ - std::ssize(batch_);
    EncodingTask task([this, batch = std::exchange(batch_, {})] { return encode(batch); });
    push({place, std::exchange(batch_bytes_, 0), boost::asio::post(threads_, std::move(task)), part_,
          ends_part, ends_span});
  }

  TokenBlock encode(const std::vector<Document>& batch) const {
    TokenBlock block;
    for (const auto& [file, index, record] : batch) {
      if (record) {
        encoder_.add_record(*file, index, *record, block);
        continue;
      }
      encoder_.add_text_file(*file, index, block, meter(1), [&, &text = *file] {
        if (std::ssize(block.tokens) <= io::kRecordLimitBytes) return;
        refuse("{} unpacks to thousands of times its size; unpack it first", text.name());
      });
    }
    return block;
  }

  void submit_long_text(const io::RawFile& file) {
    EncodingTask task([this, &file, place = place_, names = parts_.names(share_.span)] {
      std::optional<PartWriter> part(std::in_place, names, 0);
      TokenBlock block;
      const bool is_good = encoder_.add_text_file(file, 0, block, meter(1), [&] {
        abandon_if_past_error(place);
        if (block.tokens.size() >= kTextBlockBytes) write(std::exchange(block, {}), *part);
      });
      if (!is_good) part.emplace(names, 0);
      write(block, *part);
      part->commit(true);
      return TokenBlock{};
    });
    push({place_, 0, boost::asio::post(threads_, std::move(task))});
  }

  void write(const TokenBlock& block, PartWriter& part) const {
    part.append(block);
    progress_.tokens += std::ssize(block.tokens) / io::token_width(encoder_.largest_id());
    note_progress();
  }

  void push(Pending pending) {
    pending_bytes_ += pending.bytes;
    pending_.push_back(std::move(pending));
    while (std::ssize(pending_) > most_pending_ || pending_bytes_ > kMostWaitingBytes) finish_oldest();
  }

  void finish_pending() {
    while (!pending_.empty()) finish_oldest();
  }

  void finish_oldest() {
    Pending oldest = std::move(pending_.front());
    pending_.pop_front();
    pending_bytes_ -= oldest.bytes;
    try {
      const TokenBlock block = oldest.block.get();
      if (!oldest.part) return;
      write(block, *oldest.part);
      if (oldest.ends_part) oldest.part->commit(oldest.ends_span);
    } catch (const WorkAbandoned&) {
      return;
    } catch (...) {
      oldest_failed_ = true;
      progress_.failed_at = progress_.stop_after = oldest.place;
      throw;
    }
  }

  void abandon_if_past_error(InputPlace place) const {
    if (place > progress_.stop_after) throw WorkAbandoned();
  }

  RawInput& input_;
  const RecordEncoder& encoder_;
  const PartList& parts_;
  RankProgress& progress_;
  int64_t most_pending_;

  SpanShare share_;
  InputPlace place_ = 0;  // Of the next record.
  int64_t part_index_ = 0, part_bytes_ = 0;
  std::shared_ptr<PartWriter> part_;  // Null while records are dropped.
  std::vector<Document> batch_;
  int64_t batch_bytes_ = 0;
  std::deque<Pending> pending_;
  int64_t pending_bytes_ = 0;
  bool oldest_failed_ = false;
  // Last, since its tasks use the other members. Those that have not begun are dropped with it.
  boost::asio::thread_pool threads_;
};

}  // namespace

void write_parts(RawInput& input, const RecordEncoder& encoder, const PartList& parts,
                 const std::vector<SpanShare>& shares, int threads, RankProgress& progress) {
  RankWork(input, encoder, parts, threads, progress).run(shares);
}

}  // namespace weft::data
