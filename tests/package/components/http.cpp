#include <drywood/http.hpp>

// Nothing connects until the endpoint is used.
int main() {
  const auto endpoint = drywood::make_http_endpoint("https://localhost", "m");
  return endpoint && endpoint->name == "m@https://localhost/v1" ? 0 : 1;
}
