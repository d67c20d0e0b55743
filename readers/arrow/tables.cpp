/* Reads Parquet, ORC and Arrow IPC one row group at a time, on the caller's threads. */
#include "readers/arrow/input.h"

#include <arrow/adapters/orc/adapter.h>
#include <arrow/array/array_base.h>
#include <arrow/c/bridge.h>
#include <arrow/ipc/reader.h>
#include <arrow/table.h>
#include <arrow/util/byte_size.h>
#include <parquet/arrow/reader.h>
#include <parquet/arrow/schema.h>

#include <mutex>

using arrow::RecordBatch;
using arrow::Status;
using std::shared_ptr;
using std::unique_ptr;
using std::vector;

struct TableReader {
    RandomFile *file = nullptr;
    uint64_t most_bytes = 0, groups = 0;
    shared_ptr<arrow::Schema> schema;

    virtual ~TableReader() = default;
    virtual Status open() = 0;

    /* Leaves `rows` empty after a stream's last group. */
    virtual Status read(int group, const Projection &projection, shared_ptr<RecordBatch> *rows) = 0;

    vector<int> chosen_columns(const Projection &projection) const
    {
        vector<int> columns;
        for (int i = 0; i < schema->num_fields(); i++)
            if (projection.columns[i])
                columns.push_back(i);
        return columns;
    }

    Status in_column(int column, const Status &status) const
    {
        if (status.ok())
            return status;
        return status.WithMessage("column ", schema->field(column)->name(), ": ", status.message());
    }
};

namespace
{

shared_ptr<RecordBatch> rows_without_columns(int64_t count)
{
    return RecordBatch::Make(arrow::schema(arrow::FieldVector{}), count, arrow::ArrayVector{});
}

class ParquetReader : public TableReader
{
    shared_ptr<parquet::FileMetaData> metadata;
    vector<vector<int>> leaves; /* of each top-level column */

    /* A reader that shares the footer is cheap, so each row group gets its own. Nanoseconds would
     * overflow for INT96 times outside the years 1677 to 2262. */
    Status open_reader(const vector<int> &with_dictionary,
                       unique_ptr<parquet::arrow::FileReader> *reader)
    {
        parquet::ReaderProperties pages(budgeted_pool());
        pages.set_page_checksum_verification(true);
        parquet::ArrowReaderProperties arrays(false);
        arrays.set_pre_buffer(false);
        arrays.set_arrow_extensions_enabled(true);
        arrays.set_coerce_int96_timestamp_unit(arrow::TimeUnit::MICRO);
        for (int leaf : with_dictionary)
            arrays.set_read_dictionary(leaf, true);
        parquet::arrow::FileReaderBuilder builder;
        ARROW_RETURN_NOT_OK(builder.Open(std::make_shared<InputFile>(file), pages, metadata));
        return builder.memory_pool(budgeted_pool())->properties(arrays)->Build(reader);
    }

    static void list_leaves(const parquet::arrow::SchemaField &field, vector<int> *found)
    {
        if (field.is_leaf())
            found->push_back(field.column_index);
        for (const auto &child : field.children)
            list_leaves(child, found);
    }

    /* For plain pages Arrow would build a dictionary, which costs more than hashing each value. */
    static bool has_only_dictionary_pages(const parquet::ColumnChunkMetaData &chunk)
    {
        if (chunk.type() != parquet::Type::BYTE_ARRAY || !chunk.has_dictionary_page())
            return false;
        return std::ranges::all_of(chunk.encoding_stats(), [](const auto &pages) {
            return pages.page_type == parquet::PageType::DICTIONARY_PAGE ||
                   pages.encoding == parquet::Encoding::RLE_DICTIONARY ||
                   pages.encoding == parquet::Encoding::PLAIN_DICTIONARY;
        });
    }

    vector<int> chosen_leaves(int column, const Projection &projection) const
    {
        vector<int> chosen = leaves[static_cast<size_t>(column)];
        if (projection.leaf_count == static_cast<uint64_t>(metadata->num_columns()))
            std::erase_if(chosen, [&](int leaf) { return !projection.leaves[leaf]; });
        return chosen;
    }

    Status examine(const parquet::RowGroupMetaData &group, int leaf, vector<int> *with_dictionary)
    {
        bool is_encrypted = metadata->is_encryption_algorithm_set();
        Status status = without_exceptions([&] {
            auto chunk = group.ColumnChunk(leaf);
            is_encrypted = chunk->crypto_metadata() != nullptr;
            if (has_only_dictionary_pages(*chunk))
                with_dictionary->push_back(leaf);
            return Status::OK();
        });
        return is_encrypted ? Status::Invalid("it is encrypted, and cannot be read") : status;
    }

