drywood_sources(audience.cpp balancer.cpp errand.cpp escalator.cpp fleet.cpp flight.cpp prefix.cpp
                residence.cpp router.cpp router_impl.cpp)
