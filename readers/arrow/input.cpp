#include "readers/arrow/input.h"

#include <arrow/buffer.h>
#include <arrow/util/future.h>

#include <cstring>

using arrow::Result;
using arrow::Status;

namespace
{

thread_local int64_t budget;
thread_local bool is_exceeded;

class BudgetedPool : public arrow::ProxyMemoryPool
{
  public:
    BudgetedPool() : ProxyMemoryPool(arrow::system_memory_pool())
    {
    }

    Status Allocate(int64_t size, int64_t alignment, uint8_t **out) override
    {
        ARROW_RETURN_NOT_OK(spend(size));
        return ProxyMemoryPool::Allocate(size, alignment, out);
    }

    Status Reallocate(int64_t old_size, int64_t size, int64_t alignment, uint8_t **out) override
    {
        ARROW_RETURN_NOT_OK(spend(size - old_size));
        return ProxyMemoryPool::Reallocate(old_size, size, alignment, out);
    }

    void Free(uint8_t *buffer, int64_t size, int64_t alignment) override
    {
        budget += size;
        ProxyMemoryPool::Free(buffer, size, alignment);
    }

  private:
    static Status spend(int64_t size)
    {
        if (size > budget) {
            is_exceeded = true;
            return Status::OutOfMemory("it is too large");
        }
        budget -= size;
        return Status::OK();
    }
};

} // namespace

/* It is never destroyed, since a buffer may be freed while the process exits. */
arrow::MemoryPool *budgeted_pool()
{
    static auto *pool = new BudgetedPool;
    return pool;
}

bool reset_memory_budget(uint64_t bytes)
{
    budget = static_cast<int64_t>(bytes);
    return std::exchange(is_exceeded, false);
}

Status InputFile::prefetch(int64_t offset, int64_t size)
{
    prefetched = nullptr;
    prefetched_at = offset;
    return ReadAt(offset, size, false).Value(&prefetched);
}

Result<int64_t> InputFile::ReadAt(int64_t offset, int64_t size, bool may_be_short, void *to)
{
    if (offset < 0 || size < 0)
        return Status::Invalid("an offset or a size is negative");
    if (prefetched && offset >= prefetched_at &&
        size <= prefetched->size() - (offset - prefetched_at)) {
        std::memcpy(to, prefetched->data() + (offset - prefetched_at), static_cast<size_t>(size));
        return size;
    }
    Error error;
    int64_t got =
        file->read(file, static_cast<uint64_t>(offset), static_cast<size_t>(size), to, &error);
    if (got < 0)
        return Status::IOError(error.message);
    if (got < size && !may_be_short)
        return Status::Invalid("the file ends too early");
    return got;
}

Result<int64_t> InputFile::ReadAt(int64_t offset, int64_t size, void *to)
{
    return ReadAt(offset, size, true, to);
}

InputFile::BufferResult InputFile::ReadAt(int64_t offset, int64_t size, bool may_be_short)
{
    if (!may_be_short && static_cast<uint64_t>(size) > file->size)
        return Status::Invalid("the file ends too early");
    ARROW_ASSIGN_OR_RAISE(auto buffer, arrow::AllocateResizableBuffer(size, budgeted_pool()));
    ARROW_ASSIGN_OR_RAISE(int64_t got, ReadAt(offset, size, may_be_short, buffer->mutable_data()));
    ARROW_RETURN_NOT_OK(buffer->Resize(got, false));
    return std::shared_ptr<arrow::Buffer>(std::move(buffer));
}

InputFile::BufferResult InputFile::ReadAt(int64_t offset, int64_t size)
{
    return ReadAt(offset, size, true);
}

arrow::Future<std::shared_ptr<arrow::Buffer>>
InputFile::ReadAsync(const arrow::io::IOContext &, int64_t offset, int64_t size, bool may_be_short)
{
    return ReadAt(offset, size, may_be_short);
}

arrow::Future<std::shared_ptr<arrow::Buffer>> InputFile::ReadAsync(const arrow::io::IOContext &,
                                                                   int64_t offset, int64_t size)
{
    return ReadAt(offset, size, true);
}

Result<int64_t> InputFile::Read(int64_t size, void *to)
{
    ARROW_ASSIGN_OR_RAISE(int64_t got, ReadAt(position, size, to));
    position += got;
    return got;
}

InputFile::BufferResult InputFile::Read(int64_t size)
{
    ARROW_ASSIGN_OR_RAISE(auto buffer, ReadAt(position, size));
    position += buffer->size();
    return buffer;
}

Status InputFile::Seek(int64_t offset)
{
    position = offset;
    return Status::OK();
}
