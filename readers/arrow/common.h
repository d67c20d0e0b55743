/* What the plugin's C++ files share. */
#pragma once

#include <arrow/memory_pool.h>
#include <arrow/result.h>

#include <algorithm>

extern "C" {
#include "readers/arrow/plugin.h"
}

extern const TableCalls TABLE_CALLS;
extern const WriterCalls WRITER_CALLS;
extern const StoreCalls STORE_CALLS;

/* Calls a function that returns a Status. Parquet and ORC also report damage by exceptions, and
 * none may reach C. */
template <typename Work> arrow::Status without_exceptions(Work work)
{
    try {
        return work();
    } catch (const std::exception &exception) {
        return arrow::Status::Invalid(exception.what());
    }
}

/* Keeps the first line of the message. Arrow's later lines name its own source files. */
inline bool report(const arrow::Status &status, Error *error)
{
    if (status.ok())
        return true;
    const std::string &message = status.message();
    return error_set(error, "%s", message.substr(0, message.find('\n')).c_str());
}
