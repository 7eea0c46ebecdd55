#include "hub_download.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cerrno>

#include "console.hpp"
#include "digest.hpp"
#include "files.hpp"
#include "json.hpp"

namespace drywood::cli {
namespace {

constexpr std::size_t most_answer_bytes = std::size_t{32} << 20;
constexpr int most_listing_pages = 100;

struct AnswerSink final : HttpSink {
  std::string text;

  std::uint64_t size() const override { return text.size(); }
  void clear() override { text.clear(); }
  void append(std::string_view bytes) override {
    if (text.size() + bytes.size() > most_answer_bytes) {
      fail("the hub's answer is larger than the limit of 32 MiB. Check HF_ENDPOINT");
    }
    text += bytes;
  }
};

/// Ends a download at its first bytes.
struct RefusingSink final : HttpSink {
  explicit RefusingSink(std::string why) : message(std::move(why)) {}
  std::string message;

  std::uint64_t size() const override { return 0; }
  void clear() override {}
  void append(std::string_view /*bytes*/) override { throw Failure(message); }
};

/// Appends to a partial file, and removes it if it is empty or cannot be finished.
class BlobSink final : public HttpSink {
 public:
  BlobSink(const HubFile& file, const fs::path& path)
      : expected_(file),
        path_(path),
        file_(path, O_WRONLY | O_CREAT | O_APPEND),
        size_(fs::file_size(path)),
        bar_(fmt::format("{} {} ({})", size_ > 0 ? "Resuming" : "Downloading", file.name,
                         size_text(file.size))) {}
  BlobSink(const BlobSink&) = delete;
  BlobSink& operator=(const BlobSink&) = delete;
  ~BlobSink() override {
    if (size_ == 0 && expected_.size > 0) unlink(path_.c_str());
  }

  std::uint64_t size() const override { return size_; }

  void clear() override {
    if (ftruncate(file_.descriptor(), 0) != 0) give_up(errno);
    size_ = 0;
  }

  void append(std::string_view bytes) override {
    if (size_ + bytes.size() > expected_.size) {
      size_ = 0;
      fail("{}: the server sent more than the {} bytes that it listed. Try again later",
           expected_.name, expected_.size);
    }
    if (!write_all(file_.descriptor(), bytes)) give_up(errno);
    size_ += bytes.size();
    bar_.update(size_, expected_.size);
  }

  void sync() {
    if (fsync(file_.descriptor()) != 0) give_up(errno);
  }

 private:
  [[noreturn]] void give_up(int number) {
    size_ = 0;
    fail_on_file(path_, "write", number);
  }

  const HubFile& expected_;
  fs::path path_;
  File file_;
  std::uint64_t size_;
  ProgressBar bar_;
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
      "{}: the disk is too full: {} needs {}, and {} is free. Free some space, or set HF_HUB_CACHE",
      folder.string(), file.name, size_text(missing), size_text(space.available));
}

}  // namespace

bool is_hex(std::string_view text, std::size_t digits) {
  return text.size() == digits &&
         text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

bool is_plain_name(std::string_view name) {
  const auto plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.';
  };
  return !name.empty() && name.size() <= 200 && name[0] != '.' &&
         name.find("..") == std::string_view::npos && std::all_of(name.begin(), name.end(), plain);
}

bool HubFile::matches(const fs::path& path) const {
  std::error_code error;
  if (fs::file_size(path, error) != size || error) return false;
  Digest digest = lfs ? Digest::sha256() : Digest::sha1();
  if (!lfs) digest.add(fmt::format("blob {}", size) + '\0');
  read_pieces(path, [&](std::string_view piece) { digest.add(piece); });
  return digest.hex() == hash;
}

HubRepository::HubRepository(std::string name)
    : name_(std::move(name)),
      endpoint_(hub_endpoint()),
      token_(hub_token()),
      http_(endpoint_, token_.value, hub_timeout()) {
  AnswerSink answer;
  get(fmt::format("{}/api/models/{}/revision/main", endpoint_, name_), answer);
  const Json sha = Json::parse(answer.text, "the answer of " + http_.host()).at("sha");
  commit_ = sha.string();
  if (!is_hex(commit_, 40)) sha.reject("expected 40 hex digits. Check HF_ENDPOINT");
  list_files("");
}

