#include "hub/repository.hpp"

#include <algorithm>
#include <cctype>

#include "base/strings.hpp"
#include "format/json.hpp"
#include "hub/digest.hpp"

namespace drywood::hub {
namespace {

constexpr std::size_t most_answer_bytes = std::size_t{32} << 20;
constexpr int most_listing_pages = 100;

struct TextSink : HttpSink {
  std::string text;

  std::uint64_t size() const override { return text.size(); }
  void clear() override { text.clear(); }
  void append(std::string_view bytes) override {
    if (text.size() + bytes.size() > most_answer_bytes) {
      fail(ErrorCode::io, "the hub's answer is larger than the limit of 32 MiB. Check HF_ENDPOINT");
    }
    text += bytes;
  }
};

/// Ends a download once it has some bytes.
struct StartSink final : TextSink {
  struct Enough : std::exception {};

  explicit StartSink(std::size_t size) : wanted(size) {}
  std::size_t wanted;

  void append(std::string_view bytes) override {
    TextSink::append(bytes);
    if (text.size() >= wanted) throw Enough();
  }
};

/// Ends a download at its first bytes.
struct RefusingSink final : HttpSink {
  explicit RefusingSink(std::string why) : message(std::move(why)) {}
  std::string message;

  std::uint64_t size() const override { return 0; }
  void clear() override {}
  void append(std::string_view /*bytes*/) override { fail(ErrorCode::corrupt, "{}", message); }
};

/// Appends to a partial file, and removes it if it is empty or cannot be finished.
class BlobSink final : public HttpSink {
 public:
  BlobSink(const HubFile& file, const fs::path& path, const Reporter& reporter)
      : expected_(file), path_(path) {
    check_file(file_.open(path, os::File::Mode::create_or_keep), "open it", path);
    size_ = fs::file_size(path);
    progress_ = reporter.start_task(format_text(
        "{} {} ({})", size_ > 0 ? "Resuming" : "Downloading", file.name, size_text(file.size)));
  }
  BlobSink(const BlobSink&) = delete;
  BlobSink& operator=(const BlobSink&) = delete;
  ~BlobSink() override {
    if (size_ == 0 && expected_.size > 0) os::remove_file(path_);
  }

  std::uint64_t size() const override { return size_; }

  void clear() override {
    size_ = 0;
    fs::resize_file(path_, 0);
  }

  void append(std::string_view bytes) override {
    if (size_ + bytes.size() > expected_.size) {
      size_ = 0;
      fail(ErrorCode::io,
           "{}: the server sent more than the {} bytes that it listed. Try again later",
           expected_.name, expected_.size);
    }
    check(file_.write(size_, text_bytes(bytes)));
    size_ += bytes.size();
    progress_(size_, expected_.size);
  }

  void sync() { check(file_.sync()); }

 private:
  void check(std::error_code error) {
    if (error) size_ = 0;
    check_file(error, "write it", path_);
  }

  const HubFile& expected_;
  fs::path path_;
  os::File file_;
  std::uint64_t size_ = 0;
  ProgressUpdate progress_;
};

/// From a header such as `<https://...>; rel="next"`. Empty on the last page.
std::string next_page(const std::string& links) {
  const std::size_t relation = links.find("rel=\"next\"");
  if (relation == std::string::npos) return {};
  const std::size_t start = links.rfind('<', relation) + 1;
  return links.substr(start, links.find('>', start) - start);
}

void require_space(const fs::path& folder, const HubFile& file, std::uint64_t missing) {
  std::error_code error;
  const fs::space_info space = fs::space(folder, error);
  // Some network file systems report no capacity at all.
  if (error || space.capacity == 0 || space.free >= missing) return;
  fail(
      ErrorCode::io,
      "{}: the disk is too full: {} needs {}, and {} is free. Free some space, or set HF_HUB_CACHE",
      folder.string(), file.name, size_text(missing), size_text(space.available));
}

}  // namespace

bool is_plain_name(std::string_view name) {
  const auto plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.';
  };
  return !name.empty() && name.size() <= 200 && name[0] != '.' &&
         name.find("..") == std::string_view::npos && std::all_of(name.begin(), name.end(), plain);
}

bool HubFile::matches(const fs::path& path, const std::stop_token& cancel) const {
  std::error_code error;
  if (fs::file_size(path, error) != size || error) return false;
  Digest digest = lfs ? Digest::sha256() : Digest::sha1();
  if (!lfs) digest.add(format_text("blob {}", size) + '\0');
  read_pieces(path, [&](std::string_view piece) {
    throw_if_cancelled(cancel);
    digest.add(piece);
  });
  return digest.hex() == hash;
}

HubRepository::HubRepository(std::string name, const Reporter& reporter)
    : name_(std::move(name)),
      endpoint_(hub_endpoint()),
      token_(hub_token()),
      reporter_(reporter),
      http_(endpoint_, token_.value, reporter) {
  TextSink answer;
  get(format_text("{}/api/models/{}/revision/main", endpoint_, name_), answer);
  const Json revision = parse_strict_json(answer.text, "the answer of " + http_.host());
  const JsonField sha = JsonField(revision, "the answer of " + http_.host())["sha"];
  commit_ = sha.string();
  if (!is_hex(commit_, 40)) sha.reject("expected 40 hex digits. Check HF_ENDPOINT");
  list_files("");
}