    static Status read_column(parquet::arrow::FileReader *reader, int group,
                              const vector<int> &chosen, shared_ptr<RecordBatch> *rows)
    {
        ARROW_ASSIGN_OR_RAISE(auto table, reader->ReadRowGroup(group, chosen));
        ARROW_ASSIGN_OR_RAISE(auto batch, table->CombineChunksToBatch(budgeted_pool()));
        if (batch->num_columns() != 1 || batch->num_rows() != (*rows)->num_rows())
            return Status::Invalid("it has ", batch->num_rows(), " rows, and not ",
                                   (*rows)->num_rows());
        ARROW_RETURN_NOT_OK(batch->Validate());
        return (*rows)
            ->AddColumn((*rows)->num_columns(), batch->schema()->field(0), batch->column(0))
            .Value(rows);
    }

  public:
    Status open() override
    {
        unique_ptr<parquet::arrow::FileReader> reader;
        ARROW_RETURN_NOT_OK(open_reader({}, &reader));
        metadata = reader->parquet_reader()->metadata();
        groups = static_cast<uint64_t>(metadata->num_row_groups());
        for (const auto &field : reader->manifest().schema_fields)
            list_leaves(field, &leaves.emplace_back());
        return reader->GetSchema(&schema);
    }

    /* The columns are read one by one, so that an error can name its column. */
    Status read(int group, const Projection &projection, shared_ptr<RecordBatch> *rows) override
    {
        auto described = metadata->RowGroup(group);
        vector<int> columns = chosen_columns(projection), all_leaves, with_dictionary;
        for (int column : columns) {
            for (int leaf : chosen_leaves(column, projection)) {
                ARROW_RETURN_NOT_OK(in_column(column, examine(*described, leaf, &with_dictionary)));
                all_leaves.push_back(leaf);
            }
        }
        unique_ptr<parquet::arrow::FileReader> reader;
        ARROW_RETURN_NOT_OK(open_reader(with_dictionary, &reader));
        if (file->is_remote) /* neighbouring columns then share a request */
            reader->parquet_reader()->PreBuffer({group}, all_leaves, arrow::io::IOContext(),
                                                arrow::io::CacheOptions::LazyDefaults());
        *rows = rows_without_columns(described->num_rows());
        for (int column : columns) {
            Status status = without_exceptions([&] {
                return read_column(reader.get(), group, chosen_leaves(column, projection), rows);
            });
            ARROW_RETURN_NOT_OK(in_column(column, status));
        }
        return Status::OK();
    }
};

/* Readers that only one thread may use at a time, kept between row groups. */
template <typename Reader> class IdleReaders
{
    std::mutex lock;
    vector<Reader> readers;

  public:
    /* An empty one, if there is none. */
    Reader take()
    {
        std::scoped_lock held(lock);
        if (readers.empty())
            return {};
        Reader reader = std::move(readers.back());
        readers.pop_back();
        return reader;
    }

    void give(Reader reader)
    {
        std::scoped_lock held(lock);
        readers.push_back(std::move(reader));
    }
};

class OrcReader : public TableReader
{
    struct Opened {
        shared_ptr<InputFile> input;
        unique_ptr<arrow::adapters::orc::ORCFileReader> reader;
    };
    IdleReaders<Opened> idle;

    Status open_reader(Opened *opened)
    {
        opened->input = std::make_shared<InputFile>(file);
        return arrow::adapters::orc::ORCFileReader::Open(opened->input, budgeted_pool())
            .Value(&opened->reader);
    }

    Status read_columns(const Opened &opened, int stripe, const vector<int> &columns,
                        shared_ptr<RecordBatch> *rows) const
    {
        vector<std::string> names(columns.size());
        std::ranges::transform(columns, names.begin(),
                               [&](int column) { return schema->field(column)->name(); });
        return without_exceptions([&] {
            ARROW_ASSIGN_OR_RAISE(*rows, opened.reader->ReadStripe(stripe, names));
            return (*rows)->Validate();
        });
    }

  public:
    Status open() override
    {
        Opened opened;
        ARROW_RETURN_NOT_OK(open_reader(&opened));
        ARROW_ASSIGN_OR_RAISE(schema, opened.reader->ReadSchema());
        groups = static_cast<uint64_t>(opened.reader->NumberOfStripes());
        idle.give(std::move(opened));
        return Status::OK();
    }

    /* ORC's library makes many small reads, so a remote stripe is fetched whole. */
    Status read(int group, const Projection &projection, shared_ptr<RecordBatch> *rows) override
    {
        Opened opened = idle.take();
        if (!opened.reader)
            ARROW_RETURN_NOT_OK(open_reader(&opened));
        auto stripe = opened.reader->GetStripeInformation(group);
        vector<int> columns = chosen_columns(projection);
        *rows = rows_without_columns(stripe.num_rows);
        Status status;
        if (!columns.empty()) {
            if (file->is_remote)
                ARROW_RETURN_NOT_OK(opened.input->prefetch(stripe.offset, stripe.length));
            status = read_columns(opened, group, columns, rows);
        }
        for (size_t i = 0; !status.ok() && !status.IsOutOfMemory() && i < columns.size(); i++)
            ARROW_RETURN_NOT_OK(
                in_column(columns[i], read_columns(opened, group, {columns[i]}, rows)));
        idle.give(std::move(opened));
        return status;
    }
};

class IpcReader : public TableReader
{
  protected:
    static arrow::ipc::IpcReadOptions options(vector<int> columns)
    {
        arrow::ipc::IpcReadOptions chosen;
        chosen.memory_pool = budgeted_pool();
        chosen.use_threads = false;
        chosen.included_fields = std::move(columns);
        return chosen;
    }

