cmake_minimum_required(VERSION 3.20)
project(iree_fusion_examples LANGUAGES NONE)

# The Python on PATH, such as an active virtual environment's, and not the newest one on the machine.
set(Python3_FIND_STRATEGY LOCATION)
set(Python3_FIND_UNVERSIONED_NAMES FIRST)
find_package(IreeFusion REQUIRED CONFIG PATHS "${CMAKE_CURRENT_SOURCE_DIR}/cmake" NO_DEFAULT_PATH)

enable_testing()
iree_fusion_module(NAME cnn SRC examples/cnn.mlir TEST)
iree_fusion_module(NAME mlp SRC examples/mlp.mlir TARGET cpu FLAGS --disable=fuse-horizontal TEST)
iree_fusion_module(NAME mlp_tiled SRC examples/mlp.mlir SCRIPT examples/scripts/tile_and_fuse.mlir TEST)
iree_fusion_module(
  NAME mlp_with_plugin
  SRC examples/mlp.mlir
  SCRIPT examples/scripts/with_plugin.mlir
  PLUGINS examples/plugin/multiply_by_reciprocal.py
  TEST)
