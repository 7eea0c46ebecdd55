// A JSON Schema as a document: its drafts, its identifiers, what its references point to, and the
// exact values of its numbers. Nothing is fetched, so a reference must stay within the document.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "format/json.hpp"
#include "grammar/decimal.hpp"
#include "grammar/limits.hpp"

namespace drywood::grammar {

/// `modern` is 2019-09 and 2020-12, and a schema that names no draft.
enum class Dialect : std::uint8_t { draft4, draft6, draft7, modern };

/// The root, or a subschema with an identifier of its own.
struct SchemaResource {
  const Json* root;
  std::string uri;
  Dialect dialect;
  std::map<std::string, const Json*, std::less<>> anchors{};
  /// `$recursiveAnchor` has the empty name.
  std::map<std::string, const Json*, std::less<>> dynamic_anchors{};
};

struct SchemaPlace {
  const Json* schema;
  std::uint32_t resource;
};

class SchemaDocument {
 public:
  /// `source` must outlive this.
  SchemaDocument(std::string_view source, Budget& budget);
  SchemaDocument(const SchemaDocument&) = delete;
  SchemaDocument& operator=(const SchemaDocument&) = delete;

  SchemaPlace root() const { return {&root_, 0}; }
  const SchemaResource& resource(std::uint32_t index) const { return resources_[index]; }
  /// The place of a value that lies directly within resource `parent`.
  SchemaPlace enter(const Json& schema, std::uint32_t parent) const;
  /// `reference` is the value of a keyword such as `$ref`.
  SchemaPlace resolve(const Json& reference, std::uint32_t resource) const;

  static bool is_number(const Json& value) {
    return value.get<std::int64_t>() != nullptr || value.get<double>() != nullptr;
  }
  /// As the source wrote it.
  Decimal number(const Json& value) const;

  template <class T>
  const T& require(const Json& value, std::string_view what) const {
    if (value.get<T>() == nullptr) expected(value, what);
    return *value.get<T>();
  }
  [[noreturn]] void expected(const Json& value, std::string_view what) const;
  /// The message begins with the value's JSON pointer.
  [[noreturn]] void reject(const Json& value, ErrorCode code, std::string_view problem) const;

 private:
  void index_numbers(const Json& value, std::string_view& source);
  void index_schema(const Json& schema, std::uint32_t resource);
  std::uint32_t declare(const Json& schema, std::uint32_t parent);
  Dialect dialect_of(const Json& schema, Dialect inherited) const;
  const Json* member(const Json& parent, std::string_view name) const;

  Budget& budget_;
  Json document_;
  const Json& root_;
  std::unordered_map<const Json*, std::string_view> fraction_texts_;
  std::vector<SchemaResource> resources_;
  std::map<std::string, std::uint32_t, std::less<>> by_uri_;
  std::unordered_map<const Json*, std::uint32_t> by_root_;
};

}  // namespace drywood::grammar
