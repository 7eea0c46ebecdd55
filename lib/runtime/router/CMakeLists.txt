drywood_sources(balancer.cpp engine_cache.cpp escalator.cpp failover.cpp fleet.cpp prefix.cpp
                routed_request.cpp router.cpp)
