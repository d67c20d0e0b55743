/* Writes Parquet. */
#include "readers/arrow/common.h"

#include <arrow/c/bridge.h>
#include <arrow/io/file.h>
#include <arrow/record_batch.h>
#include <parquet/arrow/writer.h>

struct ParquetWriter {
    std::shared_ptr<arrow::io::FileOutputStream> file;
    std::unique_ptr<parquet::arrow::FileWriter> rows;
};

namespace
{

ParquetWriter *open_writer(const char *path, ArrowSchema *schema, Error *error)
{
    std::unique_ptr<ParquetWriter> writer;
    arrow::Status status = without_exceptions([&] {
        writer = std::make_unique<ParquetWriter>();
        ARROW_ASSIGN_OR_RAISE(auto columns, arrow::ImportSchema(schema));
        ARROW_ASSIGN_OR_RAISE(writer->file, arrow::io::FileOutputStream::Open(path));
        parquet::WriterProperties::Builder pages;
        pages.compression(arrow::Compression::SNAPPY)->enable_page_checksum()->disable_dictionary();
        return parquet::arrow::FileWriter::Open(*columns, arrow::system_memory_pool(), writer->file,
                                                pages.build())
            .Value(&writer->rows);
    });
    return report(status, error) ? writer.release() : nullptr;
}

bool write_group(ParquetWriter *writer, ArrowArray *rows, Error *error)
{
    arrow::Status status = without_exceptions([&] {
        ARROW_ASSIGN_OR_RAISE(auto batch, arrow::ImportRecordBatch(rows, writer->rows->schema()));
        ARROW_RETURN_NOT_OK(writer->rows->NewRowGroup());
        for (const auto &column : batch->columns())
            ARROW_RETURN_NOT_OK(writer->rows->WriteColumnChunk(*column));
        return arrow::Status::OK();
    });
    return report(status, error);
}

bool close_writer(ParquetWriter *writer, Error *error)
{
    arrow::Status status = without_exceptions([&] {
        std::unique_ptr<ParquetWriter> owned(writer);
        ARROW_RETURN_NOT_OK(owned->rows->Close());
        return owned->file->Close();
    });
    return report(status, error);
}

} // namespace

const WriterCalls WRITER_CALLS = {open_writer, write_group, close_writer};
