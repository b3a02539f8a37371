"""Regroup the sources of NCCL's CMake port, and list the steps that build them."""
