// The module's entry, and the rows of Parquet and of Arrow's own files.
#include "table_rows.hpp"

#include <arrow/array.h>
#include <arrow/io/file.h>
#include <arrow/ipc/reader.h>
#include <arrow/memory_pool.h>
#include <arrow/record_batch.h>
#include <arrow/util/utf8.h>
#include <parquet/arrow/reader.h>
#include <parquet/exception.h>
#include <parquet/file_reader.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "cell_json.hpp"
#include "csv_rows.hpp"

namespace weft::io {
namespace {

using Batch = std::shared_ptr<arrow::RecordBatch>;

class BatchRows : public TableRows {
 public:
  bool next(TableRow& row) final {
    while (!batch_ || row_in_batch_ == batch_->num_rows()) {
      batch_.reset();
      batch_ = next_batch();
      if (!batch_) return false;
      check(batch_->ValidateFull());
      row_in_batch_ = 0;
      request_.on_progress(share_read());
    }
    row = {.number = ++number_, .json = "{" + skipped_columns_};
    for (int column = 0; column < batch_->num_columns(); ++column) {
      if (row.json.size() > 1) row.json += ',';
      print_text_cell(batch_->column_name(column), row.json);
      row.json += ':';
      print_cell(*batch_->column(column), row_in_batch_, request_.row_limit_bytes, row.json);
    }
    row.json += '}';
    ++row_in_batch_;
    return true;
  }

 protected:
  explicit BatchRows(TableRequest request) : request_(std::move(request)) {}

  // Null at the end.
  virtual Batch next_batch() = 0;
  virtual double share_read() const = 0;

  void check(const arrow::Status& status) const {
    if (status.ok()) return;
    throw TableError(std::string("cannot be read as ") +
                     (request_.format == TableFormat::arrow ? "Arrow" : "Parquet") +
                     (number_ > 0 ? " after row " + std::to_string(number_) : "") + ": " + status.message());
  }

  template <class Value>
  Value value_of(arrow::Result<Value> result) const {
    check(result.status());
    return std::move(result).ValueUnsafe();
  }

  TableRequest request_;
  std::string skipped_columns_;  // As members of an object.
  int64_t number_ = 0;

 private:
  Batch batch_;
  int64_t row_in_batch_ = 0;
};

class ParquetRows final : public BatchRows {
 public:
  explicit ParquetRows(const TableRequest& request) : BatchRows(request) {
    // Page by page, since a row group may be the whole file.
    parquet::ReaderProperties pages(arrow::system_memory_pool());
    pages.enable_buffered_stream();
    pages.set_buffer_size(1 << 20);
    parquet::ArrowReaderProperties rows;
    rows.set_batch_size(64);
    rows.set_pre_buffer(false);
    rows.set_arrow_extensions_enabled(true);  // Or JSON written by other programs would read as strings.
    parquet::arrow::FileReaderBuilder builder;
    check(builder.OpenFile(request.path, false, pages));
    check(builder.memory_pool(arrow::system_memory_pool())->properties(rows)->Build(&file_));

    const auto metadata = file_->parquet_reader()->metadata();
    rows_ = metadata->num_rows();
    std::vector<int> groups(metadata->num_row_groups());
    std::iota(groups.begin(), groups.end(), 0);
    batches_ = value_of(file_->GetRecordBatchReader(groups, choose_leaves(*metadata->schema())));
  }

 private:
  std::vector<int> choose_leaves(const parquet::SchemaDescriptor& schema) {
    std::vector<int> leaves;
    for (int leaf = 0; leaf < schema.num_columns(); ++leaf) {
      const auto* column = schema.GetColumnRoot(leaf);
      if (request_.wants(column->name())) {
        leaves.push_back(leaf);
      } else if (leaf == 0 || column != schema.GetColumnRoot(leaf - 1)) {
        if (!skipped_columns_.empty()) skipped_columns_ += ',';
        print_text_cell(column->name(), skipped_columns_);
        skipped_columns_ += ":{}";
      }
    }
    return leaves;
  }

  Batch next_batch() override { return value_of(batches_->Next()); }
  double share_read() const override {
    return static_cast<double>(number_) / static_cast<double>(std::max<int64_t>(rows_, 1));
  }

  std::unique_ptr<parquet::arrow::FileReader> file_;
  std::unique_ptr<arrow::RecordBatchReader> batches_;
  int64_t rows_ = 0;
};

// `datasets` saves a stream of batches. Arrow's file format is that stream after a magic word.
class StreamRows final : public BatchRows {
 public:
  explicit StreamRows(const TableRequest& request)
      : BatchRows(request),
        file_(value_of(arrow::io::ReadableFile::Open(request.path, arrow::system_memory_pool()))),
        bytes_(value_of(file_->GetSize())) {
    arrow::ipc::IpcReadOptions options;
    options.use_threads = false;
    options.memory_pool = arrow::system_memory_pool();
    if (!value_of(file_->Read(8))->ToString().starts_with("ARROW1")) check(file_->Seek(0));
    batches_ = value_of(arrow::ipc::RecordBatchStreamReader::Open(file_, options));
  }

 private:
  Batch next_batch() override { return value_of(batches_->Next()); }
  double share_read() const override {
    return static_cast<double>(value_of(file_->Tell())) / static_cast<double>(bytes_);
  }

  std::shared_ptr<arrow::io::ReadableFile> file_;
  int64_t bytes_;
  std::shared_ptr<arrow::RecordBatchReader> batches_;
};

}  // namespace

TableRows* weft_open_table_v1(const TableRequest& request) {
  arrow::util::InitializeUTF8();
  try {
    if (request.format == TableFormat::parquet) return new ParquetRows(request);
    if (request.format == TableFormat::arrow) return new StreamRows(request);
    return open_csv_rows(request).release();
  } catch (const parquet::ParquetException& error) {
    throw TableError(std::string("cannot be read as Parquet: ") + error.what());
  }
}

}  // namespace weft::io
