# Declarations that have changed on purpose, each with an upgrade step in CHANGELOG.md.
s/^\(QuantizeOptions\[2\] Effort effort = Effort::\)fast$/\1balanced/
