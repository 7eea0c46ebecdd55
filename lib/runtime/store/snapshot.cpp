#include "store/snapshot.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/checked.hpp"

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
  /// Of things that take at least `each` bytes, so that no count asks for more than the input has.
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

void require_fingerprint(const SnapshotHome& home) {
  if (!home.fingerprint.empty()) return;
  fail(ErrorCode::unsupported, "a float model has no fingerprint, so no snapshots; quantize it");
}

void check_magic(std::span<const std::byte> bytes, std::string_view name) {
  if (as_text(bytes).starts_with(snapshot_magic)) return;
  fail(ErrorCode::corrupt, "{}: not a drywood snapshot", name);
}

// The rest of a partly filled page holds what its last owner left, who may be another tenant.
void clear_unused(std::span<std::byte> page, const codec::KvBlock& block, std::size_t used) {
  const std::size_t width = block.values_at() / (kv::page_tokens * block.head_size);
  for (std::size_t at = 0; at + block.bytes() <= page.size(); at += block.bytes()) {
    std::byte* const head = page.data() + at;
    for (std::size_t slot = used; slot < kv::page_tokens; ++slot) {
      for (std::size_t channel = 0; channel < block.head_size; ++channel) {
        std::memset(head + block.key_index(slot, channel) * width, 0, width);
        std::memset(head + block.values_at() + block.value_index(slot, channel) * width, 0, width);
      }
      if (block.type != KvType::int8) continue;
      for (const std::size_t scales : {block.key_scales_at(), block.value_scales_at()}) {
        std::memset(head + scales + slot * sizeof(float), 0, sizeof(float));
      }
    }
  }
}

void write_pages(SnapshotWriter& out, const SnapshotHome& home, const kv::PageSequence& sequence) {
  const std::size_t blocks = ceil_div(sequence.size(), kv::page_tokens);
  const std::size_t tail = sequence.size() % kv::page_tokens;
  out.add(home.identity);
  out.add_count(home.page_bytes);
  if (home.identity == no_pages) return out.add_count(0);
  out.add_count(home.groups.size());
  for (std::size_t group = 0; group < home.groups.size(); ++group) {
    out.add_count(sequence.first_held(group));
  }
  out.bytes.reserve(out.bytes.size() + sequence.pages_held() * home.page_bytes + sizeof(Hash128));
  for (std::size_t group = 0; group < home.groups.size(); ++group) {
    for (std::size_t block = sequence.first_held(group); block < blocks; ++block) {
      out.add_bytes({sequence.pages(group)[block], home.page_bytes});
    }
    if (tail != 0)
      clear_unused(std::span(out.bytes).last(home.page_bytes), home.blocks[group], tail);
  }
}

// The checksum has passed, so pages of another shape are another release's, and no damage.
void read_pages(SnapshotReader& in, const SnapshotHome& home, Snapshot& snapshot) {
  if (in.take<Hash128>() != home.identity || in.take<std::uint64_t>() != home.page_bytes ||
      in.take<std::uint64_t>() != home.groups.size()) {
    return;
  }
  const std::size_t size = snapshot.tokens.size();
  std::size_t pages = 0;
  for (std::size_t group = 0; group < home.groups.size(); ++group) {
    const auto first = in.take<std::uint64_t>();
    in.expect(first <= home.groups.first_block(group, size), "a window lacks its first page");
    snapshot.first_blocks.push_back(static_cast<std::size_t>(first));
    pages += ceil_div(size, kv::page_tokens) - snapshot.first_blocks.back();
  }
  snapshot.pages = in.rest();
  in.expect(snapshot.pages.size() == checked_mul(pages, home.page_bytes),
            "its pages do not match its tokens");
}

void read_header(SnapshotReader& in, SnapshotKind kind, const SnapshotHome& home,
                 std::string_view name) {
  in.take_bytes(snapshot_magic.size());
  if (const auto version = in.take<std::uint32_t>(); version != snapshot_version) {
    fail(ErrorCode::unsupported, "{}: expected snapshot version {}, found {}; update drywood", name,
         snapshot_version, version);
  }
  if (in.take<SnapshotKind>() != kind) {
    fail(ErrorCode::invalid_argument, "{}: this is not the snapshot of a {}", name,
         kind == SnapshotKind::chat ? "Chat" : "Sequence");
  }
  if (const auto found = as_text(in.take_bytes(fingerprint_digits)); found != home.fingerprint) {
    fail(ErrorCode::invalid_argument,
         "{}: the snapshot is of another model: expected the fingerprint {}, found {}", name,
         home.fingerprint, quote(found));
  }
}

}  // namespace

void add_snapshot_checksum(std::span<std::byte> bytes) noexcept {
  const std::size_t covered = bytes.size() - sizeof(Hash128);
  const Hash128 checksum = hash128(bytes.first(covered));
  std::memcpy(bytes.data() + covered, &checksum, sizeof checksum);
}

std::vector<std::byte> write_snapshot(SnapshotKind kind, const SnapshotHome& home,
                                      const kv::PageSequence& sequence,
                                      std::span<const std::string> texts) {
  require_fingerprint(home);
  SnapshotWriter out;
  out.add_bytes(text_bytes(snapshot_magic));
  out.add(snapshot_version);
  out.add(kind);
  out.add_bytes(text_bytes(home.fingerprint));
  out.add_count(texts.size());
  for (const std::string& text : texts) {
    out.add_count(text.size());
    out.add_bytes(text_bytes(text));
  }
  out.add_count(sequence.size());
  out.add_bytes(std::as_bytes(sequence.tokens()));
  write_pages(out, home, sequence);
  out.add(Hash128());
  add_snapshot_checksum(out.bytes);
  return std::move(out.bytes);
}

Snapshot read_snapshot(SnapshotKind kind, const SnapshotHome& home,
                       std::span<const std::byte> bytes, std::string_view name) {
  require_fingerprint(home);
  check_magic(bytes, name);
  const auto covered = bytes.first(bytes.size() - std::min(bytes.size(), sizeof(Hash128)));
  SnapshotReader trailer(bytes.subspan(covered.size()), name);
  trailer.expect(trailer.take<Hash128>() == hash128(covered), "its checksum is wrong");

  SnapshotReader in(covered, name);
  read_header(in, kind, home, name);
  Snapshot snapshot;
  snapshot.texts.resize(in.take_count(sizeof(std::uint64_t)));
  for (std::string& text : snapshot.texts) text = as_text(in.take_bytes(in.take_count(1)));
  snapshot.tokens.resize(in.take_count(sizeof(Token)));
  for (Token& token : snapshot.tokens) {
    token = in.take<Token>();
    in.expect(token >= 0 && std::cmp_less(token, home.vocabulary), "it has an unknown token");
  }
  read_pages(in, home, snapshot);
  return snapshot;
}

void write_snapshot_file(const std::filesystem::path& path, std::span<const std::byte> bytes) {
  AtomicFile file(path, bytes.size(), os::Readers::owner);
  file.write(0, bytes);
  file.commit();
}

SharedBytes load_snapshot_file(const std::filesystem::path& path) {
  check_magic(load_file(path, true).bytes, display(path));  // Before a huge file is read.
  return load_file(path, false);
}

}  // namespace drywood::store
