/* libparamux-arrow.so: Apache Arrow's readers and its writer of Parquet behind the C
 * interface. No exception leaves it. */
extern "C" {
#include "worker/data/arrow/interface.h"
}

#include <algorithm>
#include <arrow/adapters/orc/adapter.h>
#include <arrow/array.h>
#include <arrow/c/abi.h>
#include <arrow/c/bridge.h>
#include <arrow/io/file.h>
#include <arrow/io/interfaces.h>
#include <arrow/ipc/reader.h>
#include <arrow/record_batch.h>
#include <arrow/table.h>
#include <arrow/util/future.h>
#include <arrow/util/thread_pool.h>
#include <fcntl.h>
#include <functional>
#include <parquet/arrow/reader.h>
#include <parquet/arrow/schema.h>
#include <parquet/arrow/writer.h>
#include <parquet/file_reader.h>
#include <parquet/size_statistics.h>

static_assert(sizeof(px_arrow_schema) == sizeof(ArrowSchema) &&
              sizeof(px_arrow_array) == sizeof(ArrowArray) &&
              sizeof(px_arrow_stream) == sizeof(ArrowArrayStream));

using arrow::Result;
using arrow::Status;
using Bytes = std::shared_ptr<arrow::Buffer>;
using Batch = std::shared_ptr<arrow::RecordBatch>;
using Batches = std::shared_ptr<arrow::RecordBatchReader>;

struct px_arrow_file {
  explicit px_arrow_file(const px_arrow_input &input)
      : format(input.format), pool(arrow::system_memory_pool(), input.max_memory_bytes) {}

  px_arrow_format format;
  arrow::CappedMemoryPool pool;
  std::shared_ptr<arrow::io::RandomAccessFile> source;
  std::shared_ptr<arrow::Schema> schema;
  std::unique_ptr<parquet::arrow::FileReader> parquet;
  std::unique_ptr<arrow::adapters::orc::ORCFileReader> orc;
  std::string message;
};

namespace {

/* Parquet's dictionaries stay in cache for a long batch, and threads share short slices of it. */
constexpr int64_t batch_rows = 4096, parquet_rows = 32768, parquet_bytes = 24 << 20;

Status guarded(const std::function<Status()> &work) {
  try {
    return work();
  } catch (const std::bad_alloc &) {
    return Status::OutOfMemory("out of memory");
  } catch (const std::exception &failure) {
    return Status::IOError(failure.what());
  }
}

const char *report(px_arrow_file *file, const std::function<Status()> &work) {
  const Status status = guarded(work);
  file->message = status.message();
  return status.ok() ? nullptr : file->message.c_str();
}

/* Reads on the caller's thread. Arrow's own files hand some reads to a pool of threads, which may
 * free a buffer after its file has been closed, and which a fork would leave behind. */
class Source final : public arrow::io::RandomAccessFile {
public:
  Source(const px_arrow_input &input, arrow::MemoryPool *pool) : input_(input), pool_(pool) {}

  Status Close() override { return Status::OK(); }
  bool closed() const override { return false; }
  Result<int64_t> GetSize() override { return input_.size; }
  Result<int64_t> Tell() const override { return position_; }
  Status Seek(int64_t position) override {
    if (position < 0 || position > input_.size) return Status::IOError("an offset lies outside it");
    position_ = position;
    return Status::OK();
  }

  Result<int64_t> Read(int64_t wanted, void *to) override {
    const int64_t size = std::clamp<int64_t>(wanted, 0, input_.size - position_);
    if (!input_.read(input_.context, position_, to, size)) return Status::IOError("a read failed");
    position_ += size;
    return size;
  }

  Result<Bytes> Read(int64_t wanted) override {
    const int64_t size = std::clamp<int64_t>(wanted, 0, input_.size - position_);
    ARROW_ASSIGN_OR_RAISE(Bytes bytes, arrow::AllocateBuffer(size, pool_));
    ARROW_RETURN_NOT_OK(Read(size, bytes->mutable_data()));
    return bytes;
  }

  using RandomAccessFile::ReadAsync;
  arrow::Future<Bytes> ReadAsync(const arrow::io::IOContext &, int64_t position, int64_t size,
                                 bool allow_short_read) override {
    return arrow::Future<Bytes>::MakeFinished(ReadAt(position, size, allow_short_read));
  }

private:
  px_arrow_input input_;
  arrow::MemoryPool *pool_;
  int64_t position_ = 0;
};

/* Gives short batches, so that threads can share a long one, and only ones that are safe to walk.
 * The decoders of Parquet and ORC build their arrays themselves, while Arrow's files store offsets
 * and indices. */
class CheckedBatches final : public arrow::RecordBatchReader {
public:
  CheckedBatches(Batches batches, bool trusted) : batches_(std::move(batches)), trusted_(trusted) {}

  std::shared_ptr<arrow::Schema> schema() const override { return batches_->schema(); }

