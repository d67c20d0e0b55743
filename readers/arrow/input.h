/* How Arrow gets its bytes and its memory. */
#pragma once

#include "readers/arrow/common.h"

#include <arrow/io/interfaces.h>

/* A pool that refuses to give a thread more than its budget. */
arrow::MemoryPool *budgeted_pool();

/* Sets the calling thread's budget, and returns whether the last one was exceeded. */
bool reset_memory_budget(uint64_t bytes);

/* Arrow's view of a RandomFile. It reads on the calling thread, even when asked not to wait. */
class InputFile : public arrow::io::RandomAccessFile
{
  public:
    explicit InputFile(RandomFile *source) : file(source)
    {
    }

    /* Reads this range at once, and serves later reads within it from memory. */
    arrow::Status prefetch(int64_t offset, int64_t size);

    using BufferResult = arrow::Result<std::shared_ptr<arrow::Buffer>>;
    arrow::Result<int64_t> ReadAt(int64_t offset, int64_t size, bool may_be_short,
                                  void *to) override;
    arrow::Result<int64_t> ReadAt(int64_t offset, int64_t size, void *to) override;
    BufferResult ReadAt(int64_t offset, int64_t size, bool may_be_short) override;
    BufferResult ReadAt(int64_t offset, int64_t size) override;
    arrow::Future<std::shared_ptr<arrow::Buffer>> ReadAsync(const arrow::io::IOContext &,
                                                            int64_t offset, int64_t size,
                                                            bool may_be_short) override;
    arrow::Future<std::shared_ptr<arrow::Buffer>> ReadAsync(const arrow::io::IOContext &,
                                                            int64_t offset, int64_t size) override;
    arrow::Result<int64_t> Read(int64_t size, void *to) override;
    BufferResult Read(int64_t size) override;
    arrow::Status Seek(int64_t offset) override;
    arrow::Result<int64_t> Tell() const override
    {
        return position;
    }
    arrow::Result<int64_t> GetSize() override
    {
        return static_cast<int64_t>(file->size);
    }
    arrow::Status Close() override
    {
        return arrow::Status::OK();
    }
    bool closed() const override
    {
        return false;
    }

  private:
    RandomFile *file;
    int64_t position = 0, prefetched_at = 0;
    std::shared_ptr<arrow::Buffer> prefetched;
};