void HubRepository::list_subfolder(const std::string& folder) {
  if (folders_.contains(folder)) list_files('/' + folder);
}

http::ResponseHead HubRepository::get(const std::string& url, HttpSink& sink) {
  http::ResponseHead response = http_.get(url, sink);
  if (has_content(response)) return response;
  const std::string reason = response.header("x-error-message");
  if (response.status == 401 && http_.has_token() &&
      (reason.starts_with("Invalid credentials") || reason.find("expired") != reason.npos)) {
    fail(ErrorCode::io,
         "{} refused the token in {} as invalid or expired (HTTP 401). Replace it, or remove it "
         "if {} is public",
         http_.host(), token_.origin, name_);
  }
  if (reason == "Access to this resource is disabled.") {
    fail(ErrorCode::io, "{} has been disabled on {}. Choose another repository", name_,
         http_.host());
  }
  const char* login = http_.has_token() ? "check that your token may read it"
                      : token_.disabled ? "set HF_TOKEN and unset HF_HUB_DISABLE_IMPLICIT_TOKEN"
                                        : "set HF_TOKEN";
  if (response.header("x-error-code") == "GatedRepo") {
    fail(ErrorCode::io, "{} is gated. Accept its terms at {}/{}, and {}", name_, http_.host(),
         name_, login);
  }
  // The hub answers 401 for a name that does not exist, so as not to reveal private ones.
  if (response.status == 401 || response.status == 403 || response.status == 404) {
    fail(ErrorCode::io,
         "{}: not found on {} (HTTP {}). Check the name; if the model is private, {}", name_,
         http_.host(), response.status, login);
  }
  fail(ErrorCode::io, "{}: {} answered HTTP {}. Try again later", name_, http_.host(),
       response.status);
}

void HubRepository::list_files(const std::string& folder) {
  std::string url = format_text("{}/api/models/{}/tree/{}{}", endpoint_, name_, commit_, folder);
  for (int pages = 0; !url.empty(); ++pages) {
    if (pages == most_listing_pages)
      fail(ErrorCode::io, "{}: its list of files passes {} pages", name_, pages);
    TextSink answer;
    url = next_page(get(url, answer).header("link"));
    const std::string origin = "the file list of " + name_;
    const Json list = parse_strict_json(answer.text, origin);
    for (const JsonField& entry : JsonField(list, origin).items()) {
      const std::string& path = entry["path"].string();
      if (entry["type"].string() != "file") {
        folders_.insert(path);
        continue;
      }
      const bool lfs = static_cast<bool>(entry["lfs"]);
      const JsonField content = lfs ? entry["lfs"] : entry;
      files_[path] = {path, content["size"].integer(0, SIZE_MAX), lfs, content["oid"].string()};
    }
  }
}

std::vector<std::string> HubRepository::files_ending(std::string_view suffix) const {
  std::vector<std::string> names;
  for (const auto& entry : files_) {
    if (entry.first.ends_with(suffix)) names.push_back(entry.first);
  }
  return names;
}

bool HubRepository::lists_hash(const std::string& hash) const {
  return std::any_of(files_.begin(), files_.end(),
                     [&](const auto& entry) { return entry.second.hash == hash; });
}

std::string HubRepository::file_url(const std::string& file) const {
  return format_text("{}/{}/resolve/{}/{}", endpoint_, name_, commit_, file);
}

const HubFile& HubRepository::file(const std::string& name) {
  const auto found = files_.find(name);
  if (found == files_.end()) {
    fail(ErrorCode::io, "{} has no {}. Choose a language model in the transformers format", name_,
         name);
  }
  if (is_hex(found->second.hash, found->second.lfs ? 64 : 40)) return found->second;
  // A gated repository masks the hashes of its large files, and says so only when asked for one.
  RefusingSink sink(format_text("{}: {} lists no valid hash for {}. Check HF_ENDPOINT", name_,
                                http_.host(), name));
  get(file_url(name), sink);
  fail(ErrorCode::corrupt, "{}", sink.message);
}

std::string HubRepository::read_start(const HubFile& file, std::size_t size) {
  StartSink sink(size);
  try {
    get(file_url(file.name), sink);
  } catch (const StartSink::Enough&) {
    sink.text.resize(size);
  }
  return std::move(sink.text);
}

void HubRepository::download(const HubFile& file, const fs::path& blob) {
  create_folders(blob.parent_path());
  const fs::path partial = blob.string() + ".incomplete";
  // The second attempt starts afresh, in case the bytes kept from before were the bad ones.
  for (int attempt = 0; attempt < 2; ++attempt) {
    BlobSink sink(file, partial, reporter_);
    if (sink.size() < file.size) {
      require_space(blob.parent_path(), file, file.size - sink.size());
      get(file_url(file.name), sink);
    }
    sink.sync();
    if (file.matches(partial, reporter_.cancel)) return fs::rename(partial, blob);
    fs::remove(partial);
  }
  fail(
      ErrorCode::io,
      "{}: {} arrived twice without its listed size ({} bytes) and hash. Check the proxy or mirror",
      name_, file.name, file.size);
}

}  // namespace drywood::hub
