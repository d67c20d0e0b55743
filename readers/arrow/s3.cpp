/* Single requests to S3. AWS's library finds the credentials; it is started on the first request.
 */
#include "readers/arrow/common.h"

#include <arrow/buffer.h>
#include <arrow/filesystem/s3fs.h>
#include <arrow/io/file.h>
#include <arrow/util/key_value_metadata.h>

#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <unistd.h>

using arrow::Status;
using arrow::fs::FileInfo;
using arrow::fs::S3FileSystem;
using std::string;

namespace
{

constexpr double CONNECT_SECONDS = 10, SILENT_SECONDS = 20;
constexpr int64_t UPLOAD_STEP = 8 << 20;
constexpr const char *SYSTEM_CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt";

std::mutex lock;
std::shared_ptr<S3FileSystem> connected;

class NoRetries : public arrow::fs::S3RetryStrategy
{
  public:
    bool ShouldRetry(const AWSErrorDetail &, int64_t) override
    {
        return false;
    }
    int64_t CalculateDelayBeforeNextRetry(const AWSErrorDetail &, int64_t) override
    {
        return 0;
    }
};

/* The first of these variables that has a value. */
string read_environment(std::initializer_list<const char *> names)
{
    for (const char *name : names) {
        const char *value = std::getenv(name);
        if (value && *value)
            return value;
    }
    return "";
}

Status set_endpoint(arrow::fs::S3Options *options)
{
    string endpoint = read_environment({"AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"});
    if (endpoint.empty())
        return Status::OK();
    if (!endpoint.starts_with("http://") && !endpoint.starts_with("https://"))
        return Status::Invalid("AWS_ENDPOINT_URL must start with http:// or https://");
    if (endpoint.find('@') != string::npos)
        return Status::Invalid("AWS_ENDPOINT_URL must not hold a user or a password");
    while (endpoint.ends_with('/'))
        endpoint.pop_back();
    options->scheme = endpoint.substr(0, endpoint.find(':'));
    options->endpoint_override = endpoint;
    return Status::OK();
}

void disconnect()
{
    connected = nullptr;
    if (arrow::fs::IsS3Initialized())
        (void)arrow::fs::FinalizeS3();
}

Status connect()
{
    std::scoped_lock held(lock);
    if (connected)
        return Status::OK();
    if (!arrow::fs::IsS3Initialized())
        ARROW_RETURN_NOT_OK(arrow::fs::InitializeS3({arrow::fs::S3LogLevel::Off}));
    auto options = arrow::fs::S3Options::Defaults();
    ARROW_RETURN_NOT_OK(set_endpoint(&options));
    options.region = read_environment({"AWS_REGION", "AWS_DEFAULT_REGION"});
    options.tls_ca_file_path = read_environment({"AWS_CA_BUNDLE", "SSL_CERT_FILE"});
    if (options.tls_ca_file_path.empty() && access(SYSTEM_CERTIFICATES, R_OK) == 0)
        options.tls_ca_file_path = SYSTEM_CERTIFICATES;
    options.connect_timeout = CONNECT_SECONDS;
    options.request_timeout = SILENT_SECONDS;
    options.retry_strategy = std::make_shared<NoRetries>();
    options.background_writes = false;
    options.allow_delayed_open = true;
    return S3FileSystem::Make(options).Value(&connected);
}

bool mentions(const Status &status, std::initializer_list<const char *> words)
{
    return std::ranges::any_of(
        words, [&](const char *word) { return status.message().find(word) != string::npos; });
}

/* Arrow gives the kind of an AWS error only within its message. */
Reply classify(const Status &status)
{
    if (mentions(status, {"Path does not exist", "NO_SUCH_KEY", "RESOURCE_NOT_FOUND"}))
        return REPLY_MISSING;
    if (!status.IsIOError() ||
        mentions(status, {"ACCESS_DENIED", "INVALID_ACCESS_KEY_ID", "SIGNATURE_DOES_NOT_MATCH",
                          "NO_SUCH_BUCKET", "HTTP status 301", "HTTP status 400", "HTTP status 403",
                          "HTTP status 416", "curlCode: 60", "local file"}))
        return REPLY_REFUSED;
    return REPLY_BROKEN;
}

/* A server may quote the request in its reply. */
string without_secrets(string text)
{
    for (const char *name : {"AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"}) {
        string secret = read_environment({name});
        for (size_t at = 0; !secret.empty() && (at = text.find(secret, at)) != string::npos;
             at += 3)
            text.replace(at, secret.size(), "***");
    }
    return text;
}

template <typename Work> Reply request(Error *error, Work work)
{
    Status status = without_exceptions([&] {
        ARROW_RETURN_NOT_OK(connect());
        return work(*connected);
    });
    if (status.ok())
        return REPLY_DONE;
    report(status.WithMessage(without_secrets(status.message())), error);
    return classify(status);
}

ObjectStatus status_of(const FileInfo &info)
{
    if (!info.IsFile())
        return {0, 0, true};
    auto seconds = std::chrono::floor<std::chrono::seconds>(info.mtime().time_since_epoch());
    return {static_cast<uint64_t>(info.size()), seconds.count(), false};
}

Reply look_up(const char *path, ObjectStatus *status, Error *error)
{
    return request(error, [&](S3FileSystem &store) {
        ARROW_ASSIGN_OR_RAISE(FileInfo info, store.GetFileInfo(path));
        if (info.type() == arrow::fs::FileType::NotFound)
            return Status::IOError("Path does not exist");
        *status = status_of(info);
        return Status::OK();
    });
}

Reply get_tag(const char *path, ObjectTag *tag, Error *error)
{
    return request(error, [&](S3FileSystem &store) {
        ARROW_ASSIGN_OR_RAISE(auto object, store.OpenInputFile(path));
        ARROW_ASSIGN_OR_RAISE(auto metadata, object->ReadMetadata());
        ARROW_ASSIGN_OR_RAISE(string text, metadata->Get("ETag"));
        (void)std::snprintf(tag->text, sizeof tag->text, "%s", text.c_str());
        return Status::OK();
    });
}

Reply list(const char *path, bool is_recursive, ObjectVisitor *visit, void *context, Error *error)
{
    return request(error, [&](S3FileSystem &store) {
        arrow::fs::FileSelector selector;
        selector.base_dir = path;
        selector.recursive = is_recursive;
        selector.allow_not_found = true;
        ARROW_ASSIGN_OR_RAISE(auto found, store.GetFileInfo(selector));
        for (const FileInfo &info : found)
            visit(context, info.path().c_str(), status_of(info));
        return Status::OK();
    });
}

/* With a size in hand, Arrow opens the object without a request. */
Reply read_range(const char *path, uint64_t offset, size_t size, void *to, Error *error)
{
    return request(error, [&](S3FileSystem &store) {
        FileInfo info(path, arrow::fs::FileType::File);
        info.set_size(static_cast<int64_t>(offset + size));
        ARROW_ASSIGN_OR_RAISE(auto object, store.OpenInputFile(info));
        ARROW_ASSIGN_OR_RAISE(int64_t got, object->ReadAt(static_cast<int64_t>(offset),
                                                          static_cast<int64_t>(size), true, to));
        if (static_cast<size_t>(got) < size)
            return Status::IOError("the reply ended too early");
        return Status::OK();
    });
}

Status copy(arrow::io::InputStream *from, arrow::io::OutputStream *to)
{
    for (;;) {
        ARROW_ASSIGN_OR_RAISE(auto bytes, from->Read(UPLOAD_STEP));
        if (!bytes->size())
            return to->Close();
        ARROW_RETURN_NOT_OK(to->Write(bytes));
    }
}

Reply upload(const char *file, const char *path, Error *error)
{
    return request(error, [&](S3FileSystem &store) {
        ARROW_ASSIGN_OR_RAISE(auto from,
                              arrow::io::ReadableFile::Open(file, arrow::system_memory_pool()));
        ARROW_ASSIGN_OR_RAISE(auto to, store.OpenOutputStream(path));
        Status status = copy(from.get(), to.get());
        if (!status.ok())
            (void)to->Abort();
        return status;
    });
}

Reply remove_folder(const char *path, Error *error)
{
    return request(error, [&](S3FileSystem &store) { return store.DeleteDir(path); });
}

} // namespace

const StoreCalls STORE_CALLS = {look_up, get_tag,       list,      read_range,
                                upload,  remove_folder, disconnect};
