#include "quantize/work_file.hpp"

#include <array>

#include "base/error.hpp"

namespace drywood {

/// It is written after its record's bytes, and lies before them.
struct WorkFile::Header {
  std::uint64_t seal;  ///< A hash of the other members and of the identity.
  std::uint64_t checksum;
  std::uint64_t size;
  std::uint64_t step;
  std::uint64_t end;  ///< Of all records at that time, on which this one may depend.
  std::array<char, 56> name;
};

WorkFile::WorkFile(const std::filesystem::path& output, std::uint64_t size)
    : path_(output), file_(PartialFile(output, size, os::Readers::owner).unlink()) {}

WorkFile::WorkFile(const std::filesystem::path& path, std::uint64_t size, std::string_view identity)
    : path_(path), identity_(hash64(text_bytes(identity))) {
  for (const bool first_try : {true, false}) {
    std::optional<os::File> locked = try_lock_file(path);
    if (!locked) break;
    file_ = *std::move(locked);
    if (!first_try || read_records()) {
      check_file(file_.claim(size), "write it", path);
      return;
    }
    check_file(os::remove_file(path), "remove it", path);
    records_.clear();
    end_ = 0;
  }
  *this = WorkFile(path, size);
}

std::uint64_t WorkFile::seal(Header header) const {
  header.seal = identity_;
  return hash64(std::as_bytes(std::span(&header, 1)));
}

bool WorkFile::read_fully(std::uint64_t offset, std::span<std::byte> out) const {
  const std::size_t wanted = out.size();
  check_file(file_.read(offset, out), "read it", path_);
  return out.size() == wanted;
}

/// Returns whether there are records, and all are whole.
bool WorkFile::read_records() {
  os::FileStatus status;
  check_file(file_.status(status), "read it", path_);
  std::uint64_t needed = 1;
  std::vector<std::byte> bytes;
  for (Header header{}; read_fully(end_, std::as_writable_bytes(std::span(&header, 1))) &&
                        header.seal == seal(header);) {
    if (header.size > status.size) return false;
    bytes.resize(header.size);
    if (!read_fully(end_ + sizeof header, bytes) || hash64(bytes) != header.checksum) return false;
    header.name.back() = 0;
    records_[header.name.data()] = {end_, header.size, header.step};
    end_ += sizeof header + header.size;
    needed = std::max(needed, header.end);
  }
  return end_ >= needed;
}

std::size_t WorkFile::step(const std::string& name) const {
  return has(name) ? records_.at(name).step : 0;
}

void WorkFile::write(const std::string& name, std::span<const std::byte> bytes, std::size_t step) {
  const auto [place, added] = records_.try_emplace(name, Record{end_, bytes.size(), 0});
  Record& record = place->second;
  if (added) end_ += sizeof(Header) + bytes.size();
  Header header{0, hash64(bytes), bytes.size(), record.step = step, end_, {}};
  if (record.size != bytes.size() || name.size() >= header.name.size()) {
    fail(ErrorCode::internal, "the record {} does not fit its place", name);
  }
  std::ranges::copy(name, header.name.begin());
  header.seal = seal(header);
  check_file(file_.write(record.offset + sizeof header, bytes), "write it", path_);
  check_file(file_.write(record.offset, std::as_bytes(std::span(&header, 1))), "write it", path_);
}

void WorkFile::read(const std::string& name, std::span<std::byte> out) const {
  if (!has(name) || records_.at(name).size != out.size() ||
      !read_fully(records_.at(name).offset + sizeof(Header), out)) {
    fail(ErrorCode::io, "{}: it changed while it was in use", display(path_));
  }
}

}  // namespace drywood