  Status ReadNext(Batch *out) override {
    return guarded([&] {
      while (!whole_ || next_row_ >= whole_->num_rows()) {
        whole_ = nullptr;
        ARROW_RETURN_NOT_OK(batches_->ReadNext(&whole_));
        if (!whole_) return *out = nullptr, Status::OK();
        ARROW_RETURN_NOT_OK(trusted_ ? whole_->Validate() : whole_->ValidateFull());
        next_row_ = 0;
      }
      *out = whole_->num_rows() <= batch_rows ? whole_ : whole_->Slice(next_row_, batch_rows);
      next_row_ += batch_rows;
      return Status::OK();
    });
  }

private:
  Batches batches_;
  bool trusted_;
  Batch whole_;
  int64_t next_row_ = 0;
};

/* Pages are read as they are needed, so memory does not grow with a row group. */
Status open_parquet(px_arrow_file *file, int n_threads, px_arrow_contents *out) {
  if (n_threads > 1) ARROW_RETURN_NOT_OK(arrow::SetCpuThreadPoolCapacity(n_threads));
  parquet::ReaderProperties pages(&file->pool);
  pages.enable_buffered_stream();
  pages.set_page_checksum_verification(true);
  parquet::ArrowReaderProperties arrays(n_threads > 1);
  arrays.set_pre_buffer(false);
  arrays.set_coerce_int96_timestamp_unit(arrow::TimeUnit::MICRO);
  parquet::arrow::FileReaderBuilder builder;
  ARROW_RETURN_NOT_OK(builder.Open(file->source, pages));
  ARROW_ASSIGN_OR_RAISE(file->parquet,
                        builder.memory_pool(&file->pool)->properties(arrays)->Build());
  out->n_pieces = file->parquet->num_row_groups();
  out->n_rows = file->parquet->parquet_reader()->metadata()->num_rows();
  return file->parquet->GetSchema(&file->schema);
}

void add_leaves(const parquet::arrow::SchemaField &field, std::vector<int> *leaves) {
  if (field.is_leaf()) leaves->push_back(field.column_index);
  for (const auto &child : field.children) add_leaves(child, leaves);
}

/* About. Only newer writers say how long the texts behind a dictionary are. */
double decoded_bytes(const parquet::ColumnChunkMetaData &chunk) {
  const auto sizes = chunk.size_statistics();
  const int64_t texts = sizes ? sizes->unencoded_byte_array_data_bytes.value_or(0) : 0;
  return 16 * static_cast<double>(std::max<int64_t>(chunk.num_values(), 0)) +
         static_cast<double>(std::max<int64_t>({texts, chunk.total_uncompressed_size(), 0}));
}

Result<Batches> read_parquet(px_arrow_file *file, int piece, const std::vector<int> &columns) {
  std::vector<int> leaves;
  for (const int column : columns)
    add_leaves(file->parquet->manifest().schema_fields[static_cast<size_t>(column)], &leaves);
  const auto group = file->parquet->parquet_reader()->metadata()->RowGroup(piece);
  double bytes = 1;
  for (const int leaf : leaves) bytes += decoded_bytes(*group->ColumnChunk(leaf));
  const double n_rows = static_cast<double>(group->num_rows()) * parquet_bytes / bytes;
  file->parquet->set_batch_size(static_cast<int64_t>(std::clamp<double>(n_rows, 1, parquet_rows)));
  ARROW_ASSIGN_OR_RAISE(auto batches, file->parquet->GetRecordBatchReader({piece}, leaves));
  return Batches(std::move(batches));
}

Status open_orc(px_arrow_file *file, px_arrow_contents *out) {
  ARROW_ASSIGN_OR_RAISE(file->orc,
                        arrow::adapters::orc::ORCFileReader::Open(file->source, &file->pool));
  out->n_pieces = file->orc->NumberOfStripes();
  out->n_rows = file->orc->NumberOfRows();
  return file->orc->ReadSchema().Value(&file->schema);
}

Result<Batches> read_orc(px_arrow_file *file, int piece, const std::vector<int> &columns) {
  const auto stripe = file->orc->GetStripeInformation(piece);
  if (!stripe.num_rows) return Batches();
  ARROW_RETURN_NOT_OK(file->orc->Seek(stripe.first_row_id));
  return file->orc->NextStripeReader(batch_rows, columns);
}

Result<Batches> read_ipc(px_arrow_file *file, const std::vector<int> &columns) {
  auto options = arrow::ipc::IpcReadOptions::Defaults();
  options.memory_pool = &file->pool;
  options.use_threads = false;
  options.included_fields = columns;
  if (file->format == PX_ARROW_STREAM) {
    ARROW_ASSIGN_OR_RAISE(const int64_t size, file->source->GetSize());
    ARROW_ASSIGN_OR_RAISE(auto bytes,
                          arrow::io::RandomAccessFile::GetStream(file->source, 0, size));
    ARROW_ASSIGN_OR_RAISE(auto stream, arrow::ipc::RecordBatchStreamReader::Open(bytes, options));
    return Batches(std::move(stream));
  }
  ARROW_ASSIGN_OR_RAISE(auto reader,
                        arrow::ipc::RecordBatchFileReader::Open(file->source, options));
  auto next = [reader, number = 0]() mutable -> Result<Batch> {
    if (number == reader->num_record_batches()) return Batch();
    return reader->ReadRecordBatch(number++);
  };
  return arrow::RecordBatchReader::MakeFromIterator(arrow::MakeFunctionIterator(next),
                                                    reader->schema());
}

Status open_any(px_arrow_file *file, const px_arrow_input *input, px_arrow_contents *out) {
  file->source = std::make_shared<Source>(*input, &file->pool);
  if (file->format == PX_PARQUET) return open_parquet(file, input->n_threads, out);
  if (file->format == PX_ORC) return open_orc(file, out);
  ARROW_ASSIGN_OR_RAISE(const Batches batches, read_ipc(file, {}));
  file->schema = batches->schema();
  out->n_pieces = 1;
  return Status::OK();
}

const char *open_file(const px_arrow_input *input, px_arrow_file **file, px_arrow_contents *out) {
  *out = {};
  if (!(*file = new (std::nothrow) px_arrow_file(*input))) return "out of memory";
  return report(*file, [&] {
    ARROW_RETURN_NOT_OK(open_any(*file, input, out));
    return arrow::ExportSchema(*(*file)->schema, reinterpret_cast<ArrowSchema *>(&out->schema));
  });
}

const char *read_piece(px_arrow_file *file, int64_t piece, const bool *wanted,
                       px_arrow_stream *out) {
  *out = {};
  return report(file, [&] {
    std::vector<int> columns;
    for (int i = 0; i < file->schema->num_fields(); i++)
      if (wanted[i]) columns.push_back(i);
    const int number = static_cast<int>(piece);
    ARROW_ASSIGN_OR_RAISE(Batches batches, file->parquet ? read_parquet(file, number, columns)
                                           : file->orc   ? read_orc(file, number, columns)
                                                         : read_ipc(file, columns));
    if (!batches) return Status::OK();
    return arrow::ExportRecordBatchReader(
        std::make_shared<CheckedBatches>(std::move(batches), file->format != PX_ARROW_FILE &&
                                                                 file->format != PX_ARROW_STREAM),
        reinterpret_cast<ArrowArrayStream *>(out));
  });
}

void close_file(px_arrow_file *file) { delete file; }

/* It borrows the column's memory. */
std::shared_ptr<arrow::Array> array_of(const px_arrow_column &column, int64_t n_rows) {
  if (column.kind == PX_INTEGER_VALUES)
    return std::make_shared<arrow::Int64Array>(
        n_rows, arrow::Buffer::Wrap(static_cast<const int64_t *>(column.values), n_rows));
  if (column.kind == PX_VECTOR_VALUES) {
    const int64_t count = n_rows * column.width;
    return std::make_shared<arrow::FixedSizeListArray>(
        arrow::fixed_size_list(arrow::float32(), column.width), n_rows,
        std::make_shared<arrow::FloatArray>(
            count, arrow::Buffer::Wrap(static_cast<const float *>(column.values), count)));
  }
  return arrow::MakeArray(arrow::ArrayData::Make(
      column.kind == PX_TEXT_VALUES ? arrow::large_utf8() : arrow::large_binary(), n_rows,
      {nullptr, arrow::Buffer::Wrap(column.offsets, n_rows + 1),
       arrow::Buffer::Wrap(static_cast<const char *>(column.values), column.offsets[n_rows])},
      0));
}

/* Arrow's own schema is stored too, since Parquet has no lists of a fixed size. */
bool write_parquet(int descriptor, const px_arrow_column *columns, size_t n_columns, int64_t n_rows,
                   char *message, size_t message_bytes) {
  const Status status = guarded([&] {
    arrow::FieldVector fields;
    arrow::ArrayVector arrays;
    for (size_t i = 0; i < n_columns; i++) {
      arrays.push_back(array_of(columns[i], n_rows));
      fields.push_back(arrow::field(columns[i].name, arrays.back()->type()));
    }
    ARROW_ASSIGN_OR_RAISE(auto file,
                          arrow::io::FileOutputStream::Open(fcntl(descriptor, F_DUPFD_CLOEXEC, 0)));
    ARROW_RETURN_NOT_OK(parquet::arrow::WriteTable(
        *arrow::Table::Make(arrow::schema(fields), arrays, n_rows), arrow::system_memory_pool(),
        file, parquet_rows, parquet::WriterProperties::Builder().disable_dictionary()->build(),
        parquet::ArrowWriterProperties::Builder().store_schema()->build()));
    return file->Close();
  });
  snprintf(message, message_bytes, "%s", status.message().c_str());
  return status.ok();
}

} // namespace

extern "C" __attribute__((visibility("default"))) const px_arrow_functions px_arrow_module = {
    PX_VERSION, open_file, read_piece, close_file, write_parquet};
