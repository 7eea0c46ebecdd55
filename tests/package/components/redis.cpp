#include <drywood/redis.hpp>

// Nothing connects until the store is used.
int main() { return drywood::make_redis_store("rediss://localhost") ? 0 : 1; }
