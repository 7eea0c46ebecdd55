drywood_compact_sources(pacing.cpp scrubber.cpp sensors.cpp thermostat.cpp)
