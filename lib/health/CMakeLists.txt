drywood_sources(other_core.cpp pacing.cpp scrubber.cpp sensors.cpp thermostat.cpp)
