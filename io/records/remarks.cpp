#include "io/records/remarks.hpp"

#include <algorithm>
#include <utility>

#include "base/error.hpp"
#include "base/json.hpp"
#include "base/strings.hpp"
#include "io/records/record_remarks.hpp"

namespace weft::io {
namespace {

constexpr int64_t kRemarksVersion = 1;
// Keys' names come from the data, so remarks that quote one are without number.
constexpr size_t kMostRemarks = 200;

// Empty for another remark.
std::string_view unused_key_in(std::string_view what) {
  if (!what.starts_with(kUnusedKeyStart) || !what.ends_with(kUnusedKeyEnd)) return {};
  return what.substr(kUnusedKeyStart.size(), what.size() - kUnusedKeyStart.size() - kUnusedKeyEnd.size());
}

std::string without_control_bytes(std::string text) {
  std::ranges::replace_if(text, [](uint8_t byte) { return byte < ' ' || byte == 0x7f; }, '?');
  return text;
}

}  // namespace

void Remarks::add(Entry entry) {
  auto same = std::ranges::find(entries_, entry.what, &Entry::what);
  if (same == entries_.end() && entries_.size() >= kMostRemarks && contains(entry.what, "key \"")) {
    entry.what = "further keys are not used, each counted";
    same = std::ranges::find(entries_, entry.what, &Entry::what);
  }
  same == entries_.end() ? entries_.push_back(std::move(entry)) : void(same->count += entry.count);
}

void Remarks::add(const Remarks& later, int64_t first_file) {
  for (Entry entry : later.entries_) {
    entry.first.file += first_file;
    add(std::move(entry));
  }
}

std::vector<std::string> Remarks::lines(std::string_view noun,
                                        const std::function<std::string(const Entry&)>& place) const {
  struct Line {
    const Entry* entry;
    std::string place, keys;
  };
  std::vector<Line> merged;
  for (const Entry& entry : entries_) {
    Line line{&entry, place(entry), std::string(unused_key_in(entry.what))};
    // A table's unused columns share one line.
    const auto alike = std::ranges::find_if(merged, [&](const Line& other) {
      return !line.keys.empty() && !other.keys.empty() && other.entry->count == entry.count &&
             other.place == line.place;
    });
    alike == merged.end() ? merged.push_back(std::move(line)) : void(alike->keys += ", " + line.keys);
  }
  std::vector<std::string> lines;
  for (const auto& [entry, first, keys] : merged) {
    const bool is_list = keys != unused_key_in(entry->what);
    lines.push_back(without_control_bytes(
        fmt::format("{}: {} ({}{})", count_of(entry->count, noun),
                    is_list ? fmt::format("the keys {} are not used", keys) : entry->what,
                    entry->count == 1 ? "" : "first at ", first)));
  }
  return lines;
}

std::string Remarks::format() const {
  Json list = Json::array();
  for (const auto& [what, count, first, detail] : entries_) {
    Json entry = Json::object().set("what", what).set("count", count).set("detail", detail);
    entry.set("file", first.file).set("line", first.line).set("counted_from", first.counted_from);
    list.push(entry.set("item", first.item));
  }
  return Json::object().set("format_version", kRemarksVersion).set("remarks", list).dump();
}

Remarks Remarks::parse(std::string_view text) {
  const Json json = Json::parse(text, "the remarks on the data");
  if (json.get_int("format_version") != kRemarksVersion) refuse("{} have an unknown version", json.where());
  Remarks remarks;
  for (const Json& entry : json["remarks"].items()) {
    remarks.entries_.push_back(
        {entry.get_string("what"),
         entry.get_int("count"),
         {entry.get_int("file"), entry.get_int("line"), entry.get_int("counted_from"), entry.get_int("item")},
         entry.get_string("detail")});
  }
  return remarks;
}

}  // namespace weft::io
