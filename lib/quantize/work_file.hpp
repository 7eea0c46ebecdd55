// Calibration's results so far, which wait on disk. In a checkpoint they outlive the process, and
// the next run goes on from them.
#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/file.hpp"
#include "base/hash.hpp"

namespace drywood {

/// Named records with checksums. Nothing is synced, because a file that a crash has damaged only
/// makes the work start anew.
class WorkFile {
 public:
  /// A file with no name, which claims `size` bytes in the folder of `output`.
  WorkFile(const std::filesystem::path& output, std::uint64_t size);
  /// The file at `path`, with the records that were written for `identity`, if all are whole. While
  /// another process uses that file, this is one with no name.
  WorkFile(const std::filesystem::path& path, std::uint64_t size, std::string_view identity);

  bool has(const std::string& name) const { return records_.contains(name); }
  /// What `put` was given, or 0 if there is no such record.
  std::size_t step(const std::string& name) const;

  /// A record may be replaced by one of the same size. `step` tells how far the work has come.
  template <class Values>
  void put(const std::string& name, const Values& values, std::size_t step = 0) {
    write(name, std::as_bytes(std::span(values)), step);
  }

  template <class T>
  std::vector<T> get(const std::string& name) const {
    std::vector<T> values(records_.at(name).size / sizeof(T));
    read(name, std::as_writable_bytes(std::span(values)));
    return values;
  }

  /// Fills `out`, which has the record's size.
  void read(const std::string& name, std::span<std::byte> out) const;

 private:
  struct Header;
  struct Record {
    std::uint64_t offset;  ///< Of its header.
    std::uint64_t size;
    std::uint64_t step;
  };

  void write(const std::string& name, std::span<const std::byte> bytes, std::size_t step);
  bool read_records();
  bool read_fully(std::uint64_t offset, std::span<std::byte> out) const;
  std::uint64_t seal(Header header) const;

  std::filesystem::path path_;  ///< For messages.
  std::uint64_t identity_ = 0;
  os::File file_;
  std::map<std::string, Record> records_;
  std::uint64_t end_ = 0;
};

}  // namespace drywood