void HubRepository::list_subfolder(const std::string& folder) {
  if (folders_.contains(folder)) list_files('/' + folder);
}

ResponseHead HubRepository::get(const std::string& url, HttpSink& sink) {
  ResponseHead response = http_.get(url, sink);
  if (response.ok()) return response;
  const std::string reason = response.header("x-error-message");
  if (response.status == 401 && http_.has_token() &&
      (reason.starts_with("Invalid credentials") || reason.find("expired") != reason.npos)) {
    fail(
        "{} refused the token in {} as invalid or expired (HTTP 401). Replace it, or remove it "
        "if {} is public",
        http_.host(), token_.origin, name_);
  }
  if (reason == "Access to this resource is disabled.") {
    fail("{} has been disabled on {}. Choose another repository", name_, http_.host());
  }
  const char* login = http_.has_token() ? "check that your token may read it"
                      : token_.disabled ? "set HF_TOKEN and unset HF_HUB_DISABLE_IMPLICIT_TOKEN"
                                        : "set HF_TOKEN";
  if (response.header("x-error-code") == "GatedRepo") {
    fail("{} is gated. Accept its terms at {}/{}, and {}", name_, http_.host(), name_, login);
  }
  // The hub answers 401 for a name that does not exist, so as not to reveal private ones.
  if (response.status == 401 || response.status == 403 || response.status == 404) {
    fail("{}: not found on {} (HTTP {}). Check the name; if the model is private, {}", name_,
         http_.host(), response.status, login);
  }
  fail("{}: {} answered HTTP {}. Try again later", name_, http_.host(), response.status);
}

void HubRepository::list_files(const std::string& folder) {
  std::string url = fmt::format("{}/api/models/{}/tree/{}{}", endpoint_, name_, commit_, folder);
  for (int pages = 0; !url.empty(); ++pages) {
    if (pages == most_listing_pages) fail("{}: its list of files passes {} pages", name_, pages);
    AnswerSink answer;
    url = next_page(get(url, answer).header("link"));
    for (const Json& entry : Json::parse(answer.text, "the file list of " + name_).items()) {
      const std::string path = entry.at("path").string();
      if (entry.at("type").string() != "file") {
        folders_.insert(path);
        continue;
      }
      const std::optional<Json> lfs = entry.find("lfs");
      const Json& content = lfs ? *lfs : entry;
      files_[path] = {path, content.at("size").whole(), lfs.has_value(),
                      content.at("oid").string()};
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
  return fmt::format("{}/{}/resolve/{}/{}", endpoint_, name_, commit_, file);
}

const HubFile& HubRepository::file(const std::string& name) {
  const auto found = files_.find(name);
  if (found == files_.end()) {
    fail("{} has no {}. Choose a language model in the transformers format", name_, name);
  }
  if (is_hex(found->second.hash, found->second.lfs ? 64 : 40)) return found->second;
  // A gated repository masks the hashes of its large files, and says so only when asked for one.
  RefusingSink sink(fmt::format("{}: {} lists no valid hash for {}. Check HF_ENDPOINT", name_,
                                http_.host(), name));
  get(file_url(name), sink);
  throw Failure(sink.message);
}

void HubRepository::download(const HubFile& file, const fs::path& blob) {
  make_folders(blob.parent_path());
  const fs::path partial = blob.string() + ".incomplete";
  // The second attempt starts afresh, in case the bytes kept from before were the bad ones.
  for (int attempt = 0; attempt < 2; ++attempt) {
    BlobSink sink(file, partial);
    if (sink.size() < file.size) {
      require_space(blob.parent_path(), file, file.size - sink.size());
      get(file_url(file.name), sink);
    }
    sink.sync();
    if (file.matches(partial)) return fs::rename(partial, blob);
    fs::remove(partial);
  }
  fail(
      "{}: {} arrived twice without its listed size ({} bytes) and hash. Check the proxy or mirror",
      name_, file.name, file.size);
}

}  // namespace drywood::cli
