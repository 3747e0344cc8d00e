// The rows of Parquet, Arrow, CSV and TSV files as records, through the module in io/arrow.
#include "io/records/records.hpp"

#include <dlfcn.h>

#include <utility>

#include "base/activity.hpp"
#include "base/error.hpp"
#include "base/strings.hpp"
#include "io/arrow/table_rows.hpp"

namespace weft::io {
namespace {

struct ArrowModule {
  decltype(&weft_open_table_v1) open = nullptr;
  std::string problem;
};

// It lies beside the program in a build, and in lib/weft once installed.
ArrowModule load_arrow_module() {
  std::error_code unknown;
  const fs::path folder = fs::read_symlink("/proc/self/exe", unknown).parent_path();
  for (const auto& path : {folder / "libweft_arrow.so", folder / "../lib/weft/libweft_arrow.so"}) {
    if (!fs::exists(path, unknown)) continue;
    void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    void* entry = library != nullptr ? dlsym(library, "weft_open_table_v1") : nullptr;
    if (entry == nullptr) return {.problem = fmt::format("they cannot be loaded ({})", dlerror())};
    return {.open = reinterpret_cast<decltype(&weft_open_table_v1)>(entry)};
  }
  return {.problem = "this weft was built without them"};
}

TableFormat table_format(RawFormat format) {
  if (format == RawFormat::csv) return TableFormat::csv;
  if (format == RawFormat::tsv) return TableFormat::tsv;
  return format == RawFormat::arrow ? TableFormat::arrow : TableFormat::parquet;
}

class TableReader final : public RecordReader {
 public:
  TableReader(RawFile file, std::function<bool(const std::string&)> wants_column, ByteMeter meter)
      : file_(std::move(file)), meter_(std::move(meter)) {
    static const ArrowModule module = load_arrow_module();
    if (module.open == nullptr) {
      refuse(
          "{} needs Apache Arrow's libraries, as all Parquet, Arrow and CSV files do, and {}; run "
          "scripts/install-deps and then scripts/build, or convert it to JSON lines",
          file_.name(), module.problem);
    }
    TableRequest request{table_format(file_.format()), kRecordLimitBytes, file_.path,
                         std::move(wants_column)};
    if (request.format == TableFormat::csv || request.format == TableFormat::tsv) {
      text_ = as_utf8(unpack(open_bytes(file_, 0, meter_), file_.name()), file_.name());
      request.next_block = [this] { return text_->next(); };
    } else if (has_packed_name(file_.path)) {
      refuse("{} must be unpacked first, since it is not read in order", file_.name());
    }
    request.on_progress = [this](double share) { report(share); };
    naming_file([&] { rows_.reset(module.open(request)); });
  }

 private:
  std::optional<Record> produce() override {
    TableRow row;
    bool found = false;
    naming_file([&] { found = rows_->next(row); });
    if (!found) return std::nullopt;
    if (std::ssize(row.json) > kRecordLimitBytes) {
      row.fault = fmt::format("the record is larger than {}, the limit", format_bytes(kRecordLimitBytes));
    }
    return Record{.json = std::move(row.json), .line = row.number, .fault = std::move(row.fault)};
  }

  void naming_file(const std::function<void()>& work) const {
    try {
      work();
    } catch (const TableError& error) {
      refuse("{} {}", file_.name(), error.what());
    }
  }

  void report(double share) {
    note_progress();
    const auto bytes = static_cast<int64_t>(share * static_cast<double>(file_.bytes));
    if (meter_) meter_(bytes - std::exchange(reported_bytes_, bytes));
  }

  RawFile file_;
  ByteMeter meter_;
  int64_t reported_bytes_ = 0;
  ByteSourcePointer text_;
  std::unique_ptr<TableRows> rows_;
};

}  // namespace

std::unique_ptr<RecordReader> read_table(const RawFile& file,
                                         std::function<bool(const std::string&)> wants_column,
                                         const ByteMeter& meter) {
  return std::make_unique<TableReader>(file, std::move(wants_column), meter);
}

}  // namespace weft::io
