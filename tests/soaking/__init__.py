"""A long mixed workload, in `activities`, and in `gauges` what it must not make grow."""
