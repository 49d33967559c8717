# iree_fusion_module(NAME <target> SRC <model> [TARGET <target>] [SCRIPT <file>] [PLUGINS <file>...]
#                    [FLAGS <flag>...] [DEPENDS <file>...] [OUTPUT <file>] [TEST])
#
# Builds <target>.vmfb in the current binary folder, and sets <target>_VMFB to its path.
# TEST registers a `verify` run with CTest. DEPENDS is for other files that the model reads, such as ONNX's weights.

find_package(Python3 3.11 REQUIRED COMPONENTS Interpreter)

function(iree_fusion_module)
  cmake_parse_arguments(PARSE_ARGV 0 ARG "TEST" "NAME;SRC;TARGET;SCRIPT;OUTPUT" "FLAGS;PLUGINS;DEPENDS")
  if(NOT ARG_NAME OR NOT ARG_SRC OR ARG_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "iree_fusion_module needs NAME and SRC, and does not know '${ARG_UNPARSED_ARGUMENTS}'")
  endif()
  if(NOT ARG_OUTPUT)
    set(ARG_OUTPUT "${ARG_NAME}.vmfb")
  endif()
  cmake_path(ABSOLUTE_PATH ARG_OUTPUT BASE_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
  cmake_path(GET ARG_OUTPUT PARENT_PATH folder)
  cmake_path(ABSOLUTE_PATH ARG_SRC)

  set(flags ${ARG_FLAGS})
  if(ARG_TARGET)
    list(APPEND flags "--target=${ARG_TARGET}")
  endif()
  if(ARG_SCRIPT)
    list(APPEND flags "--script=${ARG_SCRIPT}")
  endif()
  list(TRANSFORM ARG_PLUGINS PREPEND "--plugin=")
  list(APPEND flags ${ARG_PLUGINS})

  # Scripts and plugins cause a rebuild whether they came as keywords or in FLAGS.
  set(inputs "${ARG_SRC}")
  foreach(flag IN LISTS flags)
    if(flag MATCHES "^--(script|plugin)=(.+)$")
      list(APPEND ARG_DEPENDS "${CMAKE_MATCH_2}")
    endif()
  endforeach()
  foreach(file IN LISTS ARG_DEPENDS)
    cmake_path(ABSOLUTE_PATH file)
    list(APPEND inputs "${file}")
  endforeach()

  add_custom_command(
    OUTPUT "${ARG_OUTPUT}"
    COMMAND "${CMAKE_COMMAND}" -E make_directory "${folder}"
    COMMAND Python3::Interpreter -m iree_fusion_ext compile "${ARG_SRC}" -o "${ARG_OUTPUT}" ${flags}
    DEPENDS ${inputs}
    WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
    COMMENT "Compiling ${ARG_NAME}"
    VERBATIM)
  add_custom_target(${ARG_NAME} ALL DEPENDS "${ARG_OUTPUT}")
  set(${ARG_NAME}_VMFB "${ARG_OUTPUT}" PARENT_SCOPE)

  if(ARG_TEST)
    add_test(
      NAME verify_${ARG_NAME}
      COMMAND Python3::Interpreter -m iree_fusion_ext verify "${ARG_SRC}" --no-fallback ${flags}
              "--reproducer=${CMAKE_CURRENT_BINARY_DIR}/${ARG_NAME}.reproducer.mlir"
      WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}")
  endif()
endfunction()
