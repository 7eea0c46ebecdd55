#include "store/snapshot.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/error.hpp"

namespace drywood::store {
namespace {

constexpr std::string_view snapshot_magic = "DWSNAPSH";
// Users keep snapshots: a new version must leave the old ones readable.
constexpr std::uint32_t snapshot_version = 1;
constexpr std::size_t fingerprint_digits = 32;

class SnapshotWriter {
 public:
  void add_bytes(std::span<const std::byte> part) {
    bytes.insert(bytes.end(), part.begin(), part.end());
  }
  template <class T>
  void add(const T& value) {
    add_bytes(std::as_bytes(std::span(&value, 1)));
  }
  void add_count(std::uint64_t count) { add(count); }

  std::vector<std::byte> bytes;
};

class SnapshotReader {
 public:
  SnapshotReader(std::span<const std::byte> bytes, std::string_view name) noexcept
      : rest_(bytes), name_(name) {}

  void expect(bool holds, std::string_view problem) const {
    if (!holds) fail(ErrorCode::corrupt, "{}: the snapshot is damaged: {}", name_, problem);
  }

  std::span<const std::byte> take_bytes(std::size_t size) {
    expect(size <= rest_.size(), "it ends early");
    return std::exchange(rest_, rest_.subspan(size)).first(size);
  }
  template <class T>
  T take() {
    T value;
    std::memcpy(&value, take_bytes(sizeof value).data(), sizeof value);
    return value;
  }
  /// Reads a count of items of at least `each` bytes. It must fit the input, so that a damaged
  /// count cannot cause a huge allocation.
  std::size_t take_count(std::size_t each) {
    const auto count = take<std::uint64_t>();
    expect(count <= rest_.size() / each, "it ends early");
    return static_cast<std::size_t>(count);
  }

  std::span<const std::byte> rest() const noexcept { return rest_; }

 private:
  std::span<const std::byte> rest_;
  std::string_view name_;
};

void require_fingerprint(const SnapshotTarget& target) {
  if (!target.fingerprint.empty()) return;
  fail(ErrorCode::unsupported, "a float model has no fingerprint, so no snapshots; quantize it");
}

void check_magic(std::span<const std::byte> bytes, std::string_view name) {
  if (as_text(bytes).starts_with(snapshot_magic)) return;
  fail(ErrorCode::corrupt, "{}: not a drywood snapshot", name);
}

void write_start(SnapshotWriter& out, SnapshotKind kind, std::string_view fingerprint,
                 std::span<const std::string> texts) {
  out.add_bytes(text_bytes(snapshot_magic));
  out.add(snapshot_version);
  out.add(kind);
  out.add_bytes(text_bytes(fingerprint));
  out.add_count(texts.size());
  for (const std::string& text : texts) {
    out.add_count(text.size());
    out.add_bytes(text_bytes(text));
  }
}

std::vector<std::byte> with_checksum(SnapshotWriter& out) {
  out.add(Hash128());
  add_snapshot_checksum(out.bytes);
  return std::move(out.bytes);
}

// Returns the kind that the snapshot has.
SnapshotKind read_header(SnapshotReader& in, SnapshotKind kind, const SnapshotTarget& target,
                         std::string_view name) {
  in.take_bytes(snapshot_magic.size());
  if (const auto version = in.take<std::uint32_t>(); version != snapshot_version) {
    fail(ErrorCode::unsupported, "{}: expected snapshot version {}, found {}; update drywood", name,
         snapshot_version, version);
  }
  const auto stored = in.take<SnapshotKind>();
  if (stored == SnapshotKind::history && kind == SnapshotKind::chat) return stored;
  require_fingerprint(target);
  if (stored != kind) {
    fail(ErrorCode::invalid_argument, "{}: this is not the snapshot of a {}", name,
         kind == SnapshotKind::chat ? "Chat" : "Sequence");
  }
  if (const auto found = as_text(in.take_bytes(fingerprint_digits)); found != target.fingerprint) {
    fail(ErrorCode::invalid_argument,
         "{}: the snapshot is of another model: expected the fingerprint {}, found {}", name,
         target.fingerprint, quote(found));
  }
  return stored;
}

}  // namespace

void add_snapshot_checksum(std::span<std::byte> bytes) noexcept {
  const std::size_t covered = bytes.size() - sizeof(Hash128);
  const Hash128 checksum = hash128(bytes.first(covered));
  std::memcpy(bytes.data() + covered, &checksum, sizeof checksum);
}

std::vector<std::byte> write_snapshot(SnapshotKind kind, const SnapshotTarget& target,
                                      const kv::SequenceMemory& sequence,
                                      std::span<const std::string> texts) {
  require_fingerprint(target);
  SnapshotWriter out;
  write_start(out, kind, target.fingerprint, texts);
  out.add_count(sequence.size());
  out.add_bytes(std::as_bytes(sequence.tokens()));
  out.add(target.identity);
  if (target.identity == no_pages) {
    kv::write_empty_image(out.bytes, target.format);
  } else {
    sequence.checkpoint(out.bytes, target.format);
  }
  return with_checksum(out);
}

std::vector<std::byte> write_history(std::span<const std::string> texts) {
  SnapshotWriter out;
  write_start(out, SnapshotKind::history, {}, texts);
  return with_checksum(out);
}

Snapshot read_snapshot(SnapshotKind kind, const SnapshotTarget& target,
                       std::span<const std::byte> bytes, std::string_view name) {
  check_magic(bytes, name);
  const auto covered = bytes.first(bytes.size() - std::min(bytes.size(), sizeof(Hash128)));
  SnapshotReader trailer(bytes.subspan(covered.size()), name);
  trailer.expect(trailer.take<Hash128>() == hash128(covered), "its checksum is wrong");

  SnapshotReader in(covered, name);
  const SnapshotKind stored = read_header(in, kind, target, name);
  Snapshot snapshot;
  snapshot.texts.resize(in.take_count(sizeof(std::uint64_t)));
  for (std::string& text : snapshot.texts) text = as_text(in.take_bytes(in.take_count(1)));
  if (stored == SnapshotKind::history) return snapshot;
  snapshot.tokens.resize(in.take_count(sizeof(Token)));
  for (Token& token : snapshot.tokens) {
    token = in.take<Token>();
    in.expect(token >= 0 && std::cmp_less(token, target.vocabulary), "it has an unknown token");
  }
  if (in.take<Hash128>() == target.identity) {
    snapshot.memory = kv::parse_image(in.rest(), target.format, snapshot.tokens.size(), name);
  }
  return snapshot;
}

void write_snapshot_file(const std::filesystem::path& path, std::span<const std::byte> bytes) {
  AtomicFile file(path, bytes.size(), os::Readers::owner);
  file.write(0, bytes);
  file.commit();
}

SharedBytes load_snapshot_file(const std::filesystem::path& path) {
  // Check this before reading a huge file.
  check_magic(load_file(path, true).bytes, display(path));
  return load_file(path, false);
}

}  // namespace drywood::store
