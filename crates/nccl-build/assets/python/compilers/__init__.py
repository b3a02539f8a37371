"""Run compilers for either build system: add the plan's flags, and reuse objects."""
