// The shapes in which data sets come, brought to those that the encoders read. See docs/reference/formats.md.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.hpp"

namespace weft::data {

// Immutable, so threads may share one.
class RecordShape {
 public:
  // From weft's name to the data's.
  using Columns = std::map<std::string, std::string>;

  // A pair may also be in the other order. Refuses one that holds no name of weft's. With
  // `may_lack_columns`, as in a blend of sources, a record without them is read by its own keys.
  explicit RecordShape(Columns columns = {}, bool may_lack_columns = false);

  enum class Kind : uint8_t { unknown, text, conversation };
  Kind kind_of(const Json& record) const;

  // The record with "text", or with the keys that ChatEncoder reads. Keys that were used up are gone, and
  // others stay. Each refuses a record of another kind.
  Json as_text(const Json& record, std::vector<std::string>& remarks) const;
  Json as_conversation(const Json& record, std::vector<std::string>& remarks) const;

  // Whether as_text may need that key's value.
  bool text_needs(const std::string& key) const;
  const Columns& columns() const { return columns_; }
  bool may_lack_columns() const { return may_lack_columns_; }

 private:
  struct Renamed {
    Json record;
    Kind asked = Kind::unknown;  // By the columns that it has.
    std::string_view lacking{};  // A column that it cannot do without.

    Kind kind() const;
  };

  Renamed renamed(const Json& record, std::vector<std::string>& remarks) const;
  [[noreturn]] static void refuse_kind(const Json& original, const Renamed& shaped, Kind wanted);

  Columns columns_;
  bool may_lack_columns_;
};

}  // namespace weft::data
