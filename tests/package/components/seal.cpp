#include <drywood/seal.hpp>

int main() {
  const auto folder = drywood::make_directory_store("pages");
  return folder && drywood::make_sealed_store(*folder, "a secret of enough bytes") ? 0 : 1;
}
