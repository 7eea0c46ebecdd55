#include "format/dw_file.hpp"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <map>

#include "base/checked.hpp"
#include "base/memory.hpp"
#include "base/thread_pool.hpp"

namespace drywood {
namespace {

constexpr std::size_t digits = 32;

// The header starts with these bytes and then the fingerprint, which is the hash of the rest of the
// header. The rest includes each tensor's checksum, so the fingerprint identifies the whole file.
constexpr std::string_view dw_opening = R"({"__metadata__":{"drywood.fingerprint":")";

std::string fingerprint_of(std::string_view header) {
  return to_hex(hash128(text_bytes(header.substr(dw_opening.size() + digits))));
}

std::string checksum_key(const std::string& tensor) { return "drywood.checksum." + tensor; }

const std::byte* start_of(const DwFile::CheckedTensor* tensor) { return tensor->bytes.data(); }

std::vector<std::size_t> aligned_offsets(const std::vector<DwLayout::Entry>& entries) {
  std::vector<std::size_t> offsets{0};
  for (const DwLayout::Entry& entry : entries) {
    offsets.push_back(checked_add(offsets.back(), round_up(entry.bytes, cache_line)));
  }
  return offsets;
}

}  // namespace

bool DwFile::CheckedTensor::intact() const noexcept {
  if (checksum.size() != digits) return false;
  const auto spells = [](const char* text, std::uint64_t half) {
    std::uint64_t value = 0;
    const char* end = text + digits / 2;
    return std::from_chars(text, end, value, 16).ptr == end && value == half;
  };
  const Hash128 found = hash128(bytes);
  return spells(checksum.data(), found.high) && spells(checksum.data() + digits / 2, found.low);
}

DwFile::DwFile(const SharedBytes& file, std::string name, const std::filesystem::path& path)
    : file_(file),
      // The path is made absolute, because the host may change its working folder.
      path_(path.empty() ? path : std::filesystem::absolute(path)),
      name_(std::move(name)) {
  shared_->contents = parse_safetensors(file, name_);
  const std::string_view header = shared_->contents.header;
  const JsonField metadata(shared_->contents.metadata, name_);
  const JsonField version = metadata["drywood.version"];
  const bool opens_right =
      header.starts_with(dw_opening) && header.size() > dw_opening.size() + digits;
  if (!opens_right && !version) {
    fail(ErrorCode::invalid_argument,
         "{}: this is a safetensors file, but not a .dw model. Give the folder that holds it",
         name_);
  }
  if (!opens_right || header.substr(dw_opening.size(), digits) != fingerprint_of(header)) {
    fail(ErrorCode::corrupt, "{}: the header fails its checksum. Copy or quantize the model again",
         name_);
  }
  if (version.string() != "1" && version.string() != "2") {
    fail(ErrorCode::unsupported,
         "{}: format version {} is not known here, only 1 and 2. Update drywood", name_,
         quote(version.string()));
  }
  for (const auto& [key, tensor] : shared_->contents.tensors) {
    if (reinterpret_cast<std::uintptr_t>(tensor.data.bytes.data()) % cache_line != 0) {
      fail(ErrorCode::corrupt, "{}: tensor {} is not on a 64-byte boundary", name_, quote(key));
    }
  }
  fingerprint_ = header.substr(dw_opening.size(), digits);
  manifest_ = parse_json(metadata["drywood.manifest"].string(), name_ + " (manifest)");
  list_checksums();
  if (file.mapped) check_file(shared_->mapped_file.open(path, os::File::Mode::read), "open", path);
}

const SharedBytes& DwFile::tensor(const std::string& name) const {
  const auto found = shared_->contents.tensors.find(name);
  if (found == shared_->contents.tensors.end()) {
    fail(ErrorCode::corrupt, "{}: tensor {} is missing", name_, quote(name));
  }
  return found->second.data;
}

void DwFile::list_checksums() {
  std::map<std::string_view, std::string_view> checksums;
  for (const auto& [key, value] : JsonField(shared_->contents.metadata, name_).object()) {
    if (const auto* text = value.get<std::string>()) checksums[key] = *text;
  }
  shared_->checked.reserve(shared_->contents.tensors.size());
  for (const auto& [key, tensor] : shared_->contents.tensors) {
    const auto found = checksums.find(checksum_key(key));
    shared_->checked.push_back(
        {key, tensor.data.bytes, found != checksums.end() ? found->second : ""});
  }
  // Checking the largest tensors first lets all threads finish at about the same time.
  std::ranges::sort(shared_->checked, std::greater(),
                    [](const CheckedTensor& tensor) { return tensor.bytes.size(); });
  shared_->deferred = std::make_unique<std::atomic<bool>[]>(shared_->checked.size());
  for (CheckedTensor& tensor : shared_->checked) {
    tensor.deferred = &shared_->deferred[shared_->by_address.size()];
    shared_->by_address.push_back(&tensor);
  }
  // An empty tensor starts where the next one does, and must come after it.
  std::ranges::stable_sort(shared_->by_address, {}, start_of);
}

const DwFile::CheckedTensor* DwFile::tensor_at(const std::byte* data) const noexcept {
  const auto found = std::ranges::lower_bound(shared_->by_address, data, {}, start_of);
  return found != shared_->by_address.end() && start_of(*found) == data ? *found : nullptr;
}

void DwFile::defer_check(const std::byte* data) const noexcept {
  *tensor_at(data)->deferred = true;
}

void DwFile::ensure_checked(const std::byte* data) const {
  const CheckedTensor* tensor = tensor_at(data);
  if (tensor == nullptr || !*tensor->deferred) return;
  if (!tensor->intact()) repair(*tensor);
  *tensor->deferred = false;
}

