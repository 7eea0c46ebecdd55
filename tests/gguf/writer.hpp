// Writes GGUF files for tests, sound or not.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace drywood::test {

template <class T>
std::string packed(const T& value) {
  if constexpr (std::is_arithmetic_v<T>) {
    return {reinterpret_cast<const char*>(&value), sizeof value};
  } else {
    return packed(std::uint64_t{std::string_view(value).size()}) + value;
  }
}

struct GgufWriter {
  struct Tensor {
    std::vector<std::uint64_t> shape;  ///< The length of a row comes last.
    std::uint32_t type = 0;
    std::string data;
  };

  std::uint32_t version = 3;
  std::size_t alignment = 32;
  std::map<std::string, std::string> values;  ///< Each is its type and bytes.
  std::map<std::string, Tensor> tensors;

  template <class T>
  static constexpr std::uint32_t type_of = std::is_same_v<T, int>           ? 5
                                           : std::is_same_v<T, float>       ? 6
                                           : std::is_same_v<T, bool>        ? 7
                                           : std::is_same_v<T, std::size_t> ? 10
                                                                            : 8;

  template <class T>
  GgufWriter& set(const std::string& key, const T& value) {
    values[key] = packed(type_of<T>) + packed(value);
    return *this;
  }

  template <class T>
  GgufWriter& set(const std::string& key, const std::vector<T>& list) {
    std::string& out = values[key] =
        packed(9) + packed(type_of<T>) + packed(std::uint64_t{list.size()});
    for (const T& item : list) out += packed(item);
    return *this;
  }

  std::string bytes() const {
    const auto pad = [&](std::string& text) { text.append(-text.size() % alignment, '\0'); };
    std::string header = "GGUF" + packed(version) + packed(std::uint64_t{tensors.size()}) +
                         packed(std::uint64_t{values.size()});
    for (const auto& [key, value] : values) header += packed(key) + value;
    std::string data;
    for (const auto& [name, tensor] : tensors) {
      pad(data);
      header += packed(name) + packed(static_cast<std::uint32_t>(tensor.shape.size()));
      for (std::size_t i = tensor.shape.size(); i-- > 0;) header += packed(tensor.shape[i]);
      header += packed(tensor.type) + packed(std::uint64_t{data.size()});
      data += tensor.data;
    }
    if (!tensors.empty()) pad(header);
    return header + data;
  }

  /// The files of a model that is split in `count`. Only the first has the metadata.
  std::vector<GgufWriter> split(std::size_t count) const {
    std::vector<GgufWriter> parts(count);
    parts[0].values = values;
    std::size_t index = 0;
    for (const auto& tensor : tensors) parts[index++ % count].tensors.insert(tensor);
    for (std::size_t i = 0; i < count; ++i) {
      parts[i].set("split.no", i).set("split.count", count);
      parts[i].set("split.tensors.count", tensors.size());
    }
    return parts;
  }
};

}  // namespace drywood::test
