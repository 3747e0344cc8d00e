// metrics.jsonl, read in one pass and thinned for drawing.
#include "tools/report/report.hpp"

#include <fmt/core.h>

#include <array>
#include <cmath>
#include <nlohmann/json.hpp>
#include <optional>

#include "base/strings.hpp"
#include "io/files.hpp"
#include "tools/report/thinning.hpp"

namespace weft::tools {
namespace {

constexpr auto kDrawnFields = std::to_array<std::string_view>(
    {"loss", "grad_norm", "lr", "tokens_per_s", "peak_memory_mib", "aux_loss", "expert_imbalance",
     "loss_scale", "valid_loss", "valid_loss_weighted", "tokens", "mfu", "z_loss", "reward_margin",
     "reward_accuracy", "valid_reward_accuracy"});
constexpr size_t kMostSources = 24;
constexpr size_t kMostExperts = 1024;

// What is drawn of one row, filled by nlohmann's SAX parser: a tree for each row would take most of the time.
class DrawnRow {
 public:
  std::optional<int64_t> step;
  bool skipped = false;
  std::array<std::optional<double>, kDrawnFields.size()> fields;  // Not a number where the row has null.
  std::vector<std::pair<std::string, double>> sources;
  std::vector<double> expert_load;

  bool null() { return number(std::numeric_limits<double>::quiet_NaN()); }
  bool boolean(bool value) {
    if (depth_ == 1 && field_ == "skipped") skipped = value;
    return true;
  }
  bool number_integer(int64_t value) { return number(static_cast<double>(value)); }
  bool number_unsigned(uint64_t value) {
    if (depth_ == 1 && field_ == "step" && value <= INT64_MAX) step = static_cast<int64_t>(value);
    return number(static_cast<double>(value));
  }
  bool number_float(double value, const std::string& /*spelling*/) { return number(value); }
  static bool string(std::string& /*value*/) { return true; }
  static bool binary(nlohmann::json::binary_t& /*bytes*/) { return false; }
  bool start_object(size_t /*count*/) { return ++depth_ <= Json::kMaxDepth; }
  bool start_array(size_t /*count*/) { return ++depth_ <= Json::kMaxDepth; }
  bool end_object() { return --depth_ >= 0; }
  bool end_array() { return --depth_ >= 0; }
  bool key(std::string& name) {
    (depth_ == 1 ? field_ : member_) = name;
    return true;
  }
  static bool parse_error(size_t /*at*/, const std::string& /*token*/, const std::exception& /*error*/) {
    return false;
  }

 private:
  bool number(double value) {
    if (depth_ == 1) {
      const auto* found = std::ranges::find(kDrawnFields, field_);
      if (found != kDrawnFields.end()) fields.at(found - kDrawnFields.begin()) = value;
    } else if (depth_ == 2 && field_ == "expert_load") {
      expert_load.push_back(value);
    } else if (depth_ == 2 && field_ == "valid_loss_by_source") {
      sources.emplace_back(member_, value);
    }
    return true;
  }

  int depth_ = 0;
  std::string field_, member_;
};

class History {
 public:
  void add(int64_t step, const DrawnRow& row) {
    last_step_ = std::max(last_step_, step);
    skipped_ += row.skipped ? 1 : 0;
    for (size_t i = 0; i < kDrawnFields.size(); ++i) {
      const std::optional<double>& value = row.fields.at(i);
      if (!value) continue;
      curves_.at(i).add(Spread::of(step, *value));
      last_.at(i) = *value;
    }
    for (const auto& [name, loss] : row.sources) add_source(name, Spread::of(step, loss));
    if (row.expert_load.size() > kMostExperts) {
      too_many_experts_ = true;
    } else if (!row.expert_load.empty() &&
               std::ranges::all_of(row.expert_load, [](double share) { return std::isfinite(share); })) {
      expert_load_.add({.first_step = step, .last_step = step, .sums = row.expert_load});
    }
  }

  Json summary(std::vector<std::string>& notes) const {
    if (too_many_sources_) notes.push_back(fmt::format("only the first {} sources are drawn", kMostSources));
    if (too_many_experts_)
      notes.push_back(fmt::format("the load of over {} experts is not drawn", kMostExperts));
    Json curves = Json::object();
    Json last = Json::object();
    for (size_t i = 0; i < kDrawnFields.size(); ++i) {
      if (curves_.at(i).buckets().empty()) continue;
      curves.set(kDrawnFields.at(i), curve_json(curves_.at(i)));
      last.set(kDrawnFields.at(i), with_digits(last_.at(i)));
    }
    Json sources = Json::array();
    for (const auto& [name, curve] : sources_)
      sources.push(Json::object().set("name", name).set("points", curve_json(curve)));
    Json result = Json::object().set("last_step", last_step_).set("skipped", skipped_);
    result.set("curves", curves).set("last", last).set("sources", sources);
    return result.set("expert_load", expert_load_json(expert_load_));
  }

 private:
  using Source = std::pair<std::string, Curve>;

  void add_source(const std::string& name, const Spread& loss) {
    const auto found = std::ranges::find(sources_, name, &Source::first);
    if (found != sources_.end()) {
      found->second.add(loss);
    } else if (sources_.size() < kMostSources) {
      sources_.emplace_back(name, Curve()).second.add(loss);
    } else {
      too_many_sources_ = true;
    }
  }

  int64_t last_step_ = 0, skipped_ = 0;
  std::array<Curve, kDrawnFields.size()> curves_;
  std::array<double, kDrawnFields.size()> last_{};
  std::vector<Source> sources_;
  ExpertLoad expert_load_;
  bool too_many_sources_ = false, too_many_experts_ = false;
};

}  // namespace

Json summarize_metrics(const fs::path& path, std::vector<std::string>& notes) {
  // A running job only appends to the file or replaces it whole, so the mapping stays valid.
  const io::MappedFile file = fs::exists(path) ? io::MappedFile(path) : io::MappedFile();
  History history;
  int64_t bad_lines = 0;
  int64_t first_bad_line = 0;
  std::string_view rest = file.bytes();
  for (int64_t number = 1; !rest.empty(); ++number) {
    const std::string_view line = take_line(rest);
    if (line.empty()) continue;
    DrawnRow row;
    const bool parsed = nlohmann::json::sax_parse(line, &row);
    const bool half_written = rest.empty() && !file.bytes().ends_with('\n');
    if (parsed && row.step) {
      history.add(*row.step, row);
    } else if (!half_written && bad_lines++ == 0) {
      first_bad_line = number;
    }
  }
  if (bad_lines > 0) {
    notes.push_back(
        fmt::format("metrics.jsonl has damaged lines, which are left out: {} in all, from line {}",
                    format_count(bad_lines), first_bad_line));
  }
  return history.summary(notes);
}

}  // namespace weft::tools