void DwFile::fail_checksum(std::string_view tensor) const {
  fail(ErrorCode::corrupt, "{}: tensor {} fails its checksum. Copy or quantize the model again",
       name_, quote(tensor));
}

const SharedBytes& DwFile::verified_tensor(const std::string& name) const {
  const SharedBytes& found = tensor(name);
  if (!found.bytes.empty() && !tensor_at(found.bytes.data())->intact()) fail_checksum(name);
  return found;
}

// Bytes that are not mapped cannot be written to from outside, so their time is always 0.
std::uint64_t DwFile::write_time() const {
  if (!file_.mapped) return 0;
  os::FileStatus status;
  check_file(shared_->mapped_file.status(status), "read", path_);
  if (status.size < file_.bytes.size()) {
    fail(ErrorCode::corrupt,
         "{}: the file was cut short while it was in use, as by a copy over it. Open it again, and "
         "replace a model by renaming the new file",
         name_);
  }
  return status.written;
}

void DwFile::verify(bool (CheckedTensor::*intact)() const noexcept, Executor* executor) const {
  const std::uint64_t time = write_time();
  const auto tensors = checked_tensors();
  std::atomic<const CheckedTensor*> damaged{nullptr};
  const auto check = [&](std::size_t index, std::size_t /*worker*/) {
    if (damaged == nullptr && !(tensors[index].*intact)()) damaged = &tensors[index];
  };
  if (executor != nullptr) {
    parallel_for(*executor, tensors.size(), check);
  } else {
    for (std::size_t index = 0; index < tensors.size(); ++index) check(index, 0);
  }
  if (const CheckedTensor* tensor = damaged) fail_checksum(tensor->name);
  shared_->verified_at = time;
}

void DwFile::ensure_verified(Executor* executor) const {
  if (shared_->verified_at != write_time()) verify_used(executor);
}

void DwFile::repair(const CheckedTensor& tensor) const {
  const std::lock_guard lock(shared_->mutex);
  ++shared_->epoch;
  const Status reloaded = guard([&] {
    if (path_.empty()) fail(ErrorCode::not_found, "there is no file");
    reload_part(path_, file_, tensor.bytes, [&](std::span<const std::byte> fresh) {
      return CheckedTensor{tensor.name, fresh, tensor.checksum}.intact();
    });
  });
  ++shared_->epoch;
  if (tensor.intact()) return;
  fail(ErrorCode::corrupt,
       "{}: tensor {} fails its checksum, and could not be read again ({}). Verify the model, and "
       "open it again",
       name_, quote(tensor.name),
       reloaded ? "the file, or a copy that another mapping keeps in the system's cache, gives "
                  "damaged bytes too"
                : reloaded.error().message);
}

DwLayout::DwLayout(Json manifest, std::vector<Entry> entries, int version)
    : version_(version),
      manifest_(std::move(manifest)),
      entries_(std::move(entries)),
      offsets_(aligned_offsets(entries_)),
      header_bytes_(header(std::vector<Hash128>(entries_.size())).size()) {}

DwWriter::DwWriter(const std::filesystem::path& path, Json manifest, std::vector<Entry> entries,
                   int version)
    : layout_(std::move(manifest), std::move(entries), version), file_(path, file_bytes()) {}

void DwWriter::append(std::span<const std::byte> bytes) {
  const std::size_t index = checksums_.size();
  if (index == layout_.entries_.size() || bytes.size() != layout_.entries_[index].bytes) {
    fail(ErrorCode::internal, "tensor {} of a .dw file is not the one announced", index);
  }
  std::vector<std::byte> padded;
  if (bytes.size() % cache_line != 0) {
    padded.assign(bytes.begin(), bytes.end());
    padded.resize(round_up(bytes.size(), cache_line));
    bytes = padded;
  }
  file_.write(layout_.header_bytes_ + layout_.offsets_[index], bytes);
  checksums_.push_back(hash128(bytes));
}

void DwWriter::commit() {
  if (checksums_.size() != layout_.entries_.size()) {
    fail(ErrorCode::internal, "a .dw file lacks tensors");
  }
  file_.write(0, text_bytes(layout_.header(checksums_)));
  file_.commit();
}

/// The header, with its length in front. Its size does not depend on the values of the checksums.
std::string DwLayout::header(std::span<const Hash128> checksums) const {
  const auto integer = [](std::size_t value) { return Json(static_cast<std::int64_t>(value)); };
  Json::Object metadata{{"drywood.fingerprint", std::string(digits, '0')},
                        {"drywood.version", std::to_string(version_)},
                        {"drywood.manifest", manifest_.dump()}};
  Json::Object root{{"__metadata__", {}}};
  for (std::size_t i = 0; i < entries_.size(); ++i) {
    const Entry& entry = entries_[i];
    const std::size_t elements = (offsets_[i + 1] - offsets_[i]) / (entry.floats ? 4 : 1);
    metadata.emplace_back(checksum_key(entry.name), to_hex(checksums[i]));
    root.emplace_back(entry.name,
                      Json::Object{{"dtype", entry.floats ? "F32" : "U8"},
                                   {"shape", Json::Array{integer(elements)}},
                                   {"data_offsets",
                                    Json::Array{integer(offsets_[i]), integer(offsets_[i + 1])}}});
  }
  root[0].second = std::move(metadata);

  std::string text = Json(std::move(root)).dump();
  const std::uint64_t size = round_up(sizeof size + text.size(), cache_line) - sizeof size;
  text.resize(size, ' ');
  text.replace(dw_opening.size(), digits, fingerprint_of(text));
  return std::string(reinterpret_cast<const char*>(&size), sizeof size) + text;
}

}  // namespace drywood
