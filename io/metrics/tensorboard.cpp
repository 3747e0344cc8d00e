#include "io/metrics/tensorboard.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <chrono>

namespace weft::io {
namespace {

static_assert(std::endian::native == std::endian::little);

// The numbers of the fields in TensorBoard's event.proto and summary.proto.
constexpr int kEventWallTime = 1, kEventStep = 2, kEventFileVersion = 3, kEventSummary = 5,
              kEventSessionLog = 7;
constexpr int kSessionStatus = 1, kStatusStart = 1;
constexpr int kSummaryValue = 1, kValueTag = 1, kValueNumber = 2, kValueMetadata = 9;
constexpr int kMetadataPlugin = 1, kPluginName = 1, kPluginContent = 2;
// Those of the HParams plug-in's plugin_data.proto, and of google.protobuf.Value.
constexpr int kHparamsSessionStart = 3, kSessionHparams = 1, kEntryKey = 1, kEntryValue = 2;
constexpr int kNumberValue = 2, kStringValue = 3, kBoolValue = 4;

template <class Number>
std::string bytes_of(Number number) {
  return {reinterpret_cast<const char*>(&number), sizeof(number)};
}

// A message in the wire format of Protocol Buffers.
class Message {
 public:
  Message& add_integer(int field, int64_t value) { return varint(field << 3).varint(value); }
  Message& add_double(int field, double value) { return varint((field << 3) | 1).raw(bytes_of(value)); }
  Message& add_float(int field, float value) { return varint((field << 3) | 5).raw(bytes_of(value)); }
  Message& add_text(int field, std::string_view text) {
    return varint((field << 3) | 2).varint(text.size()).raw(text);
  }
  Message& add_message(int field, const Message& message) { return add_text(field, message.bytes_); }
  const std::string& bytes() const { return bytes_; }

 private:
  Message& raw(std::string_view bytes) {
    bytes_ += bytes;
    return *this;
  }
  Message& varint(uint64_t value) {
    for (; value >= 0x80; value >>= 7) bytes_ += static_cast<char>(value | 0x80);
    bytes_ += static_cast<char>(value);
    return *this;
  }

  std::string bytes_;
};

// The bytes, then their masked CRC-32C.
std::string with_checksum(const std::string& bytes) {
  uint32_t crc = ~0U;
  for (const char byte : bytes) {
    crc ^= static_cast<unsigned char>(byte);
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ ((crc & 1) * 0x82f63b78U);
  }
  return bytes + bytes_of<uint32_t>(std::rotr(~crc, 15) + 0xa282ead8U);
}

std::string record_of(const Message& event) {
  return with_checksum(bytes_of<uint64_t>(event.bytes().size())) + with_checksum(event.bytes());
}

Message event_at(int64_t step) {
  const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
  return Message().add_double(kEventWallTime, now.count()).add_integer(kEventStep, step);
}

void add_points(const std::string& tag, const Json& value, Message& summary) {
  if (value.is_object()) {
    for (const std::string& key : value.keys())
      add_points(fmt::format("{}/{}", tag, key), value[key], summary);
  } else if (value.is_array()) {
    int index = 0;
    for (const Json& item : value.items()) add_points(fmt::format("{}/{}", tag, index++), item, summary);
  } else if (value.is_number() || value.is_bool()) {
    const float number =
        value.is_bool() ? static_cast<float>(value.as_bool()) : static_cast<float>(value.as_double());
    summary.add_message(kSummaryValue, Message().add_text(kValueTag, tag).add_float(kValueNumber, number));
  }
}

Message protobuf_value(const Json& value) {
  if (value.is_bool()) return Message().add_integer(kBoolValue, value.as_bool() ? 1 : 0);
  if (value.is_number()) return Message().add_double(kNumberValue, value.as_double());
  return Message().add_text(kStringValue, value.as_string());
}

Message hparams_summary(const Json& settings) {
  Message session;
  for (const std::string& key : settings.keys()) {
    session.add_message(
        kSessionHparams,
        Message().add_text(kEntryKey, key).add_message(kEntryValue, protobuf_value(settings[key])));
  }
  const Message plugin =
      Message()
          .add_text(kPluginName, "hparams")
          .add_message(kPluginContent, Message().add_message(kHparamsSessionStart, session));
  const Message value = Message()
                            .add_text(kValueTag, "_hparams_/session_start_info")
                            .add_message(kValueMetadata, Message().add_message(kMetadataPlugin, plugin));
  return Message().add_message(kSummaryValue, value);
}

// TensorBoard reads the files in the order of their names. A count keeps that order where the usual time
// stamp would not: between two starts in one second, or two nodes whose clocks differ.
fs::path next_file(const fs::path& folder) {
  constexpr std::string_view kPrefix = "events.out.tfevents.";
  make_folders(folder);
  uint32_t last = 0;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    uint32_t number = 0;
    if (name.starts_with(kPrefix))
      std::from_chars(name.data() + kPrefix.size(), name.data() + name.size(), number);
    last = std::max(last, number);
  }
  return folder / fmt::format("{}{:010}.weft", kPrefix, uint64_t{last} + 1);
}

}  // namespace

// The first start has its mark too, because TensorBoard drops points only from the second mark on.
EventFile::EventFile(const fs::path& folder, int64_t steps_done, const Json& settings)
    : file_(next_file(folder), OutputFile::Mode::append) {
  const Message start = Message().add_integer(kSessionStatus, kStatusStart);
  file_.write(record_of(event_at(0).add_text(kEventFileVersion, "brain.Event:2")) +
              record_of(event_at(steps_done + 1).add_message(kEventSessionLog, start)) +
              record_of(event_at(steps_done).add_message(kEventSummary, hparams_summary(settings))));
}

void EventFile::append(const Json& row) {
  Message summary;
  for (const std::string& key : row.keys()) {
    if (key != "step") add_points(key, row[key], summary);
  }
  file_.write(record_of(event_at(row.get_int("step")).add_message(kEventSummary, summary)));
}

}  // namespace weft::io