    /* Arrow hands over these buffers as they were stored, so every offset in them is checked. */
    Status keep_columns(const vector<int> &columns, shared_ptr<RecordBatch> *rows) const
    {
        if (static_cast<size_t>((*rows)->num_columns()) != columns.size())
            ARROW_RETURN_NOT_OK((*rows)->SelectColumns(columns).Value(rows));
        for (size_t i = 0; i < columns.size(); i++) {
            auto column = (*rows)->column(static_cast<int>(i));
            ARROW_RETURN_NOT_OK(in_column(columns[i], column->ValidateFull()));
        }
        return (*rows)->Validate();
    }
};

class IpcFileReader : public IpcReader
{
    IdleReaders<shared_ptr<arrow::ipc::RecordBatchFileReader>> idle;

    auto open_reader(const vector<int> &columns) const
    {
        return arrow::ipc::RecordBatchFileReader::Open(std::make_shared<InputFile>(file),
                                                       options(columns));
    }

  public:
    Status open() override
    {
        ARROW_ASSIGN_OR_RAISE(auto reader, open_reader({}));
        schema = reader->schema();
        groups = static_cast<uint64_t>(reader->num_record_batches());
        return Status::OK();
    }

    Status read(int group, const Projection &projection, shared_ptr<RecordBatch> *rows) override
    {
        vector<int> columns = chosen_columns(projection);
        auto reader = idle.take();
        if (!reader)
            ARROW_RETURN_NOT_OK(open_reader(columns).Value(&reader));
        ARROW_ASSIGN_OR_RAISE(*rows, reader->ReadRecordBatch(group));
        idle.give(std::move(reader));
        return keep_columns(columns, rows);
    }
};

class IpcStreamReader : public IpcReader
{
    shared_ptr<arrow::ipc::RecordBatchStreamReader> reader;

  public:
    Status open() override
    {
        ARROW_ASSIGN_OR_RAISE(reader, arrow::ipc::RecordBatchStreamReader::Open(
                                          std::make_shared<InputFile>(file), options({})));
        schema = reader->schema();
        groups = UINT64_MAX;
        return Status::OK();
    }

    Status read(int, const Projection &projection, shared_ptr<RecordBatch> *rows) override
    {
        ARROW_RETURN_NOT_OK(reader->ReadNext(rows));
        return *rows ? keep_columns(chosen_columns(projection), rows) : Status::OK();
    }
};

unique_ptr<TableReader> create_reader(TableKind kind)
{
    switch (kind) {
    case TABLE_PARQUET: return std::make_unique<ParquetReader>();
    case TABLE_ORC: return std::make_unique<OrcReader>();
    case TABLE_ARROW_FILE: return std::make_unique<IpcFileReader>();
    default: return std::make_unique<IpcStreamReader>();
    }
}

template <typename Work> bool run_within(uint64_t most_bytes, Error *error, Work work)
{
    reset_memory_budget(most_bytes);
    Status status = without_exceptions(work);
    if (reset_memory_budget(0) && !status.ok()) {
        error_set(error, "it needs more than %zu bytes once decompressed",
                  static_cast<size_t>(most_bytes));
        return error_hint(error, "Unless the file is damaged, write smaller row groups or raise "
                                 "data.max_row_group.");
    }
    return report(status, error);
}

TableReader *open_table(TableKind kind, RandomFile *file, uint64_t most_bytes, ArrowSchema *schema,
                        uint64_t *groups, Error *error)
{
    unique_ptr<TableReader> reader;
    bool is_open = run_within(most_bytes, error, [&] {
        reader = create_reader(kind);
        reader->file = file;
        reader->most_bytes = most_bytes;
        ARROW_RETURN_NOT_OK(reader->open());
        *groups = reader->groups;
        return arrow::ExportSchema(*reader->schema, schema);
    });
    return is_open ? reader.release() : nullptr;
}

bool read_group(TableReader *reader, uint64_t group, const Projection *projection, RowGroup *result,
                Error *error)
{
    *result = {};
    return run_within(reader->most_bytes, error, [&] {
        shared_ptr<RecordBatch> rows;
        ARROW_RETURN_NOT_OK(reader->read(static_cast<int>(group), *projection, &rows));
        if (!rows)
            return Status::OK();
        if (rows->num_rows() < 0 || rows->num_rows() > INT32_MAX)
            return Status::Invalid("it has ", rows->num_rows(), " rows, and may have ", INT32_MAX);
        result->bytes = static_cast<uint64_t>(arrow::util::TotalBufferSize(*rows));
        return arrow::ExportRecordBatch(*rows, &result->array, &result->schema);
    });
}

void close_table(TableReader *reader)
{
    delete reader;
}

} // namespace

const TableCalls TABLE_CALLS = {open_table, read_group, close_table};
